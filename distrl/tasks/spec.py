"""What a task's observations and actions are. Checkpoints and datasets store this."""

import math
from dataclasses import dataclass, field, replace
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
    """One named array in a frame.

    A part of a Gymnasium observation has a `kind`, which says how it is encoded. The other axes of
    an image, such as that of a stack of frames, count as channels.
    """

    name: str
    shape: tuple[int, ...]
    dtype: Literal["bool", "uint8", "int16", "int32", "float16", "float32"]
    kind: Literal["raw", "vector", "choices", "channels_first", "channels_last"] = "raw"
    counts: tuple[int, ...] = ()  # choices: each is a whole number from 0, below its count

    @property
    def is_image(self) -> bool:
        """Whether it is an image, of either layout."""
        return self.kind in ("channels_first", "channels_last")


@dataclass(frozen=True)
class ObservationSpec:
    """The layout of an observation: its last `history` frames, stacked.

    A frame with `fields` is their bytes in a row, so the replay stores it like any other frame.
    """

    frame_shape: tuple[int, ...]
    dtype: np.dtype
    history: int = 1
    states: int | None = None  # if set, a frame is one of this many; see `state_numbers`
    fields: tuple[Field, ...] = ()

    @classmethod
    def of_fields(cls, fields: tuple[Field, ...]) -> Self:
        """The layout of frames that hold these named arrays."""
        layout = cls((_record(fields).itemsize,), np.dtype("uint8"), fields=fields)
        is_discrete = layout.parts and all(part.kind == "choices" for part in layout.parts)
        states = math.prod(layout.counts)
        return replace(layout, states=states) if is_discrete and states <= MAX_INPUTS else layout

    @cached_property
    def parts(self) -> tuple[Field, ...]:
        """The fields that hold a Gymnasium observation."""
        return tuple(each for each in self.fields if each.kind != "raw")

    @property
    def counts(self) -> tuple[int, ...]:
        """How many values each choice in an observation has."""
        if self.states and not self.fields:
            return (self.states,)
        return tuple(count for part in self.parts for count in part.counts)

    @cached_property
    def has_mask(self) -> bool:
        """Whether a frame says which actions are legal."""
        return any(each.name == ACTION_MASK for each in self.fields)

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

    def action_masks(self, frames: np.ndarray) -> np.ndarray | None:
        """The (N, A) legal actions in (N, *frame) frames, if frames say which they are."""
        return self.unpack(frames)[ACTION_MASK] if self.has_mask else None

    def state_numbers(self, frames: np.ndarray) -> np.ndarray:
        """The (N,) rows of a Q-table for (N, *frame) frames. The last choice varies fastest."""
        if not self.fields:
            return frames
        choices = np.hstack([self.unpack(frames)[part.name] for part in self.parts])
        return np.ravel_multi_index(tuple(choices.T), self.counts)

    def floats(self, frames: np.ndarray) -> list[np.ndarray]:
        """The arrays in these frames whose type has values that are not finite."""
        arrays = [self.unpack(frames)[each.name] for each in self.fields] or [frames]
        return [array for array in arrays if array.dtype.kind == "f"]

    @property
    def is_image(self) -> bool:
        """Whether a frame is an Atari screen."""
        return len(self.frame_shape) == 2

    @property
    def has_images(self) -> bool:
        """Whether a frame is an Atari screen, or has an image among its parts."""
        return self.is_image or any(part.is_image for part in self.parts)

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
            if self.kind == "fields":
                self._check_parts()
            return
        found = [(own.observation.size, own.observation.is_state) for own in self.spaces]
        if found and found != [(self.size, self.kind == "discrete")] * len(self.games):
            raise ValueError("the games' own spaces do not match their observations")

    def _check_parts(self) -> None:
        """A stored spec may come from anyone, and its parts decide how much memory is taken."""
        parts = self.observation.parts
        sizes = [sum(part.counts) or math.prod(part.shape) for part in parts]
        flat = sum(size for size, part in zip(sizes, parts, strict=True) if not part.is_image)
        if flat > MAX_INPUTS:
            raise ValueError("the observations' vectors are past distrl's limits")
        expected = [(part.name, size, part.counts) for part, size in zip(parts, sizes, strict=True)]
        for own in self.spaces:
            leaves = own.observation.leaves.items()
            if [(name, leaf.size, leaf.counts) for name, leaf in leaves] != expected:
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
