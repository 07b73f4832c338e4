"""What a task's observations and actions are. Checkpoints and datasets store this."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from distrl.tasks.spaces import MAX_INPUTS, GameSpaces

MAX_GAMES, MAX_ACTIONS = 1024, 4096
SCREEN_SIDE = 84


@dataclass(frozen=True)
class ObservationSpec:
    """The layout of an observation: its last `history` frames, stacked."""

    frame_shape: tuple[int, ...]
    dtype: np.dtype
    history: int = 1
    states: int | None = None  # if set, a frame is one whole number below this

    @property
    def is_image(self) -> bool:
        """Whether a frame is a grey picture."""
        return len(self.frame_shape) == 2

    @property
    def frame_bytes(self) -> int:
        """The size of one frame, uncompressed."""
        return math.prod(self.frame_shape) * self.dtype.itemsize

    def frames(self, *leading: int) -> np.ndarray:
        """Zeros of shape (*leading, *frame)."""
        return np.zeros((*leading, *self.frame_shape), self.dtype)


@dataclass(frozen=True)
class TaskSpec:
    """The games of a run, how many actions each has, and the observations that they share."""

    games: tuple[str, ...]
    actions: tuple[int, ...]
    kind: Literal["atari", "vector", "discrete"]
    size: int  # a screen's side, a vector's length, or the number of states
    # By game. Atari needs none, and earlier formats have none.
    spaces: tuple[GameSpaces, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        largest = SCREEN_SIDE if self.kind == "atari" else MAX_INPUTS
        counted = 0 < len(self.games) == len(self.actions) <= MAX_GAMES
        if not (
            counted and 0 < self.size <= largest and all(0 < n <= MAX_ACTIONS for n in self.actions)
        ):
            raise ValueError("the games, actions or observations are past distrl's limits")
        found = [(own.observation.size, own.observation.is_state) for own in self.spaces]
        if found and found != [(self.size, self.kind == "discrete")] * len(self.games):
            raise ValueError("the games' own spaces do not match their observations")

    @cached_property
    def observation(self) -> ObservationSpec:
        """The layout of every game's observations."""
        if self.kind == "atari":
            return ObservationSpec((self.size, self.size), np.dtype("uint8"), history=4)
        if self.kind == "vector":
            return ObservationSpec((self.size,), np.dtype("float32"))
        return ObservationSpec((), np.dtype("int64"), states=self.size)
