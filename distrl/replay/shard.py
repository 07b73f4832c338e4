"""One shard of the replay: a ring of segments per game, sampled as n-step transitions."""

import sys
from typing import NamedTuple

import numpy as np

from distrl.config.schema import Replay
from distrl.experience import (
    LIFE_LOST,
    PADDING,
    RESET,
    SEGMENT_STEPS,
    TERMINATED,
    Arrays,
    Blobs,
    Samples,
    Segments,
    TaskSpec,
)
from distrl.replay.priorities import SumTrees
from distrl.replay.segments import frame_counts, frame_positions

_LEAST_ERROR = 1e-4  # keeps every transition drawable
_BYTES_OVERHEAD = sys.getsizeof(b"") + 16  # the object's header, and malloc's


class ShardStats(NamedTuple):
    size: np.ndarray  # (G,) transitions
    mass: np.ndarray  # (G,) summed priorities
    nbytes: int
    stale_updates: int  # priorities that came after their transition was overwritten


def ring_segments(config: Replay, games: int) -> int:
    """Segments that each shard holds of each game."""
    return config.capacity // (config.shards * games * SEGMENT_STEPS)


class Table:
    """Segments come numbered from 1 within their game, and the number decides the slot.

    So inserting one twice changes nothing, and a key tells whether its transition is still held.
    """

    def __init__(self, tasks: TaskSpec, config: Replay, seed: int) -> None:
        self._config = config
        self._history = tasks.history
        self._games = games = len(tasks.games)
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
            "frame_count": np.zeros((games, 1), np.int16),
            "nbytes": np.zeros((games, 1), np.int32),
        }
        self._trees = SumTrees(np.zeros((games, SEGMENT_STEPS)))
        self._top_priority = np.ones(games)
        self._segments = np.zeros(games, np.int64)
        self._frame_bytes = 0
        self._stale_updates = 0

    def insert(self, numbers: np.ndarray, segments: Segments) -> ShardStats:
        self._reserve(min(int(numbers.max()), self._ring))
        game, slot = segments.game.astype(np.int64), (numbers - 1) % self._ring
        before = self._held["number"][game, slot]
        np.maximum.at(self._held["number"], (game, slot), numbers)
        new = (numbers > before) & (numbers == self._held["number"][game, slot])
        if not new.all():
            game, slot, segments = game[new], slot[new], segments[new]

        nbytes = np.diff(segments.frames.bounds) + _BYTES_OVERHEAD
        self._frame_bytes += int((nbytes - self._held["nbytes"][game, slot]).sum())
        self._segments += np.bincount(game[before[new] == 0], minlength=self._games)
        for name, column in (self._columns(segments) | {"nbytes": nbytes}).items():
            self._held[name][game, slot] = column
        trees, real = game.repeat(SEGMENT_STEPS), (segments.ends[:, :SEGMENT_STEPS] & PADDING) == 0
        self._trees.set(trees, _leaves(slot), self._top_priority[trees] * real.ravel())
        return self.census()

    def sample(self, game: np.ndarray) -> Samples:
        """One transition of each given game. `weight` is its chance among that game's here."""
        leaf = self._trees.draw(game, self._rng.random(len(game)))
        slot, step = np.divmod(leaf, SEGMENT_STEPS)
        held, rows = self._held, np.arange(len(game))
        ends = held["ends"][game, slot]
        ahead = rows[:, None], step[:, None] + np.arange(self._config.n_step)
        reward, discount, steps = self._returns(held["rewards"][game, slot][ahead], ends[ahead])
        same_episode = (ends[rows, step + steps - 1] & RESET) == 0
        return Samples(
            key=(held["number"][game, slot] * self._games + game) * SEGMENT_STEPS + step,
            game=game,
            version=held["version"][game, slot],
            action=held["actions"][game, slot, step].astype(np.int64),
            next_action=np.where(
                same_episode, held["actions"][game, slot, step + steps], np.int64(-1)
            ),
            reward=reward.astype(np.float32),
            discount=discount.astype(np.float32),
            weight=(self._trees.leaves[game, leaf] / self._trees.totals[game]).astype(np.float32),
            steps=steps,
            start=frame_positions(ends, self._history)[rows, step],
            length=held["frame_count"][game, slot].astype(np.int64),
            frames=Blobs.of(held["frames"][game, slot].tolist()),
        )

    def update_priorities(self, keys: np.ndarray, errors: np.ndarray) -> ShardStats:
        """`errors` are absolute TD errors."""
        if not (np.isfinite(errors) & (errors >= 0)).all():
            raise ValueError("priorities must be finite and not negative")
        segment, step = np.divmod(keys, SEGMENT_STEPS)
        number, game = np.divmod(segment, self._games)
        slot, live = self._find(game, number)
        self._stale_updates += int((~live).sum())
        values = np.maximum(errors[live], _LEAST_ERROR) ** self._config.priority_exponent
        np.maximum.at(self._top_priority, game[live], values)
        self._trees.set(game[live], (slot * SEGMENT_STEPS + step)[live], values.astype(np.float32))
        return self.census()

    def census(self) -> ShardStats:
        index_bytes = sum(array.nbytes for array in self._held.values()) + self._trees.nbytes
        return ShardStats(
            self._segments * SEGMENT_STEPS,
            self._trees.totals.copy(),
            self._frame_bytes + index_bytes,
            self._stale_updates,
        )

    def priorities(self) -> Arrays:
        return {
            "number": self._held["number"].copy(),
            "priority": self._trees.leaves.astype(np.float32),
            "top": self._top_priority.copy(),
        }

    def load_priorities(self, saved: Arrays) -> ShardStats:
        """Gives the segments that are still held their saved priorities."""
        game, saved_slot = np.nonzero(saved["number"])
        slot, live = self._find(game, saved["number"][game, saved_slot])
        trees, leaves = game[live].repeat(SEGMENT_STEPS), self._trees.leaves
        leaves[trees, _leaves(slot[live])] = saved["priority"][trees, _leaves(saved_slot[live])]
        self._trees = SumTrees(leaves)
        self._top_priority = saved["top"].copy()
        return self.census()

    def _columns(self, segments: Segments) -> Arrays:
        """As they are held. Segments may look further ahead than we do, or lack the next action."""

        def fitted(steps: np.ndarray, missing: int) -> np.ndarray:
            extra = np.full((len(steps), 1), missing, steps.dtype)
            return np.concatenate([steps, extra], axis=1)[:, : self._length]

        positions = frame_positions(segments.ends, self._history)
        return {
            "version": segments.version,
            "actions": fitted(segments.actions, -1),
            "rewards": fitted(segments.rewards, 0),
            "ends": fitted(segments.ends, 0),
            "frames": np.array(segments.frames.strings(), object),  # apart, so each can be freed
            "frame_count": frame_counts(positions, self._history),
        }

    def _returns(self, rewards: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, ...]:
        """(B, n) rewards and ends to each sample's return, discount and steps."""
        config = self._config
        final = TERMINATED | LIFE_LOST * config.stop_at_life_loss
        stops = (ends & (final | RESET)) > 0
        stops[:, -1] = True
        last = stops.argmax(axis=1)
        ahead = np.arange(config.n_step)
        rewards = rewards.clip(-1, 1) if config.clip_rewards else rewards
        reward = (rewards * config.gamma**ahead * (ahead <= last[:, None])).sum(axis=1)
        goes_on = (ends[np.arange(len(ends)), last] & final) == 0
        return reward, goes_on * config.gamma ** (last + 1), last + 1

    def _find(self, game: np.ndarray, number: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each segment's slot, and whether it is still there."""
        slot = np.minimum((number - 1) % self._ring, self._held["number"].shape[1] - 1)
        return slot, self._held["number"][game, slot] == number

    def _reserve(self, slots: int) -> None:
        have = self._held["number"].shape[1]
        if slots > have:
            more = min(max(slots, have * 3 // 2), self._ring) - have
            for name, array in self._held.items():
                extra = np.zeros((self._games, more, *array.shape[2:]), array.dtype)
                self._held[name] = np.concatenate([array, extra], axis=1)
            self._trees = SumTrees(np.pad(self._trees.leaves, [(0, 0), (0, more * SEGMENT_STEPS)]))


def _leaves(slots: np.ndarray) -> np.ndarray:
    return (slots[:, None] * SEGMENT_STEPS + np.arange(SEGMENT_STEPS)).ravel()
