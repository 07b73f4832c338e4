"""Cuts the steps of a vector of envs into compressed, self-contained segments."""

import numpy as np

from distrl.experience import RESET, SEGMENT_STEPS, Blobs, Segments, Step
from distrl.replay import codec
from distrl.tasks.spec import ObservationSpec


def frame_positions(ends: np.ndarray, history: int) -> np.ndarray:
    """Where each step's observation starts in its segment's frames: (S, L) ends to (S, L + 1)."""
    positions = np.zeros((len(ends), ends.shape[1] + 1), np.int64)
    np.cumsum(np.where(ends & RESET, 1 + history, 1), axis=1, out=positions[:, 1:])
    return positions


def frame_counts(positions: np.ndarray, history: int) -> np.ndarray:
    """How many frames each segment holds. The last is the one that its last step led to."""
    return positions[:, -2] + history + 1


class SegmentBuilder:
    """Gathers each env's steps until they make a segment."""

    def __init__(
        self, layout: ObservationSpec, lookahead: int, game: np.ndarray, observations: np.ndarray
    ) -> None:
        envs, length = len(game), SEGMENT_STEPS + lookahead - 1
        self._history = layout.history
        self._game = game.astype(np.int16)
        self._actions = np.zeros((envs, length), np.int16)
        self._rewards = np.zeros((envs, length), np.float32)
        self._ends = np.zeros((envs, length), np.uint8)
        self._steps = 0
        # Room for a reset at every step; pages that are never written cost nothing.
        self._frames = layout.frames(envs, self._history + length * (self._history + 1))
        self._frames[:, : self._history] = observations
        self._filled = np.full(envs, self._history)

    def add(self, actions: np.ndarray, step: Step, version: int) -> Segments | None:
        """Records one step of every env. Every T steps, returns a segment for each."""
        self._actions[:, self._steps] = actions
        self._rewards[:, self._steps] = step.rewards
        self._ends[:, self._steps] = step.ends
        self._frames[np.arange(len(actions)), self._filled] = step.frames
        self._filled += 1
        for env in np.flatnonzero(step.ends & RESET):
            at = self._filled[env]
            self._frames[env, at : at + self._history] = step.observations[env]
            self._filled[env] += self._history
        self._steps += 1
        return self._cut(version) if self._steps == self._actions.shape[1] else None

    def _cut(self, version: int) -> Segments:
        positions = frame_positions(self._ends, self._history)
        counts, kept_from = frame_counts(positions, self._history), positions[:, SEGMENT_STEPS]
        encoded = []
        for env, frames in enumerate(self._frames):
            encoded.append(codec.encode(frames[: counts[env]]))
            kept = frames[kept_from[env] : self._filled[env]]
            frames[: len(kept)] = kept
        self._filled -= kept_from

        columns = (self._actions, self._rewards, self._ends)
        actions, rewards, ends = (column.copy() for column in columns)
        self._steps -= SEGMENT_STEPS
        for column in columns:  # the look-ahead opens the next segment
            column[:, : self._steps] = column[:, SEGMENT_STEPS:]
        versions = np.full(len(self._game), version)
        return Segments(self._game, versions, actions, rewards, ends, Blobs.of(encoded))


def numbered(game: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Numbers each segment within its game, going on from `counts`, and raises `counts`."""
    order = np.argsort(game, kind="stable")
    added = np.bincount(game, minlength=len(counts))
    numbers = np.empty(len(game), np.int64)
    numbers[order] = np.arange(len(order)) + (counts + 1 - added.cumsum() + added).repeat(added)
    counts += added
    return numbers
