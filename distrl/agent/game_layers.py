"""The last layer: one per game, as wide as that game's own actions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from distrl.agent.torsos.layers import Linear


class GameLayers(nn.Module):
    """(B, features) to (B, slots of the widest game, W), with zeros in the slots a game lacks.

    At first it does a product for each game in the batch, which suits a CPU: absent games cost
    nothing, in the optimiser too. After `stack`, it does one batched product, which suits a GPU.
    """

    def __init__(self, features: int, slots: Sequence[int], initial: Tensor) -> None:
        """`initial` (W,) is added to every slot's first biases."""
        super().__init__()
        self._features, self._width, self._most = features, len(initial), max(slots)
        layers = [Linear(features, count * self._width) for count in slots]
        for layer, count in zip(layers, slots, strict=True):
            layer.bias.data += initial.repeat(count).to(layer.bias.device)
        self.layers = nn.ModuleList(layers)
        self.stacked: list[Tensor] = []  # after `stack`: all weights, and all biases
        self._batch_size = self._rows_per_game = 1

    def stack(self, batch_size: int = 1, rows_per_game: int = 1) -> None:
        """Makes all games' parameters views of two padded tensors. Do this on the final device.

        The product then has room for `rows_per_game` rows of each game in every `batch_size` rows.
        """
        if len(self.layers) == 1:
            return
        self._batch_size, self._rows_per_game = batch_size, rows_per_game
        first = next(self.parameters())
        shape = len(self.layers), self._most * self._width
        self.stacked = [first.new_zeros(*shape, self._features), first.new_zeros(shape)]
        for parameter, view in self.unstacked(*self.stacked).items():
            parameter.data = view.copy_(parameter.data)
        for tensor in self.stacked:
            tensor.requires_grad_(first.requires_grad)

    def unstacked(self, weights: Tensor, biases: Tensor) -> dict[Tensor, Tensor]:
        """Each parameter's part of two tensors shaped like `stacked`, such as their gradients."""
        parts: dict[Tensor, Tensor] = {}
        for game, layer in enumerate(self.layers):
            weight, bias = layer.parameters()
            parts |= {weight: weights[game, : len(bias)], bias: biases[game, : len(bias)]}
        return parts

    def forward(self, features: Tensor, game: Tensor) -> Tensor:
        """Applies each row's own game's layer."""
        if len(self.layers) == 1:
            outputs = self.layers[0](features)
        elif self.stacked:
            outputs = self._batched(features, game)
        else:
            outputs = self._game_by_game(features, game)
        return outputs.unflatten(1, (-1, self._width))

    def _game_by_game(self, features: Tensor, game: Tensor) -> Tensor:
        games, rows = game.unique_consecutive(return_counts=True)
        outputs = [
            self.layers[index](part)
            for index, part in zip(games.tolist(), features.split(rows.tolist()), strict=True)
        ]
        widest = self._most * self._width
        return torch.cat([F.pad(part, (0, widest - part.shape[1])) for part in outputs])

    def _batched(self, features: Tensor, game: Tensor) -> Tensor:
        (weights, biases), games = self.stacked, len(self.layers)
        rows = self._rows_per_game * -(-len(game) // self._batch_size)
        is_of_game = game == torch.arange(games, device=game.device)[:, None]
        earlier_rows = is_of_game.cumsum(1).gather(0, game[None])[0] - 1
        place = game * rows + earlier_rows
        by_game = features.new_zeros(games * rows, self._features).index_copy(0, place, features)
        outputs = torch.baddbmm(biases[:, None], by_game.view(games, rows, -1), weights.mT)
        return outputs.flatten(0, 1).index_select(0, place)
