"""The last layer: one per game, as wide as that game's own actions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from distrl.agent.torsos.layers import Linear


class GameLayers(nn.Module):
    """(B, features) to (B, slots of the widest game, W), with zeros in the slots a game lacks."""

    first: Tensor
    slots: Tensor

    def __init__(self, features: int, slots: Sequence[int], initial: Tensor) -> None:
        """`initial` (W,) is added to every slot's first biases."""
        super().__init__()
        self._width, self._most = len(initial), max(slots)
        layers = [Linear(features, count * self._width) for count in slots]
        for layer, count in zip(layers, slots, strict=True):
            layer.bias.data += initial.repeat(count)
        self.layers = nn.ModuleList(layers)
        counts = torch.tensor(slots)
        self.register_buffer("slots", counts, persistent=False)
        self.register_buffer("first", counts.cumsum(0) - counts, persistent=False)

    def forward(self, features: Tensor, game: Tensor) -> Tensor:
        if len(self.layers) == 1:
            return self.layers[0](features).unflatten(1, (-1, self._width))
        return self.grouped(features, game) if features.is_cpu else self.dense(features, game)

    def grouped(self, features: Tensor, game: Tensor) -> Tensor:
        """A product per run of rows from one game. Absent games cost nothing, in Adam too."""
        games, rows = game.unique_consecutive(return_counts=True)
        outputs = [
            self.layers[index](part)
            for index, part in zip(games.tolist(), features.split(rows.tolist()), strict=True)
        ]
        padded = [F.pad(part, (0, self._most * self._width - part.shape[1])) for part in outputs]
        return torch.cat(padded).unflatten(1, (-1, self._width))

    def dense(self, features: Tensor, game: Tensor) -> Tensor:
        """Every game's outputs in one product, then each row's own: fixed shapes, for a GPU."""
        parameters = tuple(self.layers.parameters())
        weight, bias = torch.cat(parameters[::2]), torch.cat(parameters[1::2])
        outputs = F.linear(features, weight, bias).unflatten(1, (-1, self._width))
        slot = torch.arange(self._most, device=game.device)
        held = slot < self.slots[game, None]
        index = (self.first[game, None] + slot) * held
        return outputs.gather(1, index[..., None].expand(-1, -1, self._width)) * held[..., None]
