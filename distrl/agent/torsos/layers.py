"""Layers that the torsos share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()
_ONEDNN_FROM_PRODUCTS = 2**23  # below this, its overhead outweighs the gain


class Linear(nn.Linear):
    """On x86 CPUs, multiplies through oneDNN, which is twice as fast as the default on AMD's."""

    # If set, is handed the weight and a function for its gradient, in place of `weight.grad`.
    step_aside: Callable[[Tensor, Callable[[], Tensor]], None] | None = None

    def forward(self, x: Tensor) -> Tensor:
        plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        fast = plain and _ONEDNN and not torch.compiler.is_compiling()
        if fast and len(x) * self.weight.numel() >= _ONEDNN_FROM_PRODUCTS:
            return _Product.apply(x.contiguous(), self.weight, self) + self.bias
        return super().forward(x)


class _Product(torch.autograd.Function):
    """x @ weight.T. oneDNN repacks its second operand, so the smaller one goes there."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, layer: Linear) -> Tensor:
        ctx.save_for_backward(x)
        ctx.layer = layer
        return _times_transposed(weight, x).t().contiguous()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor | None, None]:
        (x,), (gradient,), layer = ctx.saved_tensors, gradients, ctx.layer
        of_x = _times_transposed(gradient, layer.weight.t())
        of_weight = partial(_times_transposed, gradient.t(), x.t())
        if layer.step_aside is None:
            return of_x, of_weight(), None
        layer.step_aside(layer.weight, of_weight)
        return of_x, None, None


def _times_transposed(a: Tensor, b: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")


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
        return (x.movedim(1, -1) @ self.mix).movedim(-1, 1)  # channels-last, so with no copy


class Flatten(nn.Module):
    """In channels-last order, which needs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class FlattenWithPeaks(Flatten):
    """Appends each channel's maximum, which says what is on the screen wherever it is."""

    def forward(self, x: Tensor) -> Tensor:
        peaks = nn.functional.max_pool2d(x, x.shape[2:]).flatten(1)
        return torch.cat([super().forward(x), 2 * peaks], 1)  # doubled, being so outnumbered


class Residual(nn.Module):
    """Impala's block: two pre-activated 3x3 convolutions around a skip."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x.relu()).relu_())
