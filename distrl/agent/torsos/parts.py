"""The torso for Gymnasium's images, of any size, and for observations that have several parts."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from distrl.agent.torsos.layers import Flatten, Linear
from distrl.config.schema import Network
from distrl.errors import InputError

# Of one input, or for a Dict or Tuple observation, of each of its parts by name.
Shapes = tuple[int, ...] | Mapping[str, tuple[int, ...]]

_LARGE_SIDE, _SMALL_SIDE = 40, 10


def each_part(inputs: Any) -> list[Any]:
    """The values of a dict of parts, or else the one input. It takes tensors or shapes."""
    return list(inputs.values()) if isinstance(inputs, Mapping) else [inputs]


def flat_size(shapes: Shapes) -> int:
    """The numbers in one input, over all of its parts."""
    return sum(map(math.prod, each_part(shapes)))


def blank_inputs(shapes: Shapes) -> Any:
    """A batch of two inputs of zeros. Images are channels-last in memory, as in a run."""
    if isinstance(shapes, Mapping):
        return {name: blank_inputs(shape) for name, shape in shapes.items()}
    return torch.zeros(2, *shapes[1:], shapes[0]).movedim(-1, 1)


class Joined(nn.Module):
    """Flattens the parts of the inputs, and lays them end to end."""

    def forward(self, inputs: Any) -> Tensor:
        """A (B, *shape) tensor, or a dict of them, to (B, numbers)."""
        return _joined([part.flatten(1) for part in each_part(inputs)])


class Branches(nn.Module):
    """Takes each image through convolutions of its own, and all vectors through one layer."""

    def __init__(self, shapes: Shapes, width: int) -> None:
        super().__init__()
        made = [_convolutions(shape, width) for shape in each_part(shapes) if len(shape) == 3]
        self.images = nn.ModuleList(layers for layers, _ in made)
        self.size = sum(size for _, size in made)
        if numbers := sum(shape[0] for shape in each_part(shapes) if len(shape) == 1):
            self.vectors = nn.Sequential(Linear(numbers, 128 * width), nn.ReLU(inplace=True))
            self.size += 128 * width

    def forward(self, inputs: Any) -> Tensor:
        """A (B, *shape) tensor, or a dict of them, to (B, `size`)."""
        images = [part for part in each_part(inputs) if part.ndim == 4]
        features = [layers(image) for layers, image in zip(self.images, images, strict=True)]
        if vectors := [part for part in each_part(inputs) if part.ndim == 2]:
            features.append(self.vectors(_joined(vectors)))
        return _joined(features)


def conv(config: Network, shapes: Shapes) -> tuple[nn.Module, int]:
    """`Branches`, and one layer over all of them. Returns the torso and its number of features."""
    branches, size = Branches(shapes, config.width), 128 * config.width
    if not branches.images:
        raise InputError("network.kind=conv needs observations with an image; leave it at auto")
    layers = Linear(branches.size, size), nn.LayerNorm(size), nn.ReLU(inplace=True)
    return nn.Sequential(branches, *layers), size


def _convolutions(shape: tuple[int, ...], width: int) -> tuple[nn.Module, int]:
    """Strides down to a few positions a side. Padding is such that every pixel counts."""
    channels, sides = shape[0], shape[1:]
    layers: list[nn.Module] = []
    while not layers or max(sides) > _SMALL_SIDE:
        if max(sides) > _LARGE_SIDE:
            kernel, stride, padding = 4, 4, [(-side % 4 + 1) // 2 for side in sides]
        elif max(sides) > _SMALL_SIDE:
            kernel, stride, padding = 3, 2, [1, 1]
        else:
            kernel, stride, padding = 3, 1, [0, 0]
        outputs = min(2 * channels, 32 * width) if layers else 16 * width
        layers += [nn.Conv2d(channels, outputs, kernel, stride, (padding[0], padding[1]))]
        layers += [nn.ReLU(inplace=True)]
        padded = (side + 2 * each for side, each in zip(sides, padding, strict=True))
        channels, sides = outputs, tuple((side - kernel) // stride + 1 for side in padded)
    return nn.Sequential(*layers, Flatten()), channels * math.prod(sides)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
