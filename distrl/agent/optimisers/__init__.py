"""Adam for every parameter, or Muon for the torso's matrices and Adam for the rest."""

from collections.abc import Mapping

import torch
from torch import Tensor

from distrl.agent.optimisers.adam import Adam
from distrl.agent.optimisers.muon import Muon
from distrl.config.schema import Learner, settled


class Optimiser:
    """The optimiser that the settings name. It can step any subset of the parameters."""

    def __init__(
        self, parameters: Mapping[str, Tensor], config: Learner, precision: torch.dtype
    ) -> None:
        device = next(iter(parameters.values())).device
        self.lr = torch.tensor(settled(config.lr), device=device)  # a CUDA graph rereads a tensor
        matrices = {
            name: p
            for name, p in parameters.items()
            if config.optimiser == "muon" and name.startswith("torso.") and p.ndim in (2, 4)
        }
        rest = {name: p for name, p in parameters.items() if name not in matrices}
        self._muon = Muon(matrices, self.lr, config.weight_decay, precision)
        self._adam = Adam(rest, self.lr, settled(config.adam_eps))
        self.tensors = self._adam.tensors | self._muon.tensors

    def step(self, gradients: Mapping[Tensor, Tensor]) -> None:
        """Steps each parameter by its gradient, which must have the same layout in memory."""
        for method in (self._adam, self._muon):
            if own := {p: gradient for p, gradient in gradients.items() if p in method.moments}:
                method.step(list(own), list(own.values()))
