"""torch's fused Adam, without the optimiser object, which steps all parameters or none."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

_BETAS = 0.9, 0.999


class Adam:
    """Adam (Kingma and Ba 2015), with its state in `tensors` under names for a checkpoint.

    With `decay`, it is AdamW (Loshchilov and Hutter 2019).
    """

    def __init__(
        self, parameters: Mapping[str, Tensor], lr: Tensor, eps: float, decay: float = 0
    ) -> None:
        self._lr, self._eps, self._decay = lr, eps, decay
        self.moments = {
            p: (torch.zeros_like(p), torch.zeros_like(p), torch.zeros((), device=lr.device))
            for p in parameters.values()
        }
        self.tensors = {
            f"{name}/{key}": tensor
            for name, parameter in parameters.items()
            for key, tensor in zip(("mean", "square", "step"), self.moments[parameter], strict=True)
        }

    @torch.no_grad()
    def step(self, parameters: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
        """Steps the given parameters, and leaves the others as they are."""
        means, squares, steps = map(
            list, zip(*map(self.moments.__getitem__, parameters), strict=True)
        )
        adam(
            list(parameters),
            list(gradients),
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=_BETAS[0],
            beta2=_BETAS[1],
            lr=self._lr,
            weight_decay=self._decay,
            decoupled_weight_decay=True,
            eps=self._eps,
            maximize=False,
        )
