"""Feature-wise linear modulation (FiLM, Perez et al. 2018), which tells a torso its game."""

import torch
from torch import Tensor, nn

from distrl.agent.torsos.layers import GameEmbedding


class FiLM(nn.Module):
    """Scales and shifts each channel by numbers that each game learns. At first it does nothing."""

    def __init__(self, games: int, channels: int) -> None:
        super().__init__()
        self.scale, self.shift = GameEmbedding(games, channels), GameEmbedding(games, channels)

    def forward(self, x: Tensor, game: Tensor) -> Tensor:
        """(B, channels) or (B, channels, H, W) to the same shape."""
        scale, shift = (1 + self.scale(game)).to(x.dtype), self.shift(game).to(x.dtype)
        if x.ndim == 4:
            scale, shift = scale[:, :, None, None], shift[:, :, None, None]
        return torch.addcmul(shift, x, scale)


class GameSequential(nn.Module):
    """Applies layers in turn, and gives each row's game to those that are `FiLM`."""

    def __init__(self, layers: list[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor, game: Tensor) -> Tensor:
        """The last layer's output."""
        for layer in self.layers:
            x = layer(x, game) if isinstance(layer, FiLM) else layer(x)
        return x
