"""Makes each role's passive object, in the process where it will live.

Imports are local, so that only the processes that run a network load torch.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING
from uuid import UUID, uuid4

import gymnasium
from gymnasium.envs.registration import EnvSpec

from distrl import plugins
from distrl.config.schema import Config, settled
from distrl.experience import TaskSpec
from distrl.tasks.gym.envs import spec_of
from distrl.training.resolving import teams

if TYPE_CHECKING:
    from distrl.agent.greedy import Greedy

_PROCESS = uuid4()


def with_users_code(config: Config, factory: Callable[[], object]) -> Callable[[], object]:
    """Takes along the user's torso, head and envs, which another process might not find."""
    return partial(_carrying, _users_code(config), factory, _PROCESS)


def users_modules(config: Config) -> list[ModuleType]:
    makers = (c.entry_point if isinstance(c, EnvSpec) else c for c in _users_code(config).values())
    return plugins.modules_beside(getattr(maker, "__module__", "") for maker in makers)


def _users_code(config: Config) -> dict[str, object]:
    kinds = config.network.kind or "", config.head.kind
    found = {kind: plugins.load(kind) for kind in kinds if plugins.is_path(kind)}
    for game in config.env.games:
        if plugins.is_path(game) or game in gymnasium.registry:
            maker = (spec := spec_of(game)).entry_point
            maker = plugins.load(maker) if isinstance(maker, str) else maker
            found[game] = replace(spec, entry_point=maker)
    return found


def _carrying(found: dict[str, object], factory: Callable[[], object], origin: UUID) -> object:
    if origin != _PROCESS:  # there, a later run must see the user's edits
        plugins.carried.update(found)
    return factory()


def actor(config: Config, tasks: TaskSpec, seed: int) -> object:
    from distrl.roles.actor import Actor

    actors, threads = config.actors, settled(config.actors.threads)
    device = {"cpu": "cpu", "gpu": "cuda"}.get(settled(actors.inference))
    network = _greedy(config, tasks, device, threads) if device else None
    each = settled(actors.envs) // len(tasks.games)
    return Actor(
        tasks,
        config.env,
        config.lookahead,
        config.explore.repeat,
        each,
        teams(config),
        threads,
        network,
        seed,
    )


def inference(config: Config, tasks: TaskSpec) -> object:
    from distrl.roles.inference import InferenceService

    return InferenceService(tasks, _greedy(config, tasks, settled(config.learner.device), 1))


def evaluator(config: Config, tasks: TaskSpec) -> object:
    from distrl.roles.evaluator import Evaluator

    device = "cpu" if config.actors.inference == "cpu" else settled(config.learner.device)
    network = _greedy(config, tasks, device, 1)
    if config.run.driver == "ray":
        os.nice(5)  # on a full machine, training comes first
    return Evaluator(tasks, config.env, network)


def learner(config: Config, tasks: TaskSpec) -> object:
    from distrl.roles.learner import Learner
    from distrl.roles.parallel import ParallelLearner

    _own_threads(config, 1)  # on a CPU, the learner then takes its own
    kind = Learner if config.learner.count == 1 else ParallelLearner
    return kind(
        tasks, config.learner, config.network, config.head, config.replay.n_step, config.run.seed
    )


def _greedy(config: Config, tasks: TaskSpec, device: str, threads: int) -> "Greedy":
    from distrl.agent.greedy import Greedy

    _own_threads(config, threads if device == "cpu" else 1)
    return Greedy(tasks, config.network, config.head, device, config.learner.precision)


def _own_threads(config: Config, threads: int) -> None:
    """Only in a role's own process: the local driver runs in the user's."""
    import cv2
    import torch

    if config.run.driver == "ray":
        torch.set_flush_denormal(True)  # dead units' Adam moments decay into slow denormals
        torch.set_num_threads(threads)
        cv2.setNumThreads(0)
