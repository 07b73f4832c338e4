"""What travels between roles, and the legend of shapes.

G  games                     E  envs of an actor           A  actions of the widest game
B  samples in a batch        S  segments                   W  outputs of a head per action
H  frames in an observation  n  steps in a return          T  transitions in a segment
L  a segment's steps, look-ahead included: at least T + n - 1

A frame is what one step adds to an observation: an 84x84 screen, a vector, or a state's number.
An observation is (H, *frame); H is 4 for Atari and 1 otherwise.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

# T. A sample decodes its whole segment, so longer ones are slower to read and smaller to hold.
SEGMENT_STEPS = 8

# Bits of a step's `ends`. Padding fills up a finite log's last segment, and is never sampled.
TERMINATED, TRUNCATED, LIFE_LOST, PADDING = 1, 2, 4, 8
RESET = TERMINATED | TRUNCATED

MAX_GAMES, MAX_ACTIONS = 1024, 4096
MAX_INPUTS = 65_536  # numbers in a vector observation, or states

Arrays = dict[str, np.ndarray]


def end_bits(terminated: ArrayLike, truncated: ArrayLike, life_lost: ArrayLike = 0) -> np.ndarray:
    """A step that ends the game is not also cut short."""
    ended = np.where(terminated, TERMINATED, np.where(truncated, TRUNCATED, 0))
    return (ended | np.where(life_lost, LIFE_LOST, 0)).astype(np.uint8)


@dataclass(frozen=True)
class TaskSpec:
    """The games of a run, and the observations that they share."""

    games: tuple[str, ...]
    actions: tuple[int, ...]
    kind: Literal["atari", "vector", "discrete"]
    size: int  # a screen's side, a vector's length, or the number of states

    def __post_init__(self) -> None:
        largest = 84 if self.kind == "atari" else MAX_INPUTS
        counted = 0 < len(self.games) == len(self.actions) <= MAX_GAMES
        if not (
            counted and 0 < self.size <= largest and all(0 < n <= MAX_ACTIONS for n in self.actions)
        ):
            raise ValueError("the games, actions or observations are past distrl's limits")

    @property
    def history(self) -> int:
        return 4 if self.kind == "atari" else 1

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return {"atari": (self.size, self.size), "vector": (self.size,), "discrete": ()}[self.kind]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype({"atari": "uint8", "vector": "float32", "discrete": "int64"}[self.kind])

    def frames(self, *leading: int) -> np.ndarray:
        """Zeros of shape (*leading, *frame)."""
        return np.zeros((*leading, *self.frame_shape), self.dtype)


class Step(NamedTuple):
    """The outcome of one action in each env."""

    frames: np.ndarray  # (E, *frame) what the action led to, before any reset
    rewards: np.ndarray  # (E,) raw
    ends: np.ndarray  # (E,) uint8 bits
    observations: np.ndarray  # (E, H, *frame) what to act on next, after any reset


class Episode(NamedTuple):
    game: int
    score: float  # raw, over the whole game


class Weights(NamedTuple):
    version: int  # the run's updates when these were taken
    arrays: Arrays


class QSource(Protocol):
    def submit(self, observations: np.ndarray, game: np.ndarray) -> Callable[[], np.ndarray]:
        """Starts on a batch; the result waits for its (B, A) Q-values."""


class QNetworkCopy(QSource, Protocol):
    def load(self, arrays: Arrays) -> None: ...


@dataclass(frozen=True)
class Blobs:
    """Byte strings laid end to end, which Ray moves with one copy and slices with none."""

    data: np.ndarray  # uint8
    bounds: np.ndarray  # (N + 1,) int64

    @classmethod
    def of(cls, strings: Collection[bytes]) -> Self:
        bounds = np.fromiter(chain([0], map(len, strings)), np.int64).cumsum()
        return cls(np.frombuffer(b"".join(strings), np.uint8), bounds)

    @property
    def joined(self) -> np.ndarray:
        return self.data[self.bounds[0] : self.bounds[-1]]

    def strings(self, rows: slice | np.ndarray = slice(None)) -> list[bytes]:
        spans = map(slice, self.bounds[:-1][rows].tolist(), self.bounds[1:][rows].tolist())
        return list(map(bytes, map(self.data.data.__getitem__, spans)))

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        if isinstance(rows, slice) and rows.step in (None, 1):
            start, stop, _ = rows.indices(len(self.bounds) - 1)
            return type(self)(self.data, self.bounds[start : stop + 1])
        return self.of(self.strings(rows))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        sizes = np.concatenate([[0], *(np.diff(part.bounds) for part in parts)])
        return cls(np.concatenate([part.joined for part in parts]), sizes.cumsum())


@dataclass
class Columns:
    """Arrays of equal length, handled as the rows of one table."""

    def columns(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(**{name: column[rows] for name, column in self.columns().items()})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            **{
                name: (Blobs if isinstance(first, Blobs) else np).concatenate(
                    [getattr(part, name) for part in parts]
                )
                for name, first in parts[0].columns().items()
            }
        )


@dataclass
class Segments(Columns):
    """Runs of T transitions from one env each, with all that is needed to learn from them.

    A segment's frames are its first observation, then each step's new frame. The first
    observation of a new episode follows, whole, the last frame of the old one. So every
    observation is H frames in a row.
    """

    game: np.ndarray  # (S,) int16
    version: np.ndarray  # (S,) int64, of the weights that acted
    actions: np.ndarray  # (S, L) int16
    rewards: np.ndarray  # (S, L) float32, raw
    ends: np.ndarray  # (S, L) uint8 bits
    frames: Blobs  # (S,) compressed


Numbered = tuple[np.ndarray, Segments]  # with each one's number within its game


@dataclass
class Samples(Columns):
    """n-step transitions whose frames are still compressed."""

    key: np.ndarray  # (B,) int64, names the transition in its shard
    game: np.ndarray  # (B,) int64
    version: np.ndarray  # (B,) int64
    action: np.ndarray  # (B,) int64
    next_action: np.ndarray  # (B,) int64, taken `steps` later, or -1 if that is not known
    reward: np.ndarray  # (B,) float32, the discounted sum over `steps`
    discount: np.ndarray  # (B,) float32, gamma ** steps, or 0 after termination
    weight: np.ndarray  # (B,) float32: a shard gives the chance drawn, the sampler the weight
    steps: np.ndarray  # (B,) int64, at most n
    start: np.ndarray  # (B,) int64, the observation's first frame in `frames`
    length: np.ndarray  # (B,) int64, how many frames `frames` holds
    frames: Blobs  # (B,) the whole segment's


class Rollout(NamedTuple):
    """What an actor returns from one call."""

    segments: Segments
    episodes: list[Episode]


class LearnerOutput(NamedTuple):
    """What a learner returns from one call."""

    errors: np.ndarray  # one absolute TD error per sample
    values: np.ndarray  # the Q-value of each sample's action
    metrics: dict[str, float]  # means over the call's updates


class EvalResult(NamedTuple):
    """What an evaluator returns from one evaluation, by game."""

    scores: dict[str, list[float]]
    values: dict[str, np.ndarray]  # the best action's Q-value, at some of the steps
    clips: dict[str, bytes]  # GIFs
    cpu_seconds: float
