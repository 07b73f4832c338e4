"""Distributed multi-game Q-learning with HL-Gauss heads, on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from distrl.errors import InputError, RunError

if TYPE_CHECKING:
    from distrl.agent.heads import Backup as Backup
    from distrl.agent.heads import HLGauss as HLGauss
    from distrl.agent.heads import ValueHead as ValueHead
    from distrl.agent.losses.loss import Loss as Loss
    from distrl.agent.losses.loss import LossOutput as LossOutput
    from distrl.agent.losses.q_learning import QLearning as QLearning
    from distrl.agent.torsos.layers import GameEmbedding as GameEmbedding
    from distrl.policy import Policy as Policy
    from distrl.policy import load as load
    from distrl.training.launch import train as train

# Imported on first use: torch and Ray take seconds to load.
_HOMES = {
    "Backup": "agent.heads",
    "GameEmbedding": "agent.torsos.layers",
    "HLGauss": "agent.heads",
    "Loss": "agent.losses.loss",
    "LossOutput": "agent.losses.loss",
    "Policy": "policy",
    "QLearning": "agent.losses.q_learning",
    "ValueHead": "agent.heads",
    "load": "policy",
    "train": "training.launch",
}

__all__ = ["InputError", "RunError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'distrl' has no attribute {name!r}")
    return getattr(import_module(f"distrl.{_HOMES[name]}"), name)
