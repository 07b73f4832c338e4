"""Muon (Jordan et al. 2024): steps a matrix along its momentum, with all singular values made 1."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

_MOMENTUM = 0.9
_QUINTIC, _ROUNDS = (3.4445, -4.775, 2.0315), 5
# Times the root of the longer side, this gives steps the size of Adam's (Liu et al. 2025).
_SCALE = 0.2


class Muon:
    """Muon for matrices and convolutions.

    torch's own takes no convolutions, and multiplies in bfloat16 even where that is emulated.
    """

    def __init__(
        self, parameters: Mapping[str, Tensor], lr: Tensor, decay: float, dtype: torch.dtype
    ) -> None:
        self._lr, self._decay, self._dtype = lr, decay, dtype
        self.moments = {p: torch.zeros_like(p) for p in parameters.values()}
        self.tensors = {f"{name}/momentum": self.moments[p] for name, p in parameters.items()}

    @torch.no_grad()
    def step(self, parameters: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
        """Steps the given parameters, and leaves the others as they are."""
        by_shape: defaultdict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            momentum = self.moments[parameter].lerp_(gradient, 1 - _MOMENTUM)
            ahead = _matrix(gradient.lerp(momentum, _MOMENTUM))  # Nesterov's
            by_shape[ahead.shape].append((parameter, ahead.to(self._dtype)))
        # Matrices of one shape share each product, since a small one costs little but its launch.
        for shape, pairs in by_shape.items():
            stack = torch.stack([ahead for _, ahead in pairs]).squeeze(0)
            directions = orthogonalised(stack).reshape(-1, *shape)
            size = _SCALE * max(shape) ** 0.5
            for (parameter, _), direction in zip(pairs, directions, strict=True):
                matrix = _matrix(parameter).mul_(1 - self._lr * self._decay)
                matrix.addcmul_(direction, self._lr, value=-size)


def orthogonalised(x: Tensor) -> Tensor:
    """Brings the singular values of a matrix, or of a stack, near 1 by Newton-Schulz steps."""
    if x.shape[-2] > x.shape[-1]:
        return orthogonalised(x.mT).mT
    (a, b, c), addmm = _QUINTIC, torch.addmm if x.ndim == 2 else torch.baddbmm
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-12)
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = addmm(x, addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _matrix(weight: Tensor) -> Tensor:
    """A view, with a row for each output. Convolutions are held channels-last."""
    return weight.permute(0, 2, 3, 1).view(len(weight), -1) if weight.ndim == 4 else weight
