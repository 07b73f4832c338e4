"""ResNets 18 to 101 as changed for Q-learning by Kumar et al. 2022 (Scaled Q-learning).

GroupNorm replaces BatchNorm, a learned spatial embedding replaces global pooling, and the features
are normalised.
"""

import torch
from torch import Tensor, nn

from distrl.agent.torsos.layers import Flatten, Linear

FEATURES = 512
BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}


def _normed(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(4, outputs))


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            layers = [_normed(inputs, width, 1), nn.ReLU(), _normed(width, width, 3, stride)]
        else:
            layers = [_normed(inputs, width, 3, stride)]
        last = _normed(width, self.outputs, 1 if bottleneck else 3)
        nn.init.zeros_(last.get_parameter("1.weight"))  # each block starts as its skip
        self.branch = nn.Sequential(*layers, nn.ReLU(), last)
        same = stride == 1 and inputs == self.outputs
        self.skip = nn.Identity() if same else _normed(inputs, self.outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.skip(x) + self.branch(x)).relu()


class _SpatialEmbedding(nn.Module):
    """Weighs each position and channel: where an object is matters, and pooling would lose it."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight


def resnet(depth: int, width: int) -> nn.Sequential:
    """A ResNet of one of the depths in `BLOCKS`, from (B, 4, 84, 84) to (B, `FEATURES`)."""
    channels = 64 * width
    layers = [_normed(4, channels, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stage, blocks in enumerate(BLOCKS[depth]):
        for index in range(blocks):
            stride = 2 if stage and not index else 1
            layers.append(block := _Block(channels, 64 * width << stage, stride, depth >= 50))
            channels = block.outputs
    flat = channels * 3 * 3
    layers += [Flatten(), _SpatialEmbedding(flat), Linear(flat, 2048), nn.ReLU()]
    layers += [Linear(2048, FEATURES), nn.RMSNorm(FEATURES, 1e-6, elementwise_affine=False)]
    return nn.Sequential(*layers)
