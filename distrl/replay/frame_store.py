"""Decoded frames on the learner's device, each held once."""

from collections import OrderedDict
from itertools import chain

import numpy as np
import torch

from distrl.replay.decoding import Decoded
from distrl.replay.priorities import zeros
from distrl.tasks.spec import ObservationSpec

_MOST_OPEN_ENDS = 32_768  # more than a run has envs


class FrameStore:
    """A ring of frames for each game. A frame's id counts its game's frames from 0.

    A segment begins with the same `overlap` frames that the segment before it, from the same env,
    ended with. The store recognises those frames by their hash, and does not keep them twice.
    """

    def __init__(
        self, games: int, ring: int, layout: ObservationSpec, overlap: int, device: torch.device
    ) -> None:
        self.ring = ring
        self.frames = zeros((games * ring, *layout.frame_shape), layout.dtype, device)
        self.written = np.zeros(games, np.int64)
        self._overlap = overlap
        self._open_ends: OrderedDict[tuple[int, int], list[int]] = OrderedDict()

    @property
    def oldest_ids(self) -> np.ndarray:
        """For each game, the id below which frames have been overwritten."""
        return self.written - self.ring

    def rows(self, game: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Where these frames lie in `frames`."""
        return game * self.ring + ids % self.ring

    def add(self, decoded: Decoded) -> np.ndarray:
        """Stores the frames that are new, and returns the id of every frame in `decoded`."""
        ids, shared = self._assign_ids(decoded)
        counts = np.diff(decoded.bounds)
        game = decoded.game.repeat(counts)
        place = np.arange(len(ids)) - decoded.bounds[:-1].repeat(counts)
        is_new = (place >= shared.repeat(counts)) & (ids >= self.oldest_ids[game])
        rows, frames = self.rows(game, ids)[is_new], decoded.frames[is_new]
        if self.frames.is_cpu:  # NumPy copies whole rows, where torch goes byte by byte
            self.frames.numpy()[rows] = frames
        else:
            index, values = (torch.from_numpy(x).to(self.frames.device) for x in (rows, frames))
            self.frames.index_copy_(0, index, values)
        return ids

    def _assign_ids(self, decoded: Decoded) -> tuple[np.ndarray, np.ndarray]:
        """Returns each frame's id, and how many of each segment's first frames are held already."""
        written, bounds = self.written.tolist(), decoded.bounds.tolist()
        next_starts = decoded.positions[:, -1].tolist()
        all_ids, shared = [], []
        for index, game in enumerate(decoded.game.tolist()):
            frames = decoded.frames[bounds[index] : bounds[index + 1]]
            ids = self._open_ends.pop(self._key(game, frames), []) if self._overlap else []
            # The segment would be evicted along with the oldest frame that it shares.
            if ids and min(ids) < written[game] - self.ring // 8:
                ids = []
            shared.append(len(ids))
            fresh = len(frames) - len(ids)
            ids += range(written[game], written[game] + fresh)
            written[game] += fresh
            all_ids.append(ids)
            start = next_starts[index]
            if self._overlap and start + self._overlap <= len(frames):
                self._open_ends[self._key(game, frames[start:])] = ids[start:][: self._overlap]
        while len(self._open_ends) > _MOST_OPEN_ENDS:
            self._open_ends.popitem(last=False)
        self.written[:] = written
        return np.fromiter(chain.from_iterable(all_ids), np.int64), np.array(shared)

    def _key(self, game: int, frames: np.ndarray) -> tuple[int, int]:
        return game, hash(frames[: self._overlap].tobytes())
