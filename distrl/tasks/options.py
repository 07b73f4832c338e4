"""The settings of a built-in task, which users give as `env.kwargs.*`."""

from typing import Self

from pydantic import ValidationError

from distrl.config.schema import Env, Section
from distrl.errors import InputError, nearest


class TaskOptions(Section):
    """The base of Wordle's, chess's and the robot's settings."""

    @classmethod
    def of(cls, config: Env) -> Self:
        """Checks `env.kwargs`."""
        if unknown := config.kwargs.keys() - cls.model_fields.keys():
            raise InputError(
                f"{config.games[0]} has no env.kwargs.{min(unknown)}, only "
                f"{', '.join(cls.model_fields)}; "
                f"did you mean {nearest(min(unknown), cls.model_fields)!r}?"
            )
        try:
            return cls.model_validate(config.kwargs)
        except ValidationError as error:
            first = error.errors()[0]
            key = f"env.kwargs.{first['loc'][0]}"
            raise InputError(f"{key}={first['input']} is not valid: {first['msg']}") from None
