"""Resolves `auto` settings for the games and the machine, and refuses what cannot work."""

import math

from distrl.config.schema import Config, settled
from distrl.errors import InputError
from distrl.experience import SEGMENT_STEPS
from distrl.plugins import is_path
from distrl.replay.limiter import least_window
from distrl.runtime.machine import Machine
from distrl.tasks.spaces import MAX_INPUTS
from distrl.tasks.task import Task
from distrl.training.dealing import Groups, groups_at_once
from distrl.training.resources import replay_bytes

_SQUASH = 0.5
_LARGEST_SCALED_REWARD = 100  # in typical rewards; a larger one widens the unit
_ODD_BOUND = 123.25  # which no head has by chance
# For 16 observations on one core: about a third of what their emulators take.
_CHEAP_INFERENCE_SECONDS = 1.5e-3
_MOST_GPU_ACTORS = 8  # each has a CUDA context, and they take turns on the GPU
_WIDE_VECTOR, _CLUSTER_ACTORS = 8, 16
_LARGE_BATCH = 1024  # from here, even a small network's update is worth several cores
_BUFFER_MEMORY_SHARE = 0.5


def resolve_for_task(config: Config, task: Task) -> Config:
    """Resolves the settings that follow from the games and the head."""
    mse = config.head.kind == "mse"
    config = config.with_values(env={"games": task.spec.games})
    config = config.with_defaults(**task.default_settings()).with_defaults(
        learner={"lr": 6.25e-5 if mse else 2.5e-4, "adam_eps": 1.5e-4 if mse else 3.125e-4}
    )
    # Prioritisation draws a rare large reward far too often, and only an exponent of 1 undoes that.
    exponent = 0.4 if config.replay.clip_rewards else 1
    config = _with_value_range(config.with_defaults(replay={"importance_exponent": exponent}))
    _check_combination(config, task)
    return config


def _with_value_range(config: Config) -> Config:
    """An automatic range has room for the largest reward at every step, in squashed bins."""
    head, replay = config.head, config.replay
    is_automatic = head.v_min is None and head.v_max is None
    scales = head.scale_rewards
    if scales is None:
        scales = is_automatic and not replay.clip_rewards and not _has_own_range(config)
    reward = _LARGEST_SCALED_REWARD if scales else 1 + config.data.reward_noise
    bound = round(1.2 * reward / max(1 - replay.gamma, 1e-3), 6)  # with room for smoothing
    squash = _SQUASH if is_automatic else 0
    return config.with_defaults(
        head={"v_min": -bound, "v_max": bound, "squash": squash, "scale_rewards": scales}
    )


def _has_own_range(config: Config) -> bool:
    """Whether the user's head ignores the range in the settings for one in the env's units."""
    if not is_path(config.head.kind):
        return False
    from distrl.agent.heads import make_head

    trial = config.with_values(head={"v_min": -_ODD_BOUND, "v_max": _ODD_BOUND, "squash": 0})
    return make_head(trial.head).v_max not in (_ODD_BOUND, math.inf)


def _check_combination(config: Config, task: Task) -> None:
    network, spec = config.network, task.spec
    learner, head, games = config.learner, config.head, ", ".join(spec.games)
    if config.run.agent == "tabular" and (not spec.observation.states or len(spec.games) > 1):
        raise InputError(
            f"a Q-table needs one env with discrete states, at most {MAX_INPUTS:,} of them, "
            f"not {games}; set run.agent=deep"
        )
    if network.experts and network.kind != "impala":
        raise InputError(f"network.experts needs network.kind=impala, not {network.kind}")
    if network.frozen and config.run.init_from is None:
        raise InputError("network.frozen needs run.init_from, the run whose torso it keeps")
    if config.data.size and not task.makes_data:
        raise InputError(f"data.size is for tasks that make their own data, and not for {games}")
    if config.offline and config.data.record:
        raise InputError("data.record has nothing to record: with data.paths, no actor plays")
    if not config.offline and (config.data.fraction < 1 or config.data.reward_noise):
        raise InputError("data.fraction and data.reward_noise need data.paths")
    if settled(head.v_min) >= settled(head.v_max):
        raise InputError(f"head.v_min={head.v_min} must be below head.v_max={head.v_max}")
    if learner.batch_size % learner.count:
        raise InputError(
            f"learner.count={learner.count} must divide learner.batch_size={learner.batch_size}; "
            f"the nearest batch is {_round_up(learner.batch_size, learner.count)}"
        )
    if learner.count > 1 and config.run.driver == "local":
        raise InputError("several learners need run.driver=ray")
    if config.run.agent == "deep":
        _check_buildable(config, task)
    elif learner.loss:
        raise InputError("learner.loss needs run.agent=deep; a Q-table has no loss")


def _check_buildable(config: Config, task: Task) -> None:
    """Raises now for a network or a loss that a role would later fail to build."""
    import torch  # a table needs none

    from distrl.agent.losses import make_loss
    from distrl.agent.networks import make_network, sketch_network

    with torch.random.fork_rng(devices=[]):
        network = sketch_network(task.spec, config.network, config.head)
        if is_path(config.learner.loss or ""):  # the user's `setup` may compute with the network
            network = make_network(task.spec, config.network, config.head)
        make_loss(config.learner, task.default_loss, network)


def resolve_for_machine(config: Config, task: Task, machine: Machine) -> Config:
    """Resolves where the roles run, and with how many cores and envs."""
    if config.run.agent == "tabular":
        return config
    config = _with_learner(config, task, machine)
    config = _with_actors(_with_inference(config, task, machine), task, machine)
    _check_replay(config, task, machine)
    _check_gpus(config, machine)
    return config


