"""The chess task's settings, which users give as `env.kwargs.*`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, model_validator

from distrl.config.schema import Names, Share
from distrl.tasks.options import TaskOptions


class Options(TaskOptions):
    """Where positions come from, and how deeply Stockfish searches them."""

    pgn: Names = ()
    """PGN files, or folders of them. With none, positions come from engine play."""
    depth: Annotated[int, Field(ge=1, le=30)] = 1
    """The depth to which every legal move is searched."""
    best_depth: Annotated[int, Field(ge=0, le=40)] = 7
    """The depth of a second search for the best move alone, if it is greater than `depth`."""
    tactics: Share = 0.75
    """Engine play: about this share of the positions follow a blunder."""

    @model_validator(mode="before")
    @classmethod
    def _with_whole_name(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """Commas do not divide the name of a file that exists, such as `Tal, Mikhail.pgn`."""
        name = settings.get("pgn")
        is_one = isinstance(name, str) and Path(name).expanduser().exists()
        return settings | {"pgn": [name]} if is_one else settings
