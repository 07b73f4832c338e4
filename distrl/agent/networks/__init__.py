"""Makes the network that a task's observations and actions call for."""

import pkgutil

import torch

from distrl import plugins
from distrl.agent.network import QNetwork
from distrl.agent.torsos import TORSOS
from distrl.config.schema import Head, Network, settled
from distrl.errors import InputError
from distrl.experience import Arrays
from distrl.tasks.spec import TaskSpec

# By the kind of task. They are imported when needed, since each needs its task's extra.
_NETWORKS = {
    "wordle": "distrl.agent.networks.wordle:WordleNetwork",
    "chess": "distrl.agent.networks.chess:ChessNetwork",
    "robot": "distrl.agent.networks.robot:RobotNetwork",
}
_SMALL_TORSOS = ("mlp", "conv", "nature", "resnet_pool", "resnet_mini", "resnet_tiny")
_SMALL_WIDTH, _SMALL_LAYER = 3, 50_000


def make_network(
    spec: TaskSpec, config: Network, head: Head, precision: torch.dtype = torch.float32
) -> QNetwork:
    """A new network, with random weights."""
    kind = pkgutil.resolve_name(_NETWORKS[spec.kind]) if spec.kind in _NETWORKS else QNetwork
    return kind(spec, config, head, precision)


def sketch_network(spec: TaskSpec, config: Network, head: Head) -> QNetwork:
    """A network for checking settings, which raises `InputError` if they cannot be built.

    A large one's weights take no memory, unless it is the user's, which may compute as it is made.
    """
    if not spec.observation.is_image and config.kind in TORSOS.keys() - {"mlp", "conv"}:
        raise InputError(
            f"network.kind={config.kind} needs Atari frames; for {spec.games[0]}, leave it at "
            "auto, and set network.width for a larger torso"
        )
    # The meta device takes over a second to load, and a small network far less to make.
    is_real = plugins.is_path(settled(config.kind)) or _is_small(spec, config, head)
    with torch.random.fork_rng(devices=[]), torch.device("cpu" if is_real else "meta"):
        return make_network(spec, config, head)


def _is_small(spec: TaskSpec, config: Network, head: Head) -> bool:
    inputs, outputs = spec.observation.frame_bytes, sum(spec.actions) * head.bins
    has_small_torso = config.kind in _SMALL_TORSOS and config.width <= _SMALL_WIDTH
    return has_small_torso and max(inputs, outputs) <= _SMALL_LAYER


def check_size(spec: TaskSpec, config: Network, head: Head, weights: Arrays) -> None:
    """Refuses a small checkpoint whose settings would have us build a huge network."""
    if not plugins.is_path(settled(config.kind)):
        needed = sum(p.numel() for p in sketch_network(spec, config, head).parameters())
        if needed > sum(array.size for array in weights.values()):
            raise InputError("the checkpoint has fewer weights than its settings need")
