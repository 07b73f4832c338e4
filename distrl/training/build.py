"""Makes each role's passive object, in the process where it will live.

Imports are local, so that only the processes that run a network load torch.
"""

import os
from typing import TYPE_CHECKING

from distrl import plugins
from distrl.config.schema import Config, settled
from distrl.replay.shard import ring_segments
from distrl.tasks.task import Task
from distrl.training import resources

if TYPE_CHECKING:
    from distrl.agent.greedy import Greedy
    from distrl.agent.optimisation import Optimisation
    from distrl.roles.actor import Actor
    from distrl.roles.evaluator import Evaluator
    from distrl.roles.inference import InferenceService
    from distrl.roles.learner import Learner

_LEAST_SPLIT_BATCH = 64  # with fewer rows, reading the weights twice costs more than it gains


def actor(config: Config, task: Task, seed: int) -> "Actor":
    """An actor, with its own network unless it uses the inference service."""
    from distrl.roles.actor import Actor

    actors, threads = config.actors, settled(config.actors.threads)
    device = {"cpu": "cpu", "gpu": "cuda"}.get(settled(actors.inference))
    network = _greedy(config, task, device, threads) if device else None
    envs_per_game = settled(actors.envs_per_game)
    return Actor(
        task, envs_per_game, config.lookahead, config.explore.repeat, threads, network, seed
    )


def inference(config: Config, task: Task) -> "InferenceService":
    """The inference service, on the learner's kind of device."""
    from distrl.roles.inference import InferenceService

    network = _greedy(config, task, settled(config.learner.device), 1)
    return InferenceService(task.spec.observation, network)


def evaluator(config: Config, task: Task) -> "Evaluator":
    """The evaluator, at a lower priority than the other roles."""
    from distrl.roles.evaluator import Evaluator

    network = _greedy(config, task, resources.evaluator_device(config), 1)
    if config.run.driver == "ray":
        os.nice(5)  # on a full machine, training comes first
    return Evaluator(task, network)


def learner(config: Config, task: Task, seed: int) -> "Learner":
    """A learner. `run.seed` decides its first weights, and `seed` what it samples."""
    from distrl.roles.learner import BufferPlan, Learner
    from distrl.roles.parallel import ParallelLearner

    replay, learners = config.replay, config.learner.count
    if config.offline:  # the stream has clipped its rewards, and then added any noise
        replay = replay.model_copy(update={"clip_rewards": False})
    plan = BufferPlan(
        slots=-(-ring_segments(replay, len(task.spec.games)) * replay.shards // learners),
        lookahead=config.lookahead,
        in_order=not config.offline and learners == 1 and replay.shards == 1,
        reserved_bytes=resources.gpu_bytes_of_others(config),
    )
    kind = Learner if learners == 1 else ParallelLearner
    return kind(optimisation(config, task), config.learner, replay, plan, seed)


def optimisation(config: Config, task: Task) -> "Optimisation":
    """The networks, the loss and the optimiser, on the learner's device."""
    import torch

    from distrl.agent.hardware import pick_precision
    from distrl.agent.losses import make_loss
    from distrl.agent.networks import make_network
    from distrl.agent.optimisation import Optimisation

    device, cores = torch.device(settled(config.learner.device)), settled(config.learner.threads)
    _own_threads(config, cores if device.type == "cpu" else 1)
    precision = pick_precision(
        config.learner.precision, task.spec.observation, config.network, device
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.run.seed)
        network = make_network(task.spec, config.network, config.head, precision)
        loss = make_loss(config.learner, task.default_loss, network, config.replay.gamma)
    made = Optimisation(network.to(device), loss.to(device), config.learner, config.run.seed)
    # A user's torso or head may mix samples, as BatchNorm does, or draw random numbers.
    is_ours = not any(map(plugins.is_path, (settled(config.network.kind), config.head.kind)))
    is_large = config.learner.batch_size // config.learner.count >= _LEAST_SPLIT_BATCH
    is_per_sample = vars(type(loss)).get("is_per_sample")
    if device.type == "cpu" and cores % 2 == 0 and is_large and is_ours and is_per_sample:
        made.split_over_threads(cores)
    return made


def _greedy(config: Config, task: Task, device: str, threads: int) -> "Greedy":
    from distrl.agent.greedy import Greedy

    _own_threads(config, threads if device == "cpu" else 1)
    return Greedy(task.spec, config.network, config.head, device, config.learner.precision)


def _own_threads(config: Config, threads: int) -> None:
    """Only in a role's own process: the local driver runs in the user's."""
    import cv2
    import torch

    if config.run.driver == "ray":
        torch.set_flush_denormal(True)  # dead units' Adam moments decay into slow denormals
        torch.set_num_threads(threads)
        cv2.setNumThreads(0)
