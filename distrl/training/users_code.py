"""Carries the user's own loss, torso, head and envs to the processes of the roles."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import TypeVar
from uuid import UUID, uuid4

import gymnasium
from gymnasium.envs.registration import EnvSpec

from distrl import plugins
from distrl.config.schema import Config
from distrl.tasks.gym.envs import spec_of

T = TypeVar("T")

_PROCESS = uuid4()


def with_users_code(config: Config, factory: Callable[[], T]) -> Callable[[], T]:
    """The same factory, taking along the user's code, which another process might not find."""
    return partial(_carrying, users_code(config), factory, _PROCESS)


def users_modules(config: Config) -> list[ModuleType]:
    """The modules that the user's code lies in or beside, unless they are installed."""
    makers = (c.entry_point if isinstance(c, EnvSpec) else c for c in users_code(config).values())
    return plugins.modules_beside(getattr(maker, "__module__", "") for maker in makers)


def users_code(config: Config) -> dict[str, object]:
    """Whatever the roles need that is named by import path, and the Gymnasium envs, by name."""
    kinds: tuple[str, ...] = config.network.kind or "", config.head.kind, config.learner.loss or ""
    kinds += config.env.wrappers
    found = {kind: plugins.load(kind) for kind in kinds if plugins.is_path(kind)}
    for game in config.env.games:
        if plugins.is_path(game) or game in gymnasium.registry:
            maker = (spec := spec_of(game)).entry_point
            maker = plugins.load(maker) if isinstance(maker, str) else maker
            found[game] = replace(spec, entry_point=maker)
    return found


def _carrying(found: dict[str, object], factory: Callable[[], T], origin: UUID) -> T:
    if origin != _PROCESS:  # there, a later run must see the user's edits
        plugins.carried.update(found)
    return factory()