def _with_learner(config: Config, task: Task, machine: Machine) -> Config:
    config = config.with_defaults(learner={"device": "cuda" if machine.gpus else "cpu"})
    learner = config.learner
    if learner.device == "cuda":  # one core launches updates, and one decodes
        defaults = {"games_per_batch": len(task.spec.games), "threads": min(2, machine.cores)}
        return config.with_defaults(learner=defaults)
    cores = max(1, (machine.cores - machine.cores // 4) // learner.count)  # the rest are actors'
    if task.is_cheap_to_step:  # more threads would mostly add overhead
        cores = min(cores, 2 if learner.batch_size // learner.count >= _LARGE_BATCH else 1)
    spare = max(machine.memory - replay_bytes(config, task), machine.memory / 4)
    buffer_gb = round(_BUFFER_MEMORY_SHARE * spare / learner.count / 1e9, 2)
    return config.with_defaults(
        learner={"games_per_batch": 5, "threads": cores, "buffer_gb": buffer_gb}
    )


def _with_inference(config: Config, task: Task, machine: Machine) -> Config:
    if config.actors.inference is not None or config.learner.device == "cpu":
        return config.with_defaults(actors={"inference": "cpu"})
    from distrl.agent import greedy

    seconds = greedy.cpu_seconds(task.spec, config.network, config.head, config.learner.precision)
    if seconds < _CHEAP_INFERENCE_SECONDS:
        return config.with_values(actors={"inference": "cpu"})
    are_few = task.can_step_in_threads or task.is_cheap_to_step or machine.cores <= _MOST_GPU_ACTORS
    direct = are_few and not machine.in_cluster
    return config.with_values(actors={"inference": "gpu" if direct else "service"})


def _with_actors(config: Config, task: Task, machine: Machine) -> Config:
    inference, games = config.actors.inference, len(task.spec.games)
    cores = machine.cores - 1 if config.learner.device == "cuda" else machine.cores // 4
    threads = 1
    if inference == "gpu" and task.can_step_in_threads:
        threads = max(min(4, machine.cores), math.ceil(cores / _MOST_GPU_ACTORS))
    config = config.with_defaults(actors={"threads": threads})
    threads = settled(config.actors.threads)
    count: int | None = max(1, math.ceil(cores / threads))
    if task.is_cheap_to_step:
        count = 1
    elif machine.in_cluster:
        count = None
    # Enough to spread what a forward pass costs whatever its size: a launch, or a Ray call.
    envs = threads * (16 if task.is_cheap_to_step else 32)
    if inference == "service":
        envs = threads * 64
    actors = config.with_defaults(actors={"count": count, "envs": envs}).actors

    vector = math.ceil(settled(actors.envs) / groups_at_once(actors))
    all_envs = settled(actors.envs) * (actors.count or _CLUSTER_ACTORS)
    # Wide, but not so wide that the run has more envs than its actors step: each takes a while to
    # make, and spreads its game's steps over more unfinished episodes.
    wide = min(vector, max(_WIDE_VECTOR, 2 * threads), math.ceil(all_envs / games))
    defaults = {"envs_per_game": max(wide, math.ceil(vector / games))}
    return config.model_copy(update={"actors": actors}).with_defaults(actors=defaults)


def _check_replay(config: Config, task: Task, machine: Machine) -> None:
    replay = config.replay
    needed, room = replay_bytes(config, task), 0.8 * machine.memory
    if needed > room and not machine.in_cluster:
        raise InputError(
            f"replay.capacity={replay.capacity} needs about {needed / 1e9:,.1f} GB of memory, and "
            f"this machine has {machine.memory / 1e9:.1f} GB; "
            f"the most that fits is {int(replay.capacity * room / needed) // 1000 * 1000}"
        )
    if replay.capacity < (least := len(task.spec.games) * replay.shards * SEGMENT_STEPS):
        raise InputError(
            f"replay.capacity={replay.capacity} cannot hold a segment of each game; "
            f"the least is {least}"
        )
    if replay.warmup > replay.capacity and not config.offline:
        raise InputError(
            f"replay.warmup={replay.warmup} is more than replay.capacity={replay.capacity} holds; "
            f"set replay.warmup to at most {replay.capacity}, or raise the capacity"
        )
    rollout_steps = Groups.of(config.actors, len(task.spec.games)).least_rollout_steps
    window = math.ceil(
        least_window(replay.samples_per_step, rollout_steps, config.learner.batch_size)
    )
    if replay.window is not None and replay.window < window:
        raise InputError(
            f"replay.window={replay.window} would deadlock: actors and learner could both be "
            f"refused. The least is {window}, a rollout of {rollout_steps} steps plus a batch."
        )


def _check_gpus(config: Config, machine: Machine) -> None:
    if machine.in_cluster:  # one may yet join; placement says so if none does
        return
    cause = f" that it can use ({machine.gpu_problem})" if machine.gpu_problem else ""
    if config.learner.device == "cuda" and machine.gpus < config.learner.count:
        raise InputError(
            f"learner.device=cuda needs a GPU for each of {config.learner.count} learner(s), and "
            f"torch finds {machine.gpus}{cause}; set learner.device=cpu"
        )
    if config.actors.inference == "gpu" and not machine.gpus:
        raise InputError(
            f"actors.inference=gpu, but torch finds no GPU{cause}; set actors.inference=cpu"
        )


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
