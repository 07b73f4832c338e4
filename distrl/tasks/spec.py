"""What a task's observations and actions are. Checkpoints and datasets store this."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from distrl.tasks.spaces import MAX_INPUTS, GameSpaces

MAX_GAMES, MAX_ACTIONS = 1024, 4096
SCREEN_SIDE = 84
MAX_FIELDS, MAX_FIELD_NUMBERS = 256, 1 << 23
ACTION_MASK = "action_mask"  # a field of this name says which actions are legal


@dataclass(frozen=True)
class Field:
    """One named array in a frame."""

    name: str
    shape: tuple[int, ...]
    dtype: Literal["bool", "uint8", "int16", "int32", "float16", "float32"]


@dataclass(frozen=True)
class ObservationSpec:
    """The layout of an observation: its last `history` frames, stacked.

    A frame with `fields` is their bytes in a row, so the replay stores it like any other frame.
    """

    frame_shape: tuple[int, ...]
    dtype: np.dtype
    history: int = 1
    states: int | None = None  # if set, a frame is one whole number below this
    fields: tuple[Field, ...] = ()

    @classmethod
    def of_fields(cls, fields: tuple[Field, ...]) -> Self:
        """The layout of frames that hold these named arrays."""
        return cls((_record(fields).itemsize,), np.dtype("uint8"), fields=fields)

    @cached_property
    def record(self) -> np.dtype:
        """The fields as a NumPy structured type, which says where in a frame each one lies."""
        return _record(self.fields)

    def pack(self, **arrays: ArrayLike) -> np.ndarray:
        """Joins (N, *shape) arrays, named by field, into (N, bytes) frames. Other fields are 0."""
        records = np.zeros(len(np.asarray(next(iter(arrays.values())))), self.record)
        for name, array in arrays.items():
            records[name] = array
        return records.view(np.uint8).reshape(len(records), *self.frame_shape)

    def unpack(self, frames: np.ndarray) -> np.ndarray:
        """Views (..., bytes) frames as a (...) structured array, which is indexed by field name."""
        return frames.view(self.record)[..., 0]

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


def _record(fields: tuple[Field, ...]) -> np.dtype:
    return np.dtype([(each.name, each.dtype, each.shape) for each in fields], align=True)


@dataclass(frozen=True)
class TaskSpec:
    """The games of a run, how many actions each has, and the observations that they share."""

    games: tuple[str, ...]
    actions: tuple[int, ...]
    kind: Literal["atari", "vector", "discrete", "fields", "wordle", "chess", "robot"]
    size: int = 1  # a screen's side, a vector's length, or the number of states
    # By game. Atari needs none, and earlier formats have none.
    spaces: tuple[GameSpaces, ...] = field(default=(), compare=False)
    fields: tuple[Field, ...] = ()  # if there are any, they are the frame, and `size` is unused
    vocabulary: tuple[str, ...] = ()  # the words of a word game

    def __post_init__(self) -> None:
        largest = SCREEN_SIDE if self.kind == "atari" else MAX_INPUTS
        counted = 0 < len(self.games) == len(self.actions) <= MAX_GAMES
        if not (
            counted and 0 < self.size <= largest and all(0 < n <= MAX_ACTIONS for n in self.actions)
        ):
            raise ValueError("the games, actions or observations are past distrl's limits")
        if self.fields:
            numbers = sum(math.prod(each.shape) for each in self.fields)
            if len(self.fields) > MAX_FIELDS or not 0 < numbers <= MAX_FIELD_NUMBERS:
                raise ValueError("the observations' fields are past distrl's limits")
            return
        found = [(own.observation.size, own.observation.is_state) for own in self.spaces]
        if found and found != [(self.size, self.kind == "discrete")] * len(self.games):
            raise ValueError("the games' own spaces do not match their observations")

    @cached_property
    def observation(self) -> ObservationSpec:
        """The layout of every game's observations."""
        if self.fields:
            return ObservationSpec.of_fields(self.fields)
        if self.kind == "atari":
            return ObservationSpec((self.size, self.size), np.dtype("uint8"), history=4)
        if self.kind == "vector":
            return ObservationSpec((self.size,), np.dtype("float32"))
        return ObservationSpec((), np.dtype("int64"), states=self.size)
