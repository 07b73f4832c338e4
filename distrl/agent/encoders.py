"""Encoders: from observations as the envs give them to the torso's input."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from distrl.agent.torsos import HALVING
from distrl.config.schema import Network
from distrl.tasks.spec import ACTION_MASK, ObservationSpec

Inputs = Any  # a tensor, or for frames of fields, a dict of tensors by name

_LINEAR_SPREADS = 3  # a standardised number grows as its logarithm from about here


class Encoder(nn.Module):
    """Turns (B, H, *frame) observations into (B, *`shape`) inputs. It has no parameters."""

    shape: tuple[int, ...]

    def __init__(self, layout: ObservationSpec) -> None:
        super().__init__()
        self.stored_layout = layout  # of frames that have been through `shrink`

    def shrink(self, frames: np.ndarray) -> np.ndarray:
        """The part of encoding that is done once for each frame, before the buffer stores it."""
        return frames

    def action_mask(self, obs: Tensor) -> Tensor | None:
        """The (B, A) legal actions, if the observations say which they are."""
        return None

    def unmeasured_games(self) -> list[int]:
        """The games whose statistics `measure` has still to set."""
        return []

    def measure(self, game: int, obs: Tensor) -> None:
        """Sets a game's statistics from a sample of its observations."""


class StateEncoder(Encoder):
    """Gives a numbered state as a one-hot vector."""

    def __init__(self, layout: ObservationSpec, states: int) -> None:
        super().__init__(layout)
        self.shape = (states,)

    def forward(self, obs: Tensor, game: Tensor) -> Tensor:
        """(B, 1) to (B, states)."""
        return F.one_hot(obs[:, 0], self.shape[0]).float()


class VectorEncoder(Encoder):
    """Passes a vector on, or with `network.standardise`, brings each of its numbers near 0 and 1.

    Each has its median taken off, is divided by its spread, and is then squashed, so that values
    far beyond those that were measured do not swamp the rest.
    """

    centers: Tensor  # (G, numbers)
    spreads: Tensor  # (G, numbers); all zero until measured

    def __init__(self, layout: ObservationSpec, games: int, config: Network) -> None:
        super().__init__(layout)
        self.shape, self._standardises = layout.frame_shape, bool(config.standardise)
        if config.standardise:
            self.register_buffer("centers", torch.zeros(games, *self.shape))
            self.register_buffer("spreads", torch.zeros(games, *self.shape))

    def unmeasured_games(self) -> list[int]:
        """The games that have no spreads yet."""
        return (self.spreads[:, 0] == 0).nonzero()[:, 0].tolist() if self._standardises else []

    def measure(self, game: int, obs: Tensor) -> None:
        """Sets the game's centers and spreads, by statistics that outliers do not move."""
        center = obs[:, 0].median(0).values
        distances = (obs[:, 0] - center).abs()
        spread = 1.5 * distances.median(0).values  # the standard deviation, for a Gaussian
        spread = spread.where(spread > 0, distances.amax(0))  # as for a flag that is seldom set
        constant = center.abs().where(center != 0, 1)
        self.centers[game], self.spreads[game] = center, spread.where(spread > 0, constant)

    def forward(self, obs: Tensor, game: Tensor) -> Tensor:
        """(B, 1, numbers) to (B, numbers)."""
        if not self._standardises:
            return obs[:, 0]
        center, spread = self.centers.index_select(0, game), self.spreads.index_select(0, game)
        z = (obs[:, 0] - center) / spread.where(spread > 0, 1)
        return z.sign() * _LINEAR_SPREADS * (z.abs() / _LINEAR_SPREADS).log1p()


