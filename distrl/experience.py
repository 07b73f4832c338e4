"""What travels between roles, and the legend of shapes.

G  games                     E  envs in a vector           A  actions of the widest game
B  samples in a batch        S  segments                   W  outputs of a head per action
H  frames in an observation  n  steps in a return          T  transitions in a segment
L  a segment's steps, look-ahead included: at least T + n - 1

A frame is what one step adds to an observation: an 84x84 screen, a vector, a state's number, or
the bytes of some named fields.
An observation is (H, *frame); H is 4 for Atari and 1 otherwise.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

SEGMENT_STEPS = 8  # T

# Bits of a step's `ends`. Padding fills up a finite log's last segment, and is never sampled.
TERMINATED, TRUNCATED, LIFE_LOST, PADDING = 1, 2, 4, 8
RESET = TERMINATED | TRUNCATED

Arrays = dict[str, np.ndarray]
# From (B, H, *frame) observations and (B,) games to (B, A) Q-values, which are -inf if illegal.
QFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


def end_bits(terminated: ArrayLike, truncated: ArrayLike, life_lost: ArrayLike = 0) -> np.ndarray:
    """Packs a step's three flags into one byte. Termination outranks truncation."""
    ended = np.where(terminated, TERMINATED, np.where(truncated, TRUNCATED, 0))
    return (ended | np.where(life_lost, LIFE_LOST, 0)).astype(np.uint8)


class Step(NamedTuple):
    """The outcome of one action in each env."""

    frames: np.ndarray  # (E, *frame) what the action led to, before any reset
    rewards: np.ndarray  # (E,) raw
    ends: np.ndarray  # (E,) uint8 bits
    observations: np.ndarray  # (E, H, *frame) what to act on next, after any reset
    infos: Mapping[int, Mapping[str, float]] = {}  # `Episode.info`, by env whose episode ended


class Episode(NamedTuple):
    """A game that was played to its end."""

    game: int
    score: float  # the sum of raw rewards
    length: int | None = None  # in steps
    info: Mapping[str, float] = {}  # the last value of each number in the env's `info`


class Trajectory(NamedTuple):
    """One whole episode of a task whose observations are single frames."""

    frames: np.ndarray  # (steps + 1, *frame)
    actions: np.ndarray  # (steps,)
    rewards: np.ndarray  # (steps,)
    terminated: bool  # else it was cut short, and its last value is bootstrapped

    @classmethod
    def of_rows(cls, rows: np.ndarray) -> Self:
        """Plain rows, such as labelled positions. Each reaches the loss as a sample's `obs`."""
        frames = np.concatenate([rows, np.zeros_like(rows[:1])])
        return cls(frames, np.zeros(len(rows), int), np.zeros(len(rows)), terminated=True)


class MadeData(NamedTuple):
    """One chunk of the data that a task makes for itself."""

    trajectories: Sequence[Trajectory]
    scores: Sequence[float] = ()  # of the episodes in it, for `distrl dataset info`


class Weights(NamedTuple):
    """A copy of the learner's network, for the roles that play."""

    version: int  # the run's updates when these were taken
    arrays: Arrays


class QSource(Protocol):
    """Anything that an actor can ask for Q-values: its own network, or the inference service."""

    def submit(self, observations: np.ndarray, game: np.ndarray) -> Callable[[], np.ndarray]:
        """Starts on a batch, and returns a function that waits for its (B, A) Q-values."""


class QNetworkCopy(QSource, Protocol):
    """A role's own copy of the network."""

    def load(self, arrays: Arrays) -> None:
        """Replaces the weights."""


@dataclass(frozen=True)
class Blobs:
    """Byte strings laid end to end, which Ray moves with one copy and slices with none."""

    data: np.ndarray  # uint8
    bounds: np.ndarray  # (N + 1,) int64

    @classmethod
    def of(cls, strings: Collection[bytes]) -> Self:
        """Joins byte strings."""
        bounds = np.fromiter(chain([0], map(len, strings)), np.int64).cumsum()
        return cls(np.frombuffer(b"".join(strings), np.uint8), bounds)

    @property
    def joined(self) -> np.ndarray:
        """All of the bytes, as one array."""
        first, last = self.bounds[0], self.bounds[-1]
        return self.data[first:last]

    def strings(self, rows: slice | np.ndarray = slice(None)) -> list[bytes]:
        """Copies of the chosen strings."""
        spans = map(slice, self.bounds[:-1][rows].tolist(), self.bounds[1:][rows].tolist())
        return list(map(bytes, map(self.data.data.__getitem__, spans)))

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        if isinstance(rows, slice) and rows.step in (None, 1):
            start, stop, _ = rows.indices(len(self.bounds) - 1)
            return type(self)(self.data, self.bounds[start : stop + 1])
        return self.of(self.strings(rows))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The strings of all parts, in order."""
        sizes = np.concatenate([[0], *(np.diff(part.bounds) for part in parts)])
        return cls(np.concatenate([part.joined for part in parts]), sizes.cumsum())


@dataclass
class Segments:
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

    def columns(self) -> dict[str, Any]:
        """The fields by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(self.game)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(**{name: column[rows] for name, column in self.columns().items()})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """A copy of the segments of all parts, in order."""
        columns = {name: [getattr(part, name) for part in parts] for name in parts[0].columns()}
        frames = Blobs.concatenate(columns.pop("frames"))
        return cls(**{name: np.concatenate(each) for name, each in columns.items()}, frames=frames)


Numbered = tuple[np.ndarray, Segments]  # with each one's number within its game


class Rollout(NamedTuple):
    """The experience of one call to an actor."""

    segments: Segments
    episodes: Sequence[Episode] = ()


class Delivery(NamedTuple):
    """Segments on their way from a replay shard to a learner."""

    keys: np.ndarray  # (S,) int64; with its game, a key names a segment for the whole run
    segments: Segments
    cursor: np.ndarray  # (G,) the numbers up to which this learner has now been served
    has_more: bool  # whether newer segments are waiting


class EvalResult(NamedTuple):
    """What an evaluator returns from one evaluation, by game."""

    scores: dict[str, list[float]]
    values: dict[str, np.ndarray]  # the best action's Q-value, at some of the steps
    clips: dict[str, bytes]  # GIFs
    cpu_seconds: float
    metrics: dict[str, float]  # the task's `further_metrics`, by name
