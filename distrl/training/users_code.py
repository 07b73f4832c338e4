"""Carries the user's own loss, torso, head and envs to the processes of the roles."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType
from uuid import UUID, uuid4

import gymnasium
from gymnasium.envs.registration import EnvSpec

from distrl import plugins
from distrl.config.schema import Config
from distrl.tasks.gym.envs import spec_of

_PROCESS = uuid4()


def with_users_code[T](config: Config, factory: Callable[[], T], *more: str) -> Callable[[], T]:
    """The same factory, taking along the user's code, which another process might not find."""
    return partial(_carrying, users_code(config, *more), factory, _PROCESS)


def users_modules(config: Config, *more: str) -> list[ModuleType]:
    """The modules that the user's code lies in or beside, unless they are installed."""
    found = users_code(config, *more).values()
    makers = (each.entry_point if isinstance(each, EnvSpec) else each for each in found)
    return plugins.modules_beside(getattr(maker, "__module__", "") for maker in makers)


def users_code(config: Config, *more: str) -> dict[str, object]:
    """Whatever the roles need that is named by import path, and the Gymnasium envs, by name.

    `more` adds names that no role needs, such as the loggers of a sweep's runs.
    """
    kinds: tuple[str, ...] = config.network.kind or "", config.head.kind, config.learner.loss or ""
    kinds += (*config.env.wrappers, *more)
    found = {kind: plugins.load(kind) for kind in kinds if plugins.is_path(kind)}
    for game in config.env.games:
        if plugins.is_path(game) or game in gymnasium.registry:
            maker = (spec := spec_of(game)).entry_point
            maker = plugins.load(maker) if isinstance(maker, str) else maker
            found[game] = replace(spec, entry_point=maker)
    return found


def _carrying[T](found: dict[str, object], factory: Callable[[], T], origin: UUID) -> T:
    if origin != _PROCESS:  # there, a later run must see the user's edits
        plugins.carried.update(found)
    return factory()
