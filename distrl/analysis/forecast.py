"""`distrl plan`: how long a run would take here, and what it would need, from a short trial."""

import math
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from distrl.analysis import footprint
from distrl.analysis.trial_run import REPORT_SECONDS, Reading, Trial, run_trial
from distrl.config.schema import Config, settled
from distrl.errors import InputError, RunError
from distrl.runtime.machine import Machine, this_machine
from distrl.tasks.evaluation import Evaluation
from distrl.tasks.task import Task
from distrl.threads import torch_threads
from distrl.training import evaluating, loop, resources
from distrl.training.duration import rough_seconds_per_sample, samples_per_step
from distrl.training.planning import plan
from distrl.training.resolving import resolve_for_machine
from distrl.training.sources import is_run_directory

_TRIAL_SECONDS = 40  # which leaves time to start, and to time an evaluation
_TRIAL_MINUTES = 5.0  # ends a trial that never gets going, or whose `distrl plan` was killed
_TRIAL_WARMUP, _TRIAL_CAPACITY = 5_000, 200_000
_TRIAL_UPDATE_SECONDS, _TRIAL_MAKING_SECONDS, _TRIAL_EVALUATION_SECONDS = 1.5, 10, 1.5
_DECODED_BYTES_PER_SECOND = 7e8  # see "Replay" in docs/performance.md
_EPISODE_STEPS = 1_500  # assumed, where episodes outlast the trial; usual for Atari
_CLOSING_SECONDS = 1


class _Speed(NamedTuple):
    """The steady state of a trial, in the steps that the budget counts."""

    steps_per_second: float
    steps_done: float  # after the warm-up, at `seconds`
    seconds: float  # by the run's own clock
    busy: dict[str, float]  # the share of the time in which each kind of role worked
    actor_seconds_per_step: float  # summed over the actors


def forecast(source: str, overrides: Sequence[str], say: Callable[[str], object]) -> dict[str, Any]:
    """Times the start of the run in a temporary directory, and works out the rest from that."""
    deadline = time.monotonic() + _TRIAL_SECONDS
    if is_run_directory(source):
        raise InputError(f"{source} is a directory; `distrl status` says how far a run has got")
    with TemporaryDirectory(prefix="distrl-plan-") as scratch:
        planned = plan(source, overrides, Path(scratch, "run"))
        task, machine = planned.task, this_machine(planned.config.run.agent == "deep")
        config = resolve_for_machine(planned.config, task, machine)
        shortened, notes = _shortened(config, task)
        say("Timing the start of this run, in a temporary directory.")
        settings = [f"{key}={value}" for key, value in shortened.items()]
        trial = run_trial([source, *overrides, *settings], Path(scratch), deadline)

    trial_warmup = shortened.get("replay.warmup", 0)
    speed = _speed(config, trial, trial_warmup)
    making_seconds, made = _making(config, task, trial)
    data = made + config.data.fraction * sum(d.info()["transitions"] for d in planned.datasets)
    held = min(data, config.replay.capacity)
    unloaded = max(0, held - _TRIAL_CAPACITY) * task.spec.observation.frame_bytes
    skipped_seconds = making_seconds + unloaded / _DECODED_BYTES_PER_SECOND
    warmup = _warmup(config)
    actors = config.actors.count or 1
    skipped_seconds += max(0, warmup - trial_warmup) * speed.actor_seconds_per_step / actors
    start = speed.seconds + skipped_seconds - speed.steps_done / speed.steps_per_second
    steps, seconds, evaluation_seconds = _with_evaluations(config, task, machine, speed, start)

    sizes = footprint.Sizes(
        steps=steps,
        steps_per_second=speed.steps_per_second,
        transitions=data if config.offline else steps,
        made=made,
        in_trial=min(held, _TRIAL_CAPACITY) if config.offline else trial.readings[-1]["env_steps"],
        bytes_per_transition=trial.readings[-1]["replay_bytes_per_transition"] or 0,
    )
    needs = footprint.needs(config, task, sizes, trial.memory_bytes)
    unit = "updates" if config.offline else "steps"
    return {
        "seconds": trial.import_seconds + seconds + evaluation_seconds + _CLOSING_SECONDS,
        "final_evaluation_seconds": evaluation_seconds,
        "unit": unit,
        "steps": round(steps),
        "games": len(task.spec.games),
        "steps_per_game": round(steps / len(task.spec.games)),
        "steps_per_second": speed.steps_per_second,
        **needs,
        "bottleneck": max(speed.busy, key=speed.busy.__getitem__),
        "busy": speed.busy,
        **_actor_cores(config, speed),
        "machine": {
            "cores": machine.cores,
            "gpus": machine.gpus,
            "memory_bytes": machine.memory,
            "free_disk_bytes": shutil.disk_usage(".").free,
        },
        "learner_device": config.learner.device or "cpu",
        "notes": [*machine.gpu_notes, *notes],
    }


