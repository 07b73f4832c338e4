"""What each kind of role reserves on a cluster, and how roles share a GPU."""

import math

from distrl.config.schema import Config, settled
from distrl.experience import SEGMENT_STEPS
from distrl.runtime.machine import Machine
from distrl.runtime.pool import Resources, RoleSpec
from distrl.tasks.task import Task

# Shares of one GPU. They add up to 1, however many actors there are.
_LEARNER_GPU, _INFERENCE_GPU, _EVALUATOR_GPU = 0.6, 0.39, 0.01
_MOST_ACTOR_GPU = 0.01
_CUDA_PROCESS_BYTES = 7e8  # a CUDA context, with an acting network
_INDEX_BYTES = 35  # of a transition in a shard, beside its frames


def learner(config: Config, machine: Machine) -> RoleSpec:
    """The learners, which restart together."""
    cpus, gpus, count = settled(config.learner.threads), 0.0, config.learner.count
    if machine.in_cluster:  # a cluster of one small node still needs room for an actor
        cpus = min(cpus, machine.cores - 1)
    if config.learner.device == "cuda":
        gpus = 1 if config.actors.inference == "cpu" else _LEARNER_GPU
    return RoleSpec("learner", count, Resources(cpus, gpus), together=count > 1)


def replay(config: Config, task: Task) -> RoleSpec:
    """The replay's shards."""
    shards = config.replay.shards
    return RoleSpec("replay", shards, Resources(memory=replay_bytes(config, task) // shards))


def inference(config: Config) -> RoleSpec:
    """The inference service."""
    gpus = _INFERENCE_GPU if config.learner.device == "cuda" else 0
    return RoleSpec("inference", 1, Resources(gpus=gpus), callers=32)


def actor(config: Config) -> RoleSpec:
    """The actors, of which any number will do."""
    count, gpus = config.actors.count, 0.0
    if config.actors.inference == "gpu":  # Ray counts in ten-thousandths
        gpus = min(_MOST_ACTOR_GPU, math.floor(1e4 * _INFERENCE_GPU / (count or 1)) / 1e4)
    return RoleSpec("actor", count, Resources(settled(config.actors.threads), gpus), central=False)


def evaluator(config: Config) -> RoleSpec:
    """The evaluator, which the run can do without."""
    gpus = _EVALUATOR_GPU if evaluator_device(config) == "cuda" else 0
    return RoleSpec("evaluator", 1, Resources(gpus=gpus), central=False, optional=True)


def evaluator_device(config: Config) -> str:
    """The evaluator's network runs where the actors' does."""
    return "cpu" if config.actors.inference == "cpu" else settled(config.learner.device)


def gpu_bytes_of_others(config: Config) -> float:
    """The memory that a learner on a GPU leaves for the other roles, and for its own graph."""
    if config.learner.device != "cuda":
        return 0
    actors = {"cpu": 0, "service": 1, "gpu": config.actors.count or 8}
    return _CUDA_PROCESS_BYTES * (actors[settled(config.actors.inference)] + 2)


def replay_bytes(config: Config, task: Task) -> int:
    """An estimate of what the full replay takes, compressed."""
    frames = SEGMENT_STEPS + task.spec.observation.history + config.replay.n_step - 1
    each = _INDEX_BYTES + task.compressed_frame_bytes() * frames / SEGMENT_STEPS
    return int(config.replay.capacity * each)
