"""Adam for every parameter, or AdamW or Muon for the torso's matrices and Adam for the rest."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from distrl.agent.optimisers.adam import Adam
from distrl.agent.optimisers.muon import Muon
from distrl.agent.torsos.layers import GameEmbedding
from distrl.config.schema import Learner, settled


class Optimiser:
    """The optimiser that the settings name. It can step any subset of the parameters."""

    def __init__(
        self,
        parameters: Mapping[str, Tensor],
        torso: nn.Module,
        config: Learner,
        precision: torch.dtype,
    ) -> None:
        device = next(iter(parameters.values())).device
        self.lr = torch.tensor(settled(config.lr), device=device)  # a CUDA graph rereads a tensor
        of_torso = set() if config.optimiser == "adam" else _matrices_of(torso)
        matrices = {name: p for name, p in parameters.items() if p in of_torso}
        rest = {name: p for name, p in parameters.items() if name not in matrices}
        eps, decay = settled(config.adam_eps), config.weight_decay
        self._methods: list[Adam | Muon] = [Adam(rest, self.lr, eps)]
        if config.optimiser == "muon":
            self._methods.append(Muon(matrices, self.lr, decay, precision))
        else:
            self._methods.append(Adam(matrices, self.lr, eps, decay))
        self.tensors = self._methods[0].tensors | self._methods[1].tensors

    def step(self, gradients: Mapping[Tensor, Tensor]) -> None:
        """Steps each parameter by its gradient, which must have the same layout in memory."""
        for method in self._methods:
            if own := {p: gradient for p, gradient in gradients.items() if p in method.moments}:
                method.step(list(own), list(own.values()))


def _matrices_of(torso: nn.Module) -> set[Tensor]:
    """Leaves out embeddings, which are tables whose rows must not be mixed or shrunk."""
    layers = [m for m in torso.modules() if not isinstance(m, nn.Embedding | GameEmbedding)]
    return {p for layer in layers for p in layer.parameters(recurse=False) if p.ndim in (2, 4)}
