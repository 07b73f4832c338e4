"""One shard of the replay service: a ring of compressed segments for each game."""

import sys
from typing import NamedTuple

import numpy as np

from distrl.config.schema import Replay
from distrl.experience import SEGMENT_STEPS, Arrays, Blobs, Delivery, Rollout, Segments

_BYTES_OVERHEAD = sys.getsizeof(b"") + 16  # the object's header, and malloc's


class ShardStats(NamedTuple):
    """How much a shard holds."""

    transitions: int = 0
    nbytes: int = 0


class Request(NamedTuple):
    """What one learner asks of a shard."""

    cursor: np.ndarray  # (G,) it has been served up to these numbers
    newest: int  # it has no room for more than this many of each game's newest segments
    most: int  # new segments in one delivery
    old: int = 0  # further segments, drawn at random
    rank: int = 0  # its share of the new segments is every `learners`-th, from this one
    learners: int = 1


def ring_segments(config: Replay, games: int) -> int:
    """How many segments each shard holds of each game."""
    return config.capacity // (config.shards * games * SEGMENT_STEPS)


class Shard:
    """Holds segments as the actors compressed them, and hands them to learners.

    Segments come numbered from 1 within their game, and the number decides the slot. So inserting
    one twice changes nothing.
    """

    def __init__(self, games: int, config: Replay, index: int, seed: int) -> None:
        self._index, self._shards = index, config.shards
        self._ring = ring_segments(config, games)
        self._rng = np.random.default_rng(seed)
        self._length = length = SEGMENT_STEPS + config.n_step  # up to the last next action
        self._held: Arrays = {  # each (G, slots, ...); they grow as the ring fills
            "number": np.zeros((games, 1), np.int64),
            "version": np.zeros((games, 1), np.int64),
            "actions": np.zeros((games, 1, length), np.int16),
            "rewards": np.zeros((games, 1, length), np.float32),
            "ends": np.zeros((games, 1, length), np.uint8),
            "frames": np.zeros((games, 1), object),
            "nbytes": np.zeros((games, 1), np.int32),
        }
        self._newest = np.zeros(games, np.int64)
        self._segments = 0
        self._frame_bytes = 0

    def insert(self, numbers: list[np.ndarray], *rollouts: Rollout) -> ShardStats:
        """Stores the rollouts' segments. `numbers` has an array for each rollout."""
        for own_numbers, rollout in zip(numbers, rollouts, strict=True):
            self._insert(own_numbers, rollout.segments)
        index_bytes = sum(array.nbytes for array in self._held.values())
        return ShardStats(self._segments * SEGMENT_STEPS, self._frame_bytes + index_bytes)

    def read(self, request: Request) -> Delivery:
        """The learner's share of the segments past its cursor, and the old ones that it wants."""
        start = np.maximum(request.cursor, self._newest - min(self._ring, request.newest))
        waiting = np.maximum(self._newest - start, 0)
        counts = np.minimum(waiting, max(1, request.most // max(1, int((waiting > 0).sum()))))
        game = np.arange(len(counts)).repeat(counts)
        number = np.arange(len(game)) + (start + 1 - counts.cumsum() + counts).repeat(counts)
        own = number % request.learners == request.rank
        old_game, old_number = self._draw(request.old)
        game, number = np.r_[old_game, game[own]], np.r_[old_number, number[own]]

        slot = (number - 1) % self._ring
        present = self._held["number"][game, slot] == number  # a damaged file leaves a gap
        game, number, slot = game[present], number[present], slot[present]
        columns = (
            self._held[name][game, slot] for name in ("version", "actions", "rewards", "ends")
        )
        version, actions, rewards, ends = columns
        frames = Blobs.of(self._held["frames"][game, slot].tolist())
        segments = Segments(game.astype(np.int16), version, actions, rewards, ends, frames)
        keys = number * self._shards + self._index
        return Delivery(keys, segments, start + counts, bool((counts < waiting).any()))

    def _draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The games and numbers of random segments. Games are equally likely."""
        games = np.flatnonzero(self._newest)
        game = self._rng.choice(games, count) if len(games) else games
        newest = self._newest[game]
        return game, newest - self._rng.integers(np.minimum(newest, self._ring))

    def _insert(self, numbers: np.ndarray, segments: Segments) -> None:
        self._reserve(min(int(numbers.max()), self._ring))
        game, slot = segments.game.astype(np.int64), (numbers - 1) % self._ring
        before = self._held["number"][game, slot]
        np.maximum.at(self._held["number"], (game, slot), numbers)
        np.maximum.at(self._newest, game, numbers)
        new = (numbers > before) & (numbers == self._held["number"][game, slot])
        if not new.all():
            game, slot, segments = game[new], slot[new], segments[new]

        nbytes = np.diff(segments.frames.bounds) + _BYTES_OVERHEAD
        self._frame_bytes += int((nbytes - self._held["nbytes"][game, slot]).sum())
        self._segments += int(np.count_nonzero(before[new] == 0))
        columns = {
            "version": segments.version,
            "actions": self._to_length(segments.actions, -1),
            "rewards": self._to_length(segments.rewards, 0),
            "ends": self._to_length(segments.ends, 0),
            "frames": np.array(segments.frames.strings(), object),  # apart, so each can be freed
            "nbytes": nbytes,
        }
        for name, column in columns.items():
            self._held[name][game, slot] = column

    def _to_length(self, steps: np.ndarray, missing: int) -> np.ndarray:
        """Segments may look further ahead than this run does, or lack the last next action."""
        extra = np.full((len(steps), 1), missing, steps.dtype)
        return np.concatenate([steps, extra], axis=1)[:, : self._length]

    def _reserve(self, slots: int) -> None:
        games, have = self._held["number"].shape
        if slots > have:
            more = min(max(slots, have * 3 // 2), self._ring) - have
            for name, array in self._held.items():
                extra = np.zeros((games, more, *array.shape[2:]), array.dtype)
                self._held[name] = np.concatenate([array, extra], axis=1)
