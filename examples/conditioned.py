"""A torso that knows which game it plays: network.kind=examples.conditioned:Conditioned"""

import torch
from torch import nn

import distrl


class Conditioned(nn.Module):
    """A small CNN whose channels each game scales and shifts, by FiLM (Perez et al. 2018)."""

    def __init__(self, shape, games, channels=32):
        super().__init__()
        self.first = nn.Conv2d(shape[0], channels, 8, 4)
        self.scale = distrl.GameEmbedding(games, channels)
        self.shift = distrl.GameEmbedding(games, channels)
        self.second = nn.Conv2d(channels, channels, 4, 2)
        size = self.second(self.first(torch.zeros(shape))).numel()
        self.last = nn.Sequential(nn.Flatten(), nn.Linear(size, 256), nn.LayerNorm(256), nn.ReLU())

    def forward(self, screens, game):
        scale, shift = self.scale(game)[:, :, None, None], self.shift(game)[:, :, None, None]
        x = self.first(screens) * (1 + scale) + shift
        return self.last(self.second(x.relu()).relu())
