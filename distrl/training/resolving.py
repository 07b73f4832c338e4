"""Resolves `auto` settings for the games and the machine, and refuses what cannot work."""

import math

from distrl.config.schema import Config, settled
from distrl.errors import InputError
from distrl.experience import SEGMENT_STEPS, TaskSpec
from distrl.replay.limiter import least_window
from distrl.runtime.machine import Machine
from distrl.tasks.atari.catalog import variant

_ATARI_BYTES = 450  # a transition: the average of many games, with some room
_SQUASH = 0.5
_TINY = ("mlp", "resnet_pool", "resnet_mini", "resnet_tiny")  # cheaper than the emulator
_RAW_REWARD = 100  # a mean per step that no agent is likely to pass


def resolve_for_task(config: Config, tasks: TaskSpec) -> Config:
    atari, mse = tasks.kind == "atari", config.head.kind == "mse"
    config = config.with_values(env={"games": tasks.games}).with_defaults(
        replay={"clip_rewards": atari},
        learner={"lr": 6.25e-5 if mse else 2.5e-4, "adam_eps": 1.5e-4 if mse else 3.125e-4},
        network={"kind": "resnet_pool" if atari else "mlp"},
    )
    config = config.with_defaults(head=_value_range(config, atari))
    _check_combination(config, tasks)
    return config


def _value_range(config: Config, atari: bool) -> dict[str, float]:
    """Room for the largest reward at every step, and for the Gaussian's tail."""
    head, replay = config.head, config.replay
    reward = (_RAW_REWARD if atari and not replay.clip_rewards else 1) + config.data.reward_noise
    bound = round(1.2 * reward / max(1 - replay.gamma, 1e-3), 6)
    squashed = atari and head.v_min is None and head.v_max is None
    return {"v_min": -bound, "v_max": bound, "squash": _SQUASH * squashed}


def _check_combination(config: Config, tasks: TaskSpec) -> None:
    network = config.network
    learner, head, games = config.learner, config.head, ", ".join(tasks.games)
    if config.run.agent == "tabular" and (tasks.kind != "discrete" or len(tasks.games) > 1):
        raise InputError(
            f"a Q-table needs one env with discrete states, not {games}; set run.agent=deep"
        )
    if network.experts and network.kind != "impala":
        raise InputError(f"network.experts needs network.kind=impala, not {network.kind}")
    if network.frozen and config.run.init_from is None:
        raise InputError("network.frozen needs run.init_from, the run whose torso it keeps")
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
        from distrl.agent.network import check_buildable  # a table needs no torch

        check_buildable(tasks, network, head)


def resolve_for_machine(config: Config, tasks: TaskSpec, machine: Machine) -> Config:
    if config.run.agent == "tabular":
        return config
    games, cores, learners = len(tasks.games), machine.cores, config.learner.count
    cuda = (config.learner.device or ("cuda" if machine.gpus else "cpu")) == "cuda"
    inference, tiny = "cpu", config.network.kind in _TINY
    if cuda and not tiny:
        inference = "service" if machine.in_cluster else "gpu"
    config = config.with_defaults(
        learner={"device": "cuda" if cuda else "cpu", "games_per_batch": games if cuda else 5},
        actors={"inference": inference},
    )
    # Few and wide on a GPU, where processes take turns.
    threaded = not any(map(variant, tasks.games))  # ALE's vector env plays no variants
    wide = config.actors.inference == "gpu" and threaded
    config = config.with_defaults(actors={"threads": min(4, cores) if wide else 1})
    threads = settled(config.actors.threads)
    if cuda:  # decoding threads sleep when actors are what the run waits for
        learner_cores, actor_cores = min(max(1, cores // 2), 8), cores - 2
    else:  # the update is most of the work
        actor_cores = cores // 4
        learner_cores = max(1, (cores - actor_cores) // learners)
    small = tasks.kind != "atari"  # more processes or threads would only add overhead
    # Enough to spread what a forward pass costs whatever its size: reading weights, or a Ray call.
    envs = threads * (64 if config.actors.inference == "service" else 16 if tiny else 32)
    count = 1 if small else max(1, math.ceil(actor_cores / threads))
    config = config.with_defaults(
        learner={"threads": 1 if small else learner_cores},
        actors={"count": None if machine.in_cluster and not small else count, "envs": envs},
    )
    envs = _round_up(settled(config.actors.envs), games * teams(config))
    config = config.with_values(actors={"envs": envs})
    _check_replay(config, tasks, machine)
    _check_gpus(config, machine)
    return config


def teams(config: Config) -> int:
    """Halves of an actor's envs take turns when the network runs elsewhere."""
    return 1 if config.actors.inference == "cpu" else 2


def replay_bytes(config: Config, tasks: TaskSpec) -> int:
    """An estimate, for a full replay."""
    frames = (SEGMENT_STEPS + tasks.history + config.replay.n_step - 1) / SEGMENT_STEPS
    each = (
        _ATARI_BYTES * frames / 1.75
        if tasks.kind == "atari"
        else 35 + tasks.frames().nbytes * frames
    )
    return int(config.replay.capacity * each)


def _check_replay(config: Config, tasks: TaskSpec, machine: Machine) -> None:
    replay = config.replay
    needed, room = replay_bytes(config, tasks), 0.8 * machine.memory
    if needed > room and not machine.in_cluster:
        raise InputError(
            f"replay.capacity={replay.capacity} needs about {needed / 1e9:,.1f} GB of memory, and "
            f"this machine has {machine.memory / 1e9:.1f} GB; "
            f"the most that fits is {int(replay.capacity * room / needed) // 1000 * 1000}"
        )
    if replay.capacity < (least := len(tasks.games) * replay.shards * SEGMENT_STEPS):
        raise InputError(
            f"replay.capacity={replay.capacity} cannot hold a segment of each game; "
            f"the least is {least}"
        )
    if replay.warmup > replay.capacity and not config.offline:
        raise InputError(
            f"replay.warmup={replay.warmup} is more than replay.capacity={replay.capacity} holds; "
            f"set replay.warmup to at most {replay.capacity}, or raise the capacity"
        )
    round_steps = settled(config.actors.envs) * SEGMENT_STEPS
    window = math.ceil(
        least_window(replay.samples_per_step, round_steps, config.learner.batch_size)
    )
    if replay.window is not None and replay.window < window:
        raise InputError(
            f"replay.window={replay.window} would deadlock: actors and learner could both be "
            f"refused. The least is {window}, a round of {round_steps} steps plus a batch."
        )


def _check_gpus(config: Config, machine: Machine) -> None:
    if machine.in_cluster:  # one may yet join; placement says so if none does
        return
    if config.learner.device == "cuda" and machine.gpus < config.learner.count:
        raise InputError(
            f"learner.device=cuda needs a GPU for each of {config.learner.count} learner(s), and "
            f"torch finds {machine.gpus}; set learner.device=cpu"
        )
    if config.actors.inference == "gpu" and not machine.gpus:
        raise InputError("actors.inference=gpu, but torch finds no GPU; set actors.inference=cpu")


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
