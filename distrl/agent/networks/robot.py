"""Q-Transformer's network (Chebotar et al. 2023): a token for each dimension of an action."""

import math

import torch
from torch import Tensor, nn

from distrl.agent.encoders import FieldsEncoder
from distrl.agent.game_layers import GameLayers
from distrl.agent.network import QNetwork
from distrl.agent.torsos.transformer import make_transformer
from distrl.config.schema import Network
from distrl.tasks.spec import ObservationSpec

_MOST_SPREADS = 10  # a standardised number is clipped here
_IMAGE_GRID, _FIRST_CHANNELS = 4, 32  # a picture becomes at most 4 x 4 tokens
_EMBEDDING_SCALE = 0.3


class RobotEncoder(FieldsEncoder):
    """Takes frames apart, standardises their states, and keeps the range of the data's returns."""

    centers: Tensor  # (1, numbers)
    spreads: Tensor  # (1, numbers); all zero until measured
    return_range: Tensor  # (1, 2, K): by discount, the returns that values of 0 and 1 stand for

    def __init__(self, layout: ObservationSpec, standardises: bool) -> None:
        super().__init__(layout)
        self._standardises = standardises
        for name in ("centers", "spreads"):
            self.register_buffer(name, torch.zeros(1, *layout.record["state"].shape))
        self.register_buffer("return_range", torch.zeros(1, *layout.record["return_range"].shape))

    def unmeasured_games(self) -> list[int]:
        """The one game, until it has been measured."""
        return [] if self.spreads.any() else [0]

    def measure(self, game: int, obs: Tensor) -> None:
        """Sets the states' means and standard deviations, and a range that holds every return."""
        spread, center = torch.std_mean(self.field(obs, "state"), dim=0)
        is_constant = spread <= 1e-6 * center.abs().clamp_min(1)
        self.centers[game], self.spreads[game] = center, spread.where(~is_constant, 1)
        ranges = self.field(obs, "return_range")  # datasets that are mixed each have their own
        low, high = ranges[:, 0].amin(0), ranges[:, 1].amax(0)
        self.return_range[game] = torch.stack([low, high.where(high > low, low + 1)])

    def forward(self, obs: Tensor, game: Tensor) -> dict[str, Tensor]:
        """(B, 1, bytes) to each field as (B, *shape)."""
        fields = super().forward(obs, game)
        if self._standardises:
            z = (fields["state"] - self.centers) / self.spreads.where(self.spreads > 0, 1)
            fields["state"] = z.clamp(-_MOST_SPREADS, _MOST_SPREADS)
        return fields | {name: fields[name].long() for name in ("action", "chosen")}


class RobotNetwork(QNetwork):
    """A causal transformer, whose token d gives the values of dimension d's bins.

    Every token holds the state, and each one after the first also the bin of the dimension before
    it. The tokens of any picture come first.
    """

    encoder: RobotEncoder

    def build(self, config: Network) -> None:
        """Makes the embeddings, the transformer, and one last layer that all dimensions share."""
        record, self.bins = self.spec.observation.record, self.spec.actions[0]
        self.encoder = RobotEncoder(self.spec.observation, config.standardise)
        self.torso = make_transformer(config, causal=True)
        self.feature_size = width = self.torso.width
        (self.dimensions,) = record["action"].shape
        self.state_embedding = nn.Linear(record["state"].shape[0], width)
        self.positions = _embedding(self.dimensions, width)
        # A bin's own row starts at zero, so that neighbouring bins start alike, along a direction.
        self.bin_directions = _embedding(self.dimensions - 1, width)
        self.bin_embeddings = nn.Parameter(torch.zeros((self.dimensions - 1) * self.bins, width))
        has_picture = "pixels" in (record.names or ())
        self.picture = _PictureTokens(record["pixels"].shape, width) if has_picture else None
        slots = self.bins + 1 if config.dueling else self.bins
        self.games = GameLayers(width, [slots], self.head.initial_outputs())

    def dimension_outputs(
        self, inputs: dict[str, Tensor], game: Tensor, dimensions: int | None = None
    ) -> Tensor:
        """The (B, D, bins, W) outputs, each given the earlier bins in the inputs' `action`.

        Given `dimensions`, only that many of the first are computed.
        """
        count = dimensions or self.dimensions
        bins = inputs["action"][:, : count - 1]
        rows = bins + self.bins * torch.arange(count - 1, device=bins.device)
        places = 2 * bins[..., None] / (self.bins - 1) - 1
        earlier = places * self.bin_directions[: count - 1]
        earlier = earlier + nn.functional.embedding(rows, self.bin_embeddings)
        tokens = self.state_embedding(inputs["state"])[:, None] + self.positions[:count]
        tokens = tokens + nn.functional.pad(earlier, (0, 0, 1, 0))
        if self.picture is not None:
            tokens = torch.cat([self.picture(inputs["pixels"], self.precision), tokens], dim=1)
        features = self.features(tokens, game)[:, -count:].flatten(0, 1)
        return self.outputs(features, game.repeat_interleave(count)).unflatten(0, (-1, count))

    def action_outputs(self, obs: Tensor, game: Tensor) -> tuple[Tensor, None]:
        """The (B, bins, W) outputs of the dimension that each observation is to choose next."""
        inputs = self.encoder(obs, game)
        return self.next_dimension(self.dimension_outputs(inputs, game), inputs), None

    def next_dimension(self, outputs: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        """Of (B, D, bins, W) outputs, the first dimension that is not chosen, or else the last."""
        index = inputs["chosen"].clamp_max(self.dimensions - 1)
        return outputs[torch.arange(len(index), device=index.device), index]


class _PictureTokens(nn.Module):
    """Strided convolutions, from (B, height, width, 3) uint8 to (B, tokens, features)."""

    def __init__(self, shape: tuple[int, ...], features: int) -> None:
        super().__init__()
        halvings = max(1, math.ceil(math.log2(max(shape[:2]) / _IMAGE_GRID)))
        layers: list[nn.Module] = []
        channels = 3
        for index in range(halvings):
            wider = min(_FIRST_CHANNELS * 2**index, features)
            layers += [nn.Conv2d(channels, wider, 3, 2, 1), nn.GroupNorm(1, wider), nn.GELU()]
            channels = wider
        self.layers = nn.Sequential(*layers, nn.Conv2d(channels, features, 1))
        tokens = math.prod(math.ceil(side / 2**halvings) for side in shape[:2])
        self.positions = _embedding(tokens, features)

    def forward(self, pixels: Tensor, precision: torch.dtype) -> Tensor:
        picture = pixels.permute(0, 3, 1, 2) / 128 - 1
        if precision == torch.float32:
            grid = self.layers(picture)
        else:
            with torch.autocast(pixels.device.type, precision, cache_enabled=False):
                grid = self.layers(picture)
        return grid.flatten(2).mT.float() + self.positions


def _embedding(rows: int, width: int) -> nn.Parameter:
    return nn.Parameter(_EMBEDDING_SCALE * torch.randn(rows, width))
