"""Muon (Jordan et al. 2024): steps a matrix along its momentum, with all singular values made 1."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

_MOMENTUM = 0.9
_QUINTIC, _ROUNDS = (3.4445, -4.775, 2.0315), 5
# Times the root of the longer side, this gives steps the size of Adam's (Liu et al. 2025).
_SCALE = 0.2


class Muon:
    """torch's own takes no convolutions, and always multiplies in bfloat16, native or not."""

    def __init__(
        self, parameters: Mapping[str, Tensor], lr: Tensor, decay: float, dtype: torch.dtype
    ) -> None:
        self._lr, self._decay, self._dtype = lr, decay, dtype
        self.moments = {p: torch.zeros_like(p) for p in parameters.values()}
        self.tensors = {f"{name}/momentum": self.moments[p] for name, p in parameters.items()}

    @torch.no_grad()
    def step(self, parameters: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
        for parameter, gradient in zip(parameters, gradients, strict=True):
            momentum = self.moments[parameter].lerp_(gradient, 1 - _MOMENTUM)
            ahead = _matrix(gradient.lerp(momentum, _MOMENTUM))  # Nesterov's
            size = _SCALE * max(ahead.shape) ** 0.5
            direction = orthogonalised(ahead.to(self._dtype))
            _matrix(parameter).mul_(1 - self._lr * self._decay).addcmul_(
                direction, self._lr, value=-size
            )


def orthogonalised(x: Tensor) -> Tensor:
    """The same singular vectors, with values near 1, by Newton-Schulz iteration."""
    if len(x) > x.shape[1]:
        return orthogonalised(x.mT).mT
    a, b, c = _QUINTIC
    x = x / (x.norm() + 1e-12)
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _matrix(weight: Tensor) -> Tensor:
    """A view, with a row for each output. Convolutions are held channels-last."""
    return weight.permute(0, 2, 3, 1).view(len(weight), -1) if weight.ndim == 4 else weight
