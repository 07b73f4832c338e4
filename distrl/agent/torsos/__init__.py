"""Torsos: observations to features. Each comes with its number of features."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from distrl import plugins
from distrl.agent.torsos import parts, resnet
from distrl.agent.torsos.layers import Flatten, FlattenWithPeaks, Linear, Motion, Residual
from distrl.agent.torsos.soft_moe import SoftMoE
from distrl.config.schema import Network, settled
from distrl.errors import InputError

Shape = Any  # of one input: (channels, height, width) or (numbers,); or a dict of those by part
Torso = tuple[nn.Module, int]
HALVING = ("resnet_pool", "resnet_mini")  # the torsos that take frames at half size


def make_torso(config: Network, shape: Shape, games: int = 1) -> Torso:
    """The torso that `network.kind` names, for inputs of this shape.

    A factory with a parameter `games` is given their number.
    """
    kind, arguments = settled(config.kind), dict(config.kwargs)
    ours = {name: partial(make, config) for name, make in TORSOS.items()}
    if arguments and kind in ours:
        raise InputError(f"network.kwargs is for your own torso; {kind} takes none")
    if plugins.takes(plugins.find("network.kind", kind, ours), "games"):
        arguments["games"] = games
    made = plugins.call("network.kind", kind, ours, shape, **arguments)
    return made if kind in ours else (made, _features(kind, made, shape))


def takes_game(torso: nn.Module) -> bool:
    """Whether the torso's `forward` asks for each row's game."""
    return plugins.takes(torso.forward, "game")


def _features(kind: str, torso: nn.Module, shape: Shape) -> int:
    inputs = parts.blank_inputs(shape)
    try:
        extra = {"game": torch.zeros(2, dtype=torch.long)} if takes_game(torso) else {}
        with torch.no_grad():
            _, features = torso.eval()(inputs, **extra).shape
        torso.train()
    except Exception as error:  # the user's code may raise anything
        raise InputError(
            f"network.kind={kind} must make a module from (batch, *{shape}) to (batch, features): "
            f"{type(error).__name__}: {error}"
        ) from error
    return features


def _relu() -> nn.Module:
    return nn.ReLU(inplace=True)


def _nature(config: Network, shape: Shape) -> Torso:
    """Mnih et al. 2015."""
    narrow, wide = 32 * config.width, 64 * config.width
    layers = [nn.Conv2d(4, narrow, 8, 4), _relu(), nn.Conv2d(narrow, wide, 4, 2), _relu()]
    layers += [nn.Conv2d(wide, wide, 3), _relu(), Flatten(), Linear(wide * 7 * 7, 512), _relu()]
    return nn.Sequential(*layers), 512


def _impala(config: Network, shape: Shape) -> Torso:
    """Espeholt et al. 2018."""
    layers: list[nn.Module] = []
    inputs, tokens = shape[0], 11 * 11
    for outputs in (16 * config.width, 32 * config.width, 32 * config.width):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(3, 2, 1)]
        layers += [Residual(outputs), Residual(outputs)]
        inputs = outputs
    if config.experts:
        mixture = SoftMoE(tokens, inputs, config.experts)
        return nn.Sequential(*layers, _relu(), mixture), tokens * inputs
    return nn.Sequential(*layers, _relu(), Flatten(), Linear(tokens * inputs, 512), _relu()), 512


def _resnet_tiny(config: Network, shape: Shape) -> Torso:
    """Strides down to 9x9 before its one residual block, which keeps it cheap enough for a CPU."""
    narrow, wide = 16 * config.width, 32 * config.width
    layers = [
        nn.Conv2d(4, narrow, 8, 4),
        _relu(),
        nn.Conv2d(narrow, wide, 4, 2),
        Residual(wide),
        _relu(),
    ]
    layers += [Flatten(), Linear(wide * 9 * 9, 256), nn.LayerNorm(256), _relu()]
    return nn.Sequential(*layers), 256


def _resnet_mini(config: Network, shape: Shape) -> Torso:
    """Deeper than resnet_tiny at less cost, since it starts from 42x42 and ends at 4x4."""
    narrow, middle, wide = (channels * config.width for channels in (16, 32, 64))
    layers = [nn.Conv2d(4, narrow, 4, 2), _relu(), nn.Conv2d(narrow, middle, 4, 2)]
    layers += [Residual(middle), Residual(middle), _relu(), nn.Conv2d(middle, wide, 3, 2), _relu()]
    layers += [Flatten(), Linear(wide * 4 * 4, 256), nn.LayerNorm(256), _relu()]
    return nn.Sequential(*layers), 256


def _resnet_pool(config: Network, shape: Shape) -> Torso:
    """resnet_mini on motion, with max pooling: what is learnt in one place holds in others."""
    narrow, middle, wide = (channels * config.width for channels in (16, 32, 64))
    layers = [Motion(), nn.Conv2d(4, narrow, 4, 2), _relu(), nn.Conv2d(narrow, middle, 4, 2)]
    layers += [Residual(middle), Residual(middle), _relu(), nn.Conv2d(middle, wide, 3, padding=1)]
    layers += [nn.MaxPool2d(3, 2), _relu(), FlattenWithPeaks(), Linear(wide * (4 * 4 + 1), 256)]
    torso = nn.Sequential(*layers, nn.LayerNorm(256), _relu())
    for name, parameter in torso.named_parameters():
        if name.endswith("bias"):  # a centred background then starts out as silence
            nn.init.zeros_(parameter)
    return torso, 256


def _resnet(depth: int, config: Network, shape: Shape) -> Torso:
    return resnet.resnet(depth, config.width), resnet.FEATURES


def _mlp(config: Network, shape: Shape) -> Torso:
    size = 128 * config.width
    layers = [parts.Joined(), Linear(parts.flat_size(shape), size), _relu()]
    return nn.Sequential(*layers, Linear(size, size), nn.LayerNorm(size), _relu()), size


TORSOS: dict[str, Callable[[Network, Shape], Torso]] = {
    "nature": _nature,
    "impala": _impala,
    "resnet_pool": _resnet_pool,
    "resnet_mini": _resnet_mini,
    "resnet_tiny": _resnet_tiny,
    **{f"resnet{depth}": partial(_resnet, depth) for depth in resnet.BLOCKS},
    "mlp": _mlp,
    "conv": parts.conv,
}