def _warmup(config: Config) -> int:
    """The steps of the budget that earn no updates."""
    if config.offline or config.run.agent == "tabular":
        return 0
    return min(config.replay.warmup, config.run.steps or config.replay.warmup)


def _shortened(config: Config, task: Task) -> tuple[dict[str, Any], list[str]]:
    """The settings that bring a trial to its steady speed soon, and notes on those that skew it."""
    run, learner, notes = config.run, config.learner, []
    minutes = min(run.minutes or math.inf, _TRIAL_MINUTES)
    settings: dict[str, Any] = {
        "run.steps": run.steps or "auto",
        "run.minutes": minutes,
        "run.log_seconds": REPORT_SECONDS,
        "run.loggers": "tensorboard",  # others would publish the trial
        "run.snapshot_steps": "auto",
        "eval.episodes": 0,
        "explore.steps": 1,  # most of a run is at the final epsilon, with longer episodes
    }
    if config.offline:
        settings["replay.capacity"] = min(config.replay.capacity, _TRIAL_CAPACITY)
        share = _TRIAL_MAKING_SECONDS / 60 / minutes
        settings["data.time_share"] = min(config.data.time_share, share)
    elif run.agent == "deep":
        settings["replay.warmup"] = min(_warmup(config), _TRIAL_WARMUP)
    if learner.device == "cuda" and "compile" not in learner.model_fields_set:
        settings["learner.compile"] = "false"
        notes.append(
            "The trial did not compile the update, which takes about a minute, so the run should "
            "be faster than this. learner.compile=true times it compiled."
        )
    seconds = rough_seconds_per_sample(config, task.spec)
    if seconds and seconds * learner.batch_size > 2 * _TRIAL_UPDATE_SECONDS:
        batch = learner.count * math.ceil(_TRIAL_UPDATE_SECONDS / seconds / learner.count)
        settings["learner.batch_size"] = batch
        notes.append(
            f"An update is so slow here that the trial used batches of {batch}, not "
            f"{learner.batch_size}. The run will take less time than this, and more memory."
        )
    return settings, notes


def _speed(config: Config, trial: Trial, trial_warmup: int) -> _Speed:
    final = trial.readings[-1]
    if not (window := trial.window()):  # the whole run was over in seconds
        at_work = [each for each in trial.readings if each["env_steps"] or each["updates"]]
        if not at_work or (final["seconds"] >= 60 * _TRIAL_MINUTES):
            raise RunError(
                f"a trial of this run did too little to time in {final['seconds']:.0f} s"
            )
        window = trial.readings[max(0, len(trial.readings) - len(at_work) - 1)], final
    first, last = window
    seconds = max(last["seconds"] - first["seconds"], 1e-3)
    worked = {role: busy - first["busy"][role][0] for role, (busy, _) in last["busy"].items()}
    busy = {role: min(1, s / max(1, last["busy"][role][1]) / seconds) for role, s in worked.items()}

    def steps(reading: Reading) -> float:
        """Actors run ahead of a slow learner, so its samples are the better measure."""
        if busy.get("actor", 0) > busy.get("learner", 0):
            return reading["env_steps"] - trial_warmup
        return reading["samples"] / samples_per_step(config)

    # A very slow learner may keep the actors waiting all through the window.
    played, acting = last["env_steps"] - first["env_steps"], worked.get("actor", 0)
    if "actor" in worked and not played:
        played, acting = last["env_steps"], last["busy"]["actor"][0]
    rate = (steps(last) - steps(first) or played) / seconds
    return _Speed(rate, steps(last), last["seconds"], busy, acting / max(1, played))


