"""The Q-network: one torso for all games, and a last layer for each."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from distrl.agent.frames import halved, interleaved
from distrl.agent.game_layers import GameLayers
from distrl.agent.heads import Histogram, make_head
from distrl.agent.torsos import HALVING, TORSOS, make_torso
from distrl.config.schema import Head, Network
from distrl.errors import InputError
from distrl.experience import Arrays, TaskSpec


class QNetwork(nn.Module):
    legal: Tensor  # (G, A)
    mean_frames: Tensor  # (G, *frame) uint8; all zero until measured

    def __init__(
        self, tasks: TaskSpec, config: Network, head: Head, precision: torch.dtype
    ) -> None:
        super().__init__()
        self.tasks = tasks
        self.centered = config.center and tasks.kind == "atari"
        self._dueling, self._halving = config.dueling, config.kind in HALVING
        self._precision = precision
        self.head = make_head(head)
        self.torso, features = make_torso(config, tasks)
        self.torso.requires_grad_(not config.frozen)
        slots = [actions + config.dueling for actions in tasks.actions]
        self.games = GameLayers(features, slots, self.head.initial_outputs())
        legal = torch.arange(max(tasks.actions)) < torch.tensor(tasks.actions)[:, None]
        self.register_buffer("legal", legal, persistent=False)
        if self.centered:
            self.register_buffer("mean_frames", torch.from_numpy(tasks.frames(len(tasks.games))))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def shrunk(self, frames: Tensor) -> Tensor:
        """Frames at the size that the torso takes, which they may have already."""
        return halved(frames) if self._halving and frames.shape[-1] == 84 else frames

    def prepare(self, observations: Tensor, game: Tensor) -> Tensor:
        """(B, H, *frame) as the envs give them, to the torso's input."""
        if self.tasks.kind == "discrete":
            return F.one_hot(observations[:, 0], self.tasks.size).float()
        if self.tasks.kind == "vector":
            return observations[:, 0]
        x, scale = interleaved(self.shrunk(observations)), 1 / 255
        if self.centered:  # in int16, which is exact and the quickest on a CPU
            means = self.shrunk(self.mean_frames[:, None])
            means = interleaved(means.expand(-1, 4, -1, -1)).short()
            own = means.index_select(0, game) if len(means) > 1 else means
            x, scale = x.short().sub_(own), 1 / 32
        return x.to(self._precision).mul_(scale).permute(0, 3, 1, 2)

    def forward(self, inputs: Tensor, game: Tensor) -> Tensor:
        """`prepare`'s result to (B, A, W) outputs."""
        reduced = self._precision != torch.float32
        with torch.autocast(inputs.device.type, torch.bfloat16, reduced, cache_enabled=False):
            features = self.torso(inputs)
        # In float32: gaps between actions are finer than bfloat16.
        outputs = self.games(features.float(), game)
        if not self._dueling:
            return outputs
        state, actions = outputs[:, :1], outputs[:, 1:]
        count = self.legal[game].sum(1)[:, None, None]
        return actions + (state - actions.sum(1, keepdim=True) / count)

    def q_values(self, outputs: Tensor, game: Tensor) -> Tensor:
        """(B, A, W) to (B, A), with -inf for actions that a game lacks."""
        return self.head.value(outputs).where(self.legal[game], -torch.inf)

    @torch.inference_mode()
    def histograms(self, observation: np.ndarray, game: int) -> tuple[np.ndarray, ...]:
        """For one observation: (A,) Q-values, then any bins' (W,) values and (A, W) chances."""
        index = torch.tensor([game])
        inputs = self.prepare(torch.from_numpy(observation)[None], index)
        outputs = self(inputs, index)[0, : self.tasks.actions[game]]
        bins = (self.head.values, outputs.softmax(-1)) if isinstance(self.head, Histogram) else ()
        return tuple(part.numpy() for part in (self.head.value(outputs), *bins))

    def only(self, game: int) -> Self:
        """A copy that plays just this game, as its game 0."""
        one, tasks, own = copy.deepcopy(self), self.tasks, slice(game, game + 1)
        one.tasks = replace(tasks, games=tasks.games[own], actions=tasks.actions[own])
        one.games.layers = one.games.layers[own]
        one.legal = one.legal[own, : tasks.actions[game]].clone()
        if self.centered:
            one.mean_frames = one.mean_frames[own].clone()
        return one

    def frozen(self) -> Self:
        """For acting and targets: the torso's weights are cast once, not at every pass."""
        for module in self.requires_grad_(False).eval().torso.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                module.to(self._precision)
        return self

    def arrays(self) -> Arrays:
        return to_arrays(self.state_dict())

    def load_arrays(self, arrays: Arrays, strict: bool = True) -> None:
        self.load_state_dict({name: torch.tensor(a) for name, a in arrays.items()}, strict)


def check_buildable(tasks: TaskSpec, config: Network, head: Head) -> None:
    """Raises `InputError` now, where a role would fail later."""
    if tasks.kind != "atari" and config.kind in TORSOS.keys() - {"mlp"}:
        raise InputError(
            f"network.kind={config.kind} needs Atari frames; for {tasks.games[0]}, set it to mlp"
        )
    make_head(head)
    if config.kind not in TORSOS:
        with torch.random.fork_rng(devices=[]):
            make_torso(config, tasks)


def check_size(tasks: TaskSpec, config: Network, head: Head, weights: Arrays) -> None:
    """A small file must not make us build a huge network, by claiming to be one."""
    if config.kind in TORSOS:
        with torch.device("meta"):
            torso, features = make_torso(config, tasks)
        needed = sum(p.numel() for p in torso.parameters())
        needed += features * sum(tasks.actions) * make_head(head).width
        if needed > sum(array.size for array in weights.values()):
            raise InputError("the checkpoint has fewer weights than its settings need")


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
