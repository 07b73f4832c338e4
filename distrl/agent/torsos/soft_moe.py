"""A soft mixture of experts (Puigcerver et al. 2023), placed as in Obando-Ceron et al. 2024."""

import torch
from torch import Tensor, nn


class SoftMoE(nn.Module):
    """Mixes the positions of a feature map into slots, runs an expert on each, and mixes back."""

    def __init__(self, tokens: int, channels: int, experts: int, hidden: int = 512) -> None:
        super().__init__()
        self.slots = nn.Linear(channels, experts * -(-tokens // experts), bias=False)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels))
            for _ in range(experts)
        )

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, H, W) to (B, H * W * C). Each position is a token."""
        tokens = x.flatten(2).mT
        logits = self.slots(tokens)  # (B, tokens, slots)
        inputs = (logits.softmax(1).mT @ tokens).chunk(len(self.experts), 1)
        outputs = [expert(slots) for expert, slots in zip(self.experts, inputs, strict=True)]
        return (logits.softmax(2) @ torch.cat(outputs, 1)).flatten(1)
