"""Layers that the torsos share."""

from typing import Any

import torch
from torch import Tensor, nn

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()
_ONEDNN_FROM_PRODUCTS = 2**21  # below this, its overhead outweighs the gain


class Linear(nn.Linear):
    """A linear layer that multiplies by `linear`."""

    def forward(self, x: Tensor) -> Tensor:
        """(B, in) to (B, out)."""
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x @ weight.T + bias. On x86 CPUs it goes through oneDNN, which is twice as fast on AMD's."""
    plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    fast = plain and _HAS_ONEDNN and not torch.compiler.is_compiling()
    if fast and len(x) * weight.numel() >= _ONEDNN_FROM_PRODUCTS:
        return _OneDnnLinear.apply(x.contiguous(), weight, bias)
    return nn.functional.linear(x, weight, bias)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (x, weight), (gradient,) = ctx.saved_tensors, gradients
        return _linear(gradient, weight.t()), _linear(gradient.t(), x.t()), gradient.sum(0)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class GameEmbedding(nn.Module):
    """A learnt vector for each game, which starts at 0. `run.init_from` matches them by name."""

    def __init__(self, games: int, size: int) -> None:
        super().__init__()
        self.by_game = nn.Parameter(torch.zeros(games, size))

    def forward(self, game: Tensor) -> Tensor:
        """(B,) games to (B, size)."""
        return self.by_game.index_select(0, game)


class Motion(nn.Module):
    """Four frames to their three differences, and the last at half strength.

    Large still things, such as a wall or a score, then no longer drown a small moving one.
    """

    mix: Tensor

    def __init__(self) -> None:
        super().__init__()
        mix = [[-1, 0, 0, 0], [1, -1, 0, 0], [0, 1, -1, 0], [0, 0, 1, 0.5]]
        self.register_buffer("mix", torch.tensor(mix), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """(B, 4, side, side) to the same shape."""
        return (x.movedim(1, -1) @ self.mix).movedim(-1, 1)  # channels-last, so with no copy


class Flatten(nn.Module):
    """Flattens feature maps in channels-last order, which needs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, H, W) to (B, H * W * C)."""
        return x.permute(0, 2, 3, 1).flatten(1)


class FlattenWithPeaks(Flatten):
    """Appends each channel's maximum, which says what is on the screen wherever it is."""

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, H, W) to (B, H * W * C + C)."""
        peaks = nn.functional.max_pool2d(x, x.shape[2:]).flatten(1)
        return torch.cat([super().forward(x), 2 * peaks], 1)  # doubled, being so outnumbered


class Residual(nn.Module):
    """Impala's block: two pre-activated 3x3 convolutions around a skip."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, H, W) to the same shape."""
        return x + self.second(self.first(x.relu()).relu_())
