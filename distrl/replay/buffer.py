"""The learner's buffer: decoded transitions and their priorities, on the learner's device."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from distrl.config.schema import Replay, settled
from distrl.experience import SEGMENT_STEPS, Arrays
from distrl.replay.decoding import Decoded
from distrl.replay.frame_store import FrameStore
from distrl.replay.priorities import SumTrees, zeros
from distrl.replay.segments import numbered
from distrl.tasks.spec import ObservationSpec

_LEAST_ERROR = 1e-4  # keeps every transition drawable
_COLUMNS = {
    "action": np.int16,
    "next_action": np.int16,
    "reward": np.float32,
    "discount": np.float32,
}
_SMALL_BYTES = 64e6  # a buffer this small can afford room for the shortest episodes


class BufferStats(NamedTuple):
    """How much a buffer holds."""

    transitions: int
    slots: int  # the most segments of each game
    is_full: bool  # whether new segments push old ones out


@dataclass(frozen=True)
class BufferSize:
    """A buffer's room for each game."""

    slots: int  # segments
    frames: int
    overlap: int  # frames that a segment shares with the one before it, or 0 to share none

    @classmethod
    def within(
        cls,
        nbytes: float,
        games: int,
        slots: int,
        layout: ObservationSpec,
        lookahead: int,
        in_order: bool,
    ) -> Self:
        """Room for `slots` segments of each game, or for as many as fit in `nbytes`.

        Segments can share frames only if they come `in_order`, as their env made them.
        """
        history, steps = layout.history, SEGMENT_STEPS + lookahead
        overlap = history + lookahead - 1 if in_order and history > 1 else 0
        usual = steps + history - overlap  # with one to spare, for episodes' first observations
        most = history + steps * (history + 1)  # if every step ends an episode
        affordable = min(_SMALL_BYTES, nbytes / 2) / games / slots / layout.frame_bytes
        frames = max(usual, min(most, affordable))
        segment_bytes = frames * layout.frame_bytes + SEGMENT_STEPS * (20 + 8 * history)
        slots = max(1, min(slots, int(nbytes / games / segment_bytes)))
        return cls(slots, int(slots * frames) + most, overlap)


