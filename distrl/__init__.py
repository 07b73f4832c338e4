"""Distributed multi-game Q-learning with HL-Gauss heads, on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from distrl.errors import InputError, RunError

if TYPE_CHECKING:
    from distrl.agent.heads import Backup, HLGauss, ValueHead
    from distrl.policy import Policy, load
    from distrl.training.launch import train

__all__ = ["Backup", "HLGauss", "InputError", "Policy", "RunError", "ValueHead", "load", "train"]

# Imported on first use: torch and Ray take seconds to load.
_HOMES = dict.fromkeys(("Backup", "HLGauss", "ValueHead"), "agent.heads")
_HOMES |= {"Policy": "policy", "load": "policy", "train": "training.launch"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'distrl' has no attribute {name!r}")
    return getattr(import_module(f"distrl.{_HOMES[name]}"), name)