class ScreenEncoder(Encoder):
    """Halves screens if the torso takes them so, subtracts the game's mean frame, and scales."""

    mean_frames: Tensor  # (G, side, side) uint8; all zero until measured

    def __init__(
        self, layout: ObservationSpec, games: int, config: Network, precision: torch.dtype
    ) -> None:
        side = layout.frame_shape[0] // 2 if config.kind in HALVING else layout.frame_shape[0]
        super().__init__(replace(layout, frame_shape=(side, side)))
        self.shape = (layout.history, side, side)
        self._centers, self._precision = config.center, precision
        if config.center:
            self.register_buffer("mean_frames", torch.zeros(games, side, side, dtype=torch.uint8))

    def shrink(self, frames: np.ndarray) -> np.ndarray:
        """Halves the frames, if the torso takes them so."""
        side = self.shape[-1]
        if frames.shape[-1] == side:
            return frames
        tall = frames.reshape(-1, 2 * side)  # all frames as one picture
        small = cv2.resize(tall, (side, len(tall) // 2), interpolation=cv2.INTER_AREA)
        return small.reshape(*frames.shape[:-2], side, side)

    def unmeasured_games(self) -> list[int]:
        """The games that have no mean frame yet."""
        if not self._centers:
            return []
        return (self.mean_frames.flatten(1).amax(1) == 0).nonzero()[:, 0].tolist()

    def measure(self, game: int, obs: Tensor) -> None:
        """Sets the game's mean frame."""
        self.mean_frames[game] = obs[:, -1].float().mean(0).round()

    def forward(self, obs: Tensor, game: Tensor) -> Tensor:
        """(B, 4, side, side) uint8, shrunk or not, to channels-last floats."""
        if obs.shape[-1] != self.shape[-1]:
            obs = _halved(obs) if _is_plain(obs) else torch.from_numpy(self.shrink(obs.numpy()))
        x, scale = _channels_last(obs), 1 / 255
        if self._centers:  # in int16, which is exact and the quickest on a CPU
            means = _channels_last(self.mean_frames[:, None].expand(-1, 4, -1, -1)).short()
            own = means.index_select(0, game) if len(means) > 1 else means
            x, scale = x.short().sub_(own), 1 / 32
        return x.to(self._precision).mul_(scale).permute(0, 3, 1, 2)


class FieldsEncoder(Encoder):
    """Takes frames of bytes apart, into a dict of tensors by field name."""

    shape = ()

    def __init__(self, layout: ObservationSpec) -> None:
        super().__init__(layout)
        self._places, offsets = {}, layout.record.fields
        assert offsets is not None
        for field in layout.fields:
            kind, start = offsets[field.name][:2]
            span = slice(start, start + kind.itemsize)
            self._places[field.name] = span, getattr(torch, field.dtype), field.shape

    def action_mask(self, obs: Tensor) -> Tensor | None:
        """The field `action_mask`, if there is one."""
        return self.field(obs, ACTION_MASK) if ACTION_MASK in self._places else None

    def field(self, obs: Tensor, name: str) -> Tensor:
        """One field of (B, 1, bytes) observations, as (B, *shape)."""
        span, dtype, shape = self._places[name]
        return obs[:, 0, span].flatten().view(dtype).view(len(obs), *shape)

    def forward(self, obs: Tensor, game: Tensor) -> dict[str, Tensor]:
        """(B, 1, bytes) to each field as (B, *shape)."""
        return {name: self.field(obs, name) for name in self._places}


def make_encoder(
    layout: ObservationSpec, games: int, config: Network, precision: torch.dtype = torch.float32
) -> Encoder:
    """The encoder for this kind of observation."""
    if layout.fields:
        return FieldsEncoder(layout)
    if layout.is_image:
        return ScreenEncoder(layout, games, config, precision)
    if layout.states:
        return StateEncoder(layout, layout.states)
    return VectorEncoder(layout, games, config)


def _halved(frames: Tensor) -> Tensor:
    """Makes each pixel the rounded mean of four."""
    sums = frames.unflatten(-1, (-1, 2)).unflatten(-3, (-1, 2)).sum((-3, -1), dtype=torch.int16)
    return ((sums + 2) // 4).to(torch.uint8)


def _channels_last(stacks: Tensor) -> Tensor:
    """(B, 4, side, side) to (B, side, side, 4)."""
    if _is_plain(stacks):
        return stacks.permute(0, 2, 3, 1).contiguous()
    # As the four bytes of an int32: this vectorises, and a strided copy does not.
    packed = stacks[:, 0].int()
    for index in (1, 2, 3):
        packed.add_(stacks[:, index], alpha=1 << 8 * index)
    return packed.unsqueeze(-1).view(torch.uint8)


def _is_plain(frames: Tensor) -> bool:
    """Whether to use plain torch operations, and not the ways that are quicker on a CPU."""
    return not frames.is_cpu or torch.compiler.is_compiling()
