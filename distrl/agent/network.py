"""The Q-network: one torso for all games, and a last layer for each."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from distrl.agent.encoders import Inputs, make_encoder
from distrl.agent.game_layers import GameLayers
from distrl.agent.heads import Histogram, make_head
from distrl.agent.torsos import make_torso, takes_game
from distrl.agent.torsos.layers import linear
from distrl.config.schema import Head, Network
from distrl.experience import Arrays
from distrl.tasks.spec import TaskSpec


class QNetwork(nn.Module):
    """An encoder, a torso, each game's last layer, and the head that reads its outputs.

    A task whose outputs have another form has a subclass in `networks/`.
    """

    legal: Tensor  # (G, A)
    reward_scale: Tensor  # (G,) with `head.scale_rewards`; 0 until a game's first reward

    def __init__(self, spec: TaskSpec, config: Network, head: Head, precision: torch.dtype) -> None:
        super().__init__()
        self.spec, self.precision, self._dueling = spec, precision, config.dueling
        self.head = make_head(head)
        self.encoder = make_encoder(spec.observation, len(spec.games), config, precision)
        self.build(config)
        self.torso.requires_grad_(not config.frozen)
        self._torso_takes_game = takes_game(self.torso)
        self._first_game = 0  # what the torso calls game 0, which `only` changes
        legal = torch.arange(max(spec.actions)) < torch.tensor(spec.actions)[:, None]
        self.register_buffer("legal", legal, persistent=False)
        self.scales_rewards = bool(head.scale_rewards)
        self.register_buffer("reward_scale", torch.zeros(len(spec.games)), self.scales_rewards)
        self.to(memory_format=torch.channels_last)

    def build(self, config: Network) -> None:
        """Makes the `torso`, which gives `feature_size` numbers, and the last layers, `games`."""
        self.torso, self.feature_size = make_torso(config, self.encoder.shape, len(self.spec.games))
        slots = [actions + 1 if config.dueling else actions for actions in self.spec.actions]
        self.games = GameLayers(self.feature_size, slots, self.head.initial_outputs())

    def forward(self, inputs: Inputs, game: Tensor) -> Tensor:
        """From encoded observations to (B, A, W) outputs."""
        return self.outputs(self.features(inputs, game), game)

    def features(self, inputs: Inputs, game: Tensor) -> Tensor:
        """From encoded observations to the torso's (B, `feature_size`) features, in float32."""
        extra = {"game": game + self._first_game} if self._torso_takes_game else {}
        if self.precision == torch.float32:
            return self.torso(inputs, **extra)
        with torch.autocast(game.device.type, self.precision, cache_enabled=False):
            # The last layers work in float32: gaps between actions are finer than bfloat16.
            return self.torso(inputs, **extra).float()

    def outputs(self, features: Tensor, game: Tensor) -> Tensor:
        """From the torso's features to (B, A, W) outputs."""
        if not self._dueling:
            return self.games(features, game)
        alone = len(self.games.layers) == 1 and not torch.compiler.is_compiling()
        if alone and len(features) > 2 * features.shape[1]:
            # The sum is linear, and with this many rows it is cheaper to do it on the weights.
            (actions,), width = self.spec.actions, self.head.width
            weight, bias = (
                _dueling(p.view(1, actions + 1, -1), actions).view(actions * width, *p.shape[1:])
                for p in self.games.parameters()
            )
            return linear(features, weight, bias).unflatten(1, (actions, width))
        counts = self.legal.sum(1).index_select(0, game)[:, None, None]
        return _dueling(self.games(features, game), counts)

    def q_values(self, outputs: Tensor, game: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B, A, W) outputs to (B, A) Q-values in the head's `unit`.

        Actions that the game lacks, or that `mask` rules out, get -inf.
        """
        legal = self.legal.index_select(0, game)
        return self.head.value(outputs).where(legal if mask is None else legal & mask, -torch.inf)

    def action_outputs(self, obs: Tensor, game: Tensor) -> tuple[Tensor, Tensor | None]:
        """From (B, H, *frame) observations to (B, A, W) outputs, and any mask of legal actions."""
        return self(self.encoder(obs, game), game), self.encoder.action_mask(obs)

    def predict(self, obs: Tensor, game: Tensor) -> Tensor:
        """From (B, H, *frame) observations, as the envs give them, to (B, A) Q-values."""
        outputs, mask = self.action_outputs(obs, game)
        return self.q_values(outputs, game, mask) * self.unit(game)[:, None]

    def unit(self, game: Tensor) -> Tensor:
        """What a value of 1 from the head is worth in each row's game, in the env's own units."""
        scale = self.reward_scale.index_select(0, game)
        return scale.where(scale > 0, 1)

    @torch.inference_mode()
    def histograms(self, observation: np.ndarray, game: int) -> tuple[np.ndarray, ...]:
        """One observation's (A,) Q-values; then, if it has bins, their values and probabilities."""
        index = torch.tensor([game])
        outputs, mask = self.action_outputs(torch.from_numpy(observation)[None], index)
        own = slice(self.spec.actions[game])
        parts = [self.q_values(outputs, index, mask)[0, own] * self.unit(index)]
        if isinstance(self.head, Histogram):
            parts += [self.head.values * self.unit(index), outputs[0, own].softmax(-1)]
        return tuple(part.numpy() for part in parts)

    def only(self, game: int) -> Self:
        """A copy that plays just this game, as its game 0."""
        one, spec, own = copy.deepcopy(self), self.spec, slice(game, game + 1)
        one.spec = replace(spec, games=spec.games[own], actions=spec.actions[own])
        one._first_game += game
        one.games.layers = one.games.layers[own]
        one.legal = one.legal[own, : spec.actions[game]].clone()
        one.reward_scale = one.reward_scale[own].clone()
        for name, by_game in self.encoder.named_buffers():
            setattr(one.encoder, name, by_game[own].clone())
        return one

    def frozen(self) -> Self:
        """Readies this network for acting or for targets: the torso's weights are cast once."""
        for module in self.requires_grad_(False).eval().torso.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                module.to(self.precision)
        return self

    def arrays(self) -> Arrays:
        """A copy of the weights."""
        return to_arrays(self.state_dict())

    def load_arrays(self, arrays: Arrays, strict: bool = True) -> None:
        """Sets the weights. Unless `strict`, some may be missing."""
        self.load_state_dict(to_tensors(arrays), strict)


def _dueling(outputs: Tensor, actions: Tensor | int) -> Tensor:
    """From (B, 1 + A, W) to (B, A, W): the state's part, plus each action's less their mean."""
    state, advantages = outputs.split([1, outputs.shape[1] - 1], 1)
    return advantages + (state - advantages.sum(1, keepdim=True) / actions)


def to_tensors(arrays: Arrays) -> dict[str, Tensor]:
    """Copies arrays into tensors on the CPU."""
    return {name: torch.tensor(array) for name, array in arrays.items()}


def to_arrays(tensors: dict[str, Tensor]) -> Arrays:
    """Contiguous copies, in types that NumPy has."""
    return {
        name: tensor.detach()
        .to(
            "cpu",
            torch.float32 if tensor.is_floating_point() else tensor.dtype,
            copy=True,
            memory_format=torch.contiguous_format,
        )
        .numpy()
        for name, tensor in tensors.items()
    }