def _making(config: Config, task: Task, trial: Trial) -> tuple[float, float]:
    """The seconds that making the run's own data takes beyond the trial's, and the rows made."""
    if not trial.making:
        return 0, 0
    seconds, chunks = trial.making["seconds"], trial.making["chunks"]
    allowed = 60 * config.data.time_share * (config.run.minutes or math.inf)
    most = None if allowed == math.inf else math.ceil(chunks * allowed / seconds)
    wanted = sum(
        1 for _ in islice(task.data_chunks(settled(config.data.size), config.run.seed), most)
    )
    scale = max(1, wanted / chunks)
    rows = trial.making["recorder"]["tallies"][0]["transitions"]
    return seconds * (scale - 1), rows * scale


def _with_evaluations(
    config: Config, task: Task, machine: Machine, speed: _Speed, start: float
) -> tuple[float, float, float]:
    """The run's steps, its seconds within the budget, and the seconds of its last evaluation.

    `start` is when training would begin if it had its steady speed from the first update.
    """
    run, warmup, rate = config.run, _warmup(config), speed.steps_per_second

    def spend(delay: float) -> tuple[float, float]:
        needed = start + delay + ((run.steps or math.inf) - warmup) / rate
        seconds = min(needed, 60 * (run.minutes or math.inf))
        return warmup + max(0, seconds - start - delay) * rate, seconds

    steps, seconds = spend(0)
    is_brief = seconds < evaluating.LEAST_SECONDS and not (config.offline or config.eval.steps)
    if run.agent == "tabular" or not config.eval.episodes or is_brief:
        return steps, seconds, 0
    each = _evaluation_seconds(config, task)
    if config.eval.steps:
        count = steps // config.eval.steps
    else:
        interval = evaluating.interval_seconds(each, config)
        count = math.ceil(max(0, seconds - evaluating.LEAST_SECONDS) / interval)
    # The evaluator takes one core's time from the others, or with no Ray, holds them all up.
    cores = 1 if run.driver == "local" else machine.cores
    steps, seconds = spend(min(count * each, seconds) / cores)
    return steps, seconds, min(each, loop.final_evaluation_limit(seconds))


def _evaluation_seconds(config: Config, task: Task) -> float:
    """Times the start of an evaluation by an untrained network, as the evaluator would play it."""
    from distrl.agent.greedy import Greedy  # a table needs no torch

    device, episodes = resources.evaluator_device(config), config.eval.episodes
    network = Greedy(task.spec, config.network, config.head, device, config.learner.precision)
    began = time.monotonic()
    evaluation = Evaluation(task, lambda *batch: network.submit(*batch)(), episodes, seed=0)
    with closing(evaluation), torch_threads(1):
        ready = time.monotonic()
        is_left = evaluation.play(_TRIAL_EVALUATION_SECONDS)
        playing = time.monotonic() - ready
    steps = evaluation.steps
    if is_left:
        ended = sum(map(len, evaluation.scores.values()))
        length = min(_EPISODE_STEPS, config.env.max_frames // 4)
        if ended >= len(evaluation.envs.game):  # then they are known to be short
            length = math.ceil(steps / ended)
        steps = max(steps, length * episodes * len(task.spec.games))
    return ready - began + playing * steps / evaluation.steps


def _actor_cores(config: Config, speed: _Speed) -> dict[str, int]:
    """The cores that actors have, and those past which some other role is the bottleneck."""
    if "actor" not in speed.busy:
        return {"actor_cores": 0, "useful_actor_cores": 0}
    threads = settled(config.actors.threads)
    others = max(share for role, share in speed.busy.items() if role != "actor")
    most_steps_per_second = speed.steps_per_second / max(others, 1e-3)
    useful = math.ceil(most_steps_per_second * speed.actor_seconds_per_step * threads)
    return {"actor_cores": (config.actors.count or 1) * threads, "useful_actor_cores": useful}
