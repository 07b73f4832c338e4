"""Sum trees on the learner's device. They draw at fixed shapes, and read nothing on the host."""

import numpy as np
import torch
from torch import Tensor

_FANOUT = 32
_MOST_TOP_NODES = 512


def zeros(shape: tuple[int, ...], dtype: np.dtype | type, device: torch.device) -> Tensor:
    """A tensor of zeros. On a CPU, its memory is taken only as it is written."""
    if device.type == "cpu":
        return torch.from_numpy(np.zeros(shape, dtype))
    return torch.zeros(shape, dtype=getattr(torch, np.dtype(dtype).name), device=device)


class SumTrees:
    """One tree of priorities for each game. Tree g's leaf i has the index g * `width` + i."""

    def __init__(self, trees: int, leaves: int, device: torch.device) -> None:
        self.depth, top = 0, leaves
        while top > _MOST_TOP_NODES:
            self.depth, top = self.depth + 1, -(-top // _FANOUT)
        self.width = top * _FANOUT**self.depth
        self._trees = trees
        self.leaves = zeros((trees * self.width,), np.float32, device)
        sizes = [len(self.leaves) // _FANOUT**level for level in range(1, self.depth + 1)]
        self._levels = [self.leaves, *(zeros((size,), np.float64, device) for size in sizes)]

    def set(self, index: Tensor, priorities: Tensor) -> None:
        """Sets leaves. A leaf that is named twice gets the larger priority."""
        self.leaves.scatter_reduce_(0, index, priorities, "amax", include_self=False)
        for below, above in zip(self._levels, self._levels[1:], strict=False):
            index = index // _FANOUT
            # Summed afresh, not adjusted by the difference, so rounding never accumulates.
            sums = below.view(-1, _FANOUT).index_select(0, index).sum(1, dtype=torch.float64)
            above.index_copy_(0, index, sums)

    def draw(self, tree: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """Draws a leaf of each given tree, in proportion to its priority.

        `uniform` is (depth + 1, B) float32 in [0, 1). Returns the leaves' indices and their
        probabilities. Only a tree with no priority at all gives a leaf of probability 0.
        """
        sums = self._levels[-1].view(self._trees, -1).cumsum(1, dtype=torch.float64)
        totals = sums[:, -1:]
        # Tree g's nodes share out the numbers from g to g + 1, so one search serves all trees.
        offsets = torch.arange(sums.numel(), device=tree.device) // sums.shape[1]
        # Flattened before the sum, since torch.compile cannot search a view on CUDA.
        edges = torch.where(totals > 0, sums / totals, 1).flatten() + offsets
        index = torch.searchsorted(edges, tree + uniform[0].double(), right=True)
        for level in range(self.depth, 0, -1):
            children = self._levels[level - 1].view(-1, _FANOUT).index_select(0, index)
            sums = children.cumsum(1, dtype=torch.float64)
            child = torch.searchsorted(sums, uniform[level, :, None] * sums[:, -1:], right=True)
            index = index * _FANOUT + child[:, 0].clamp_max(_FANOUT - 1)
        total = totals[:, 0].index_select(0, tree).clamp_min(1e-300)
        return index, (self.leaves.index_select(0, index) / total).float()
