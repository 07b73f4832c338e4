"""The chess task's settings, which users give as `env.kwargs.*`."""

from typing import Annotated, Self

from pydantic import Field, ValidationError

from distrl.config.schema import Env, Names, Section, Share
from distrl.errors import InputError, nearest


class Options(Section):
    """Where positions come from, and how deeply Stockfish searches them."""

    pgn: Names = ()
    """PGN files, or folders of them. With none, positions come from engine play."""
    depth: Annotated[int, Field(ge=1, le=30)] = 1
    """The depth to which every legal move is searched."""
    best_depth: Annotated[int, Field(ge=0, le=40)] = 7
    """The depth of a second search for the best move alone, if it is greater than `depth`."""
    tactics: Share = 0.75
    """Engine play: about this share of the positions follow a blunder."""

    @classmethod
    def of(cls, config: Env) -> Self:
        """Checks `env.kwargs`."""
        if unknown := config.kwargs.keys() - cls.model_fields.keys():
            raise InputError(
                f"chess has no env.kwargs.{min(unknown)}, only {', '.join(cls.model_fields)}; "
                f"did you mean {nearest(min(unknown), cls.model_fields)!r}?"
            )
        try:
            return cls.model_validate(config.kwargs)
        except ValidationError as error:
            fault = error.errors()[0]
            key = f"env.kwargs.{fault['loc'][0]}"
            raise InputError(f"{key}={fault['input']}: {fault['msg']}") from None
