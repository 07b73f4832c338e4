"""The arithmetic with which encoders bring vectors, choices and images near 0 and 1."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from distrl.tasks.spec import Field

_LINEAR_SPREADS = 3  # a standardised number grows as its logarithm from about here
_IMAGE_SPREADS = 4  # how far from 0 the most unusual pixel that was measured lands


def one_hot(choices: Tensor, counts: tuple[int, ...]) -> Tensor:
    """(B, choices) whole numbers from 0 to their one-hot vectors, end to end."""
    each = zip(choices.long().unbind(1), counts, strict=True)
    return torch.cat([F.one_hot(choice, count) for choice, count in each], 1).float()


def of_games(game: Tensor, *tables: Tensor) -> list[Tensor]:
    """Each row's entry in tables by game. A lone game's is left to be broadcast."""
    return [table if len(table) == 1 else table.index_select(0, game) for table in tables]


def vector_statistics(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each number's center and spread, by statistics that outliers do not move."""
    center = rows.median(0).values
    distances = (rows - center).abs()
    spread = 1.5 * distances.median(0).values  # the standard deviation, for a Gaussian
    spread = spread.where(spread > 0, distances.amax(0))  # as for a flag that is seldom set
    constant = center.abs().where(center != 0, 1)
    return center, spread.where(spread > 0, constant)


def standardised(rows: Tensor, center: Tensor, spread: Tensor) -> Tensor:
    """Takes the center off, divides by the spread, and squashes what lies far out."""
    z = (rows - center) / spread.where(spread > 0, 1)
    return z.sign() * _LINEAR_SPREADS * (z.abs() / _LINEAR_SPREADS).log1p()


def image_statistics(part: Field, values: Tensor) -> tuple[Tensor, Tensor]:
    """The mean image, and each channel's spread. Bytes share one unit, so they share a spread."""
    images = as_channels_first(part, values)
    center = images.mean(0, dtype=torch.float32)
    distances = torch.maximum(images.amax(0) - center, center - images.amin(0))
    reach = distances.amax((1, 2), keepdim=True)
    varies = (images.amax(0) > images.amin(0)).any(2, keepdim=True).any(1, keepdim=True)
    widest = reach.max() if varies.any() else center.abs().max().clamp_min(1)
    return center, reach.where(varies & (part.dtype != "uint8"), widest) / _IMAGE_SPREADS


def standardise_images(images: Tensor, center: Tensor, spread: Tensor) -> None:
    """Takes the mean image off, and divides by each channel's spread, in place."""
    # At full size: a CPU is slow to broadcast along a few channels that lie last in memory.
    scale = torch.ones_like(center) / spread.where(spread > 0, 1)
    images.sub_(center).mul_(scale)


def as_channels_first(part: Field, images: Tensor) -> Tensor:
    """(B, *shape) to (B, channels, height, width)."""
    if part.kind == "channels_last":
        images = images.movedim(-1, -3)
    return images.unsqueeze(1).flatten(1, -3)


def encoded_shape(part: Field) -> tuple[int, ...]:
    """The shape in which a torso gets this part."""
    if not part.is_image:
        return (sum(part.counts),) if part.kind == "choices" else part.shape
    sides = part.shape[-3:-1] if part.kind == "channels_last" else part.shape[-2:]
    return math.prod(part.shape) // math.prod(sides), *sides