class Buffer:
    """Keeps the segments that it was given last, and samples n-step transitions from them.

    Sampling and setting priorities work at fixed shapes and read nothing on the host, so they can
    be compiled, and recorded in a CUDA graph.
    """

    def __init__(
        self,
        games: int,
        layout: ObservationSpec,
        size: BufferSize,
        config: Replay,
        device: torch.device,
    ) -> None:
        self._config, self._device, self._history = config, device, layout.history
        self._importance_exponent = settled(config.importance_exponent)
        self._store = FrameStore(games, size.frames, layout, size.overlap, device)
        self._trees = SumTrees(games, size.slots * SEGMENT_STEPS, device)
        length = len(self._trees.leaves)
        self._columns = {name: zeros((length,), kind, device) for name, kind in _COLUMNS.items()}
        self._frame_rows = zeros((length, 2, layout.history), np.int32, device)
        self._top_priority = torch.ones(games, device=device)
        # The host's account of the slots, each (G, slots). An empty slot has the key 0.
        self._keys = np.zeros((games, size.slots), np.int64)
        self._first_ids = np.zeros((games, size.slots), np.int64)  # of their oldest frames
        self._real = np.zeros((games, size.slots), np.int8)  # transitions that are not padding
        self._inserted = np.zeros(games, np.int64)
        self.sizes = np.zeros(games, np.int64)  # transitions by game
        self._sizes = torch.zeros(games, device=device)

    @property
    def stats(self) -> BufferStats:
        """How much the buffer holds."""
        slots = self._keys.shape[1]
        is_full = (self._inserted >= slots).any() or (self._store.oldest_ids > 0).any()
        return BufferStats(int(np.count_nonzero(self._keys)) * SEGMENT_STEPS, slots, bool(is_full))

    @property
    def random_numbers(self) -> int:
        """How many uniform numbers `draw` needs for each sample."""
        return self._trees.depth + 1

    def insert(self, keys: np.ndarray, decoded: Decoded) -> None:
        """Puts segments in place of their games' oldest, at the highest priority seen so far."""
        ids, game, slots = self._store.add(decoded), decoded.game, self._keys.shape[1]
        turn = numbered(game, self._inserted) - 1
        kept = turn >= self._inserted[game] - slots  # the others would be overwritten at once
        starts = np.stack([decoded.positions[:, :-1], decoded.next_positions], axis=-1)
        starts += decoded.bounds[:-1, None, None]
        # Padding may point past its segment's frames. It is never drawn.
        ids = ids.take(starts[kept, ..., None] + np.arange(self._history), mode="clip")
        game, slot, is_real = game[kept], turn[kept] % slots, decoded.is_real[kept]

        index = self._indices(game, slot)
        for name, column in self._columns.items():
            column[index] = self._to_device(decoded.columns[name][kept].ravel())
        rows = self._store.rows(game[:, None, None, None], ids).astype(np.int32)
        self._frame_rows[index] = self._to_device(rows).flatten(0, 1)
        top = self._top_priority[index // self._trees.width]
        self._trees.set(index, top.where(self._to_device(is_real.ravel()), 0))
        self._keys[game, slot] = keys[kept]
        self._first_ids[game, slot] = ids.min(
            axis=(1, 2, 3), where=is_real[..., None, None], initial=2**62
        )
        self._real[game, slot] = is_real.sum(axis=1)
        for each in np.unique(game).tolist():
            self._evict_overwritten(each)
        self._sizes.copy_(torch.from_numpy(self.sizes))

    def draw(self, game: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """Draws a transition of each given game, from (`random_numbers`, B) numbers in [0, 1).

        Returns their indices and importance weights. A game with no transitions gets weight 0.
        """
        index, probability = self._trees.draw(game, uniform)
        over_uniform = probability * self._sizes.index_select(0, game)
        weight = torch.where(probability > 0, over_uniform**-self._importance_exponent, 0)
        if self._importance_exponent == 1:  # unbiased as they are, with a mean of 1
            return index, weight
        return index, weight / weight.max().clamp_min(1e-30)

    def gather(self, index: Tensor) -> dict[str, Tensor]:
        """The transitions at these indices, as a batch."""
        batch = {name: column.index_select(0, index) for name, column in self._columns.items()}
        # Compiled code would multiply int32 rows by the frame size in int32, and overflow at 2 GB.
        rows = self._frame_rows.index_select(0, index).transpose(0, 1).long()
        obs, next_obs = self._store.frames.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        whole_numbers = {name: batch[name].long() for name in ("action", "next_action")}
        game = index // self._trees.width
        return batch | whole_numbers | {"obs": obs, "next_obs": next_obs, "game": game}

    def set_priorities(self, index: Tensor, errors: Tensor) -> None:
        """Sets priorities from absolute errors. Negative or non-finite ones change nothing."""
        if not self._config.priority_exponent:
            return
        old = self._trees.leaves.index_select(0, index)
        new = errors.clamp_min(_LEAST_ERROR) ** self._config.priority_exponent
        new = torch.where((old > 0) & (errors >= 0) & (errors < torch.inf), new, old)
        self._trees.set(index, new)
        self._top_priority.scatter_reduce_(0, index // self._trees.width, new, "amax")

    def priorities(self) -> Arrays:
        """The priorities of all held segments, by game and key, for a checkpoint."""
        game, slot = np.nonzero(self._keys)
        found = self._trees.leaves[self._indices(game, slot)].view(-1, SEGMENT_STEPS)
        return {
            "game": game.astype(np.int16),
            "key": self._keys[game, slot],
            "priority": found.cpu().numpy(),
            "top": self._top_priority.cpu().numpy().copy(),
        }

    def load_priorities(self, saved: Arrays) -> None:
        """Gives the segments that are held, and are in `saved`, their saved priorities."""
        for game, keys in enumerate(self._keys):
            rows = np.flatnonzero(saved["game"] == game)
            _, slot, found = np.intersect1d(keys, saved["key"][rows], return_indices=True)
            index = self._indices(np.full(len(slot), game), slot)
            priorities = self._to_device(saved["priority"][rows[found]].ravel())
            for part in zip(index.split(1 << 16), priorities.split(1 << 16), strict=True):
                self._trees.set(*part)  # in parts, since each leaf reads all of its siblings
        top = self._to_device(saved["top"].astype(np.float32))
        self._top_priority.copy_(self._top_priority.maximum(top))

    def _evict_overwritten(self, game: int) -> None:
        """Empties the slots of segments that have lost a frame to newer ones."""
        used = slice(0, self._inserted[game])
        has_lost = self._first_ids[game, used] < self._store.oldest_ids[game]
        slot = np.flatnonzero(has_lost & (self._keys[game, used] > 0))
        if len(slot):
            self._keys[game, slot] = self._real[game, slot] = 0
            index = self._indices(np.full(len(slot), game), slot)
            self._trees.set(index, torch.zeros(len(index), device=self._device))
        self.sizes[game] = self._real[game, used].sum()

    def _indices(self, game: np.ndarray, slot: np.ndarray) -> Tensor:
        """The indices of all transitions of these segments."""
        first = game * self._trees.width + slot * SEGMENT_STEPS
        return self._to_device((first[:, None] + np.arange(SEGMENT_STEPS)).ravel())

    def _to_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
