"""What several tests and benchmarks need."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
from hypothesis import strategies as st

from distrl.config.loading import load_config
from distrl.experience import Delivery, Segments
from distrl.replay.segments import numbered
from distrl.roles.actor import Assignment
from distrl.runtime.machine import Machine
from distrl.tasks.lookup import make_task
from distrl.training import build
from distrl.training.resolving import resolve_for_machine, resolve_for_task

ROOT = Path(__file__).parent.parent
DISTRL = [sys.executable, "-m", "distrl"]
# A deep run that takes a second or two with the local driver.
SMALL = ["run.steps=3000", "replay.warmup=500", "replay.samples_per_step=2", "learner.device=cpu"]
SMALL += ["learner.batch_size=128", "learner.optimiser=adam"]
LOCAL = [*SMALL, "run.driver=local"]


def _damaged(where, removed, inserted):
    def damage(data):
        at = int(where * len(data))
        return data[:at] + inserted + data[at + removed :]

    return damage


# Functions that overwrite, cut or lengthen some bytes, often in the header.
damages = st.builds(
    _damaged,
    st.floats(0, 0.999) | st.floats(0, 0.02),
    st.sampled_from([1, 4, 10**9]),
    st.binary(max_size=4),
)


def resolved(preset, *overrides, cores=1, gpus=0):
    """A resolved config and its task."""
    config = load_config(preset, ["run.driver=local", *overrides])
    task = make_task(config.env)
    machine = Machine(cores, 10**12, gpus)
    return resolve_for_machine(resolve_for_task(config, task), task, machine), task


def random_rollouts(config, task, seed=0):
    """Yields a segment from each env of every game, again and again."""
    actor = build.actor(config.with_values(actors={"inference": "service"}), task, seed)
    actor.open(0, range(len(task.spec.games)))
    while True:
        yield actor.collect(Assignment([0], 1, np.ones((1, config.actors.envs_per_game)))).segments


def random_play(config, task, segments, seed=0):
    """`segments` from each env."""
    return Segments.concatenate(list(islice(random_rollouts(config, task, seed), segments)))


def delivery(segments, counts):
    """The segments as one shard would deliver them, numbered on from `counts`, which it raises."""
    return Delivery(numbered(segments.game, counts), segments, counts.copy(), False)


def fed_learner(config, task, segments, seed=0):
    learner = build.learner(config, task, seed)
    learner.add(delivery(segments, np.zeros(len(task.spec.games), int)))
    return learner


def random_batches(config, task, count):
    """Batches of real frames, with random rewards and weights."""
    learner = fed_learner(
        config.with_values(learner={"count": 1}), task, random_play(config, task, 4)
    )
    rng, size = np.random.default_rng(0), config.learner.batch_size
    batches = []
    for draw in zip(learner._games_of(count), learner._uniform(count), strict=True):
        batches.append(batch := learner.sample(*draw)[1])
        batch["reward"][:] = batch["reward"].new_tensor(rng.uniform(-1, 1, size))
        batch["weight"][:] = batch["weight"].new_tensor(rng.random(size))
    return batches


def assert_same_step(found, expected, before):
    """As whole vectors: where a gradient is rounding noise, Adam magnifies it."""
    ours, theirs = (
        np.concatenate([(arrays[name] - before[name].astype("f")).ravel() for name in before])
        for arrays in (found, expected)
    )
    assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)


def distrl(*arguments, **options):
    command = [*DISTRL, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def summary_of(run_dir):
    path = Path(run_dir, "summary.json")
    return json.loads(path.read_text()) if path.exists() else {}


def log_of(run_dir):
    path = Path(run_dir, "train.log")
    return path.read_text() if path.exists() else ""


def scalars_of(run_dir):
    """Every point of every tag as (step, value), by TensorBoard's loader, with nothing purged."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(run_dir), {"scalars": 0}, purge_orphaned_data=False).Reload()
    return {t: [(e.step, e.value) for e in events.Scalars(t)] for t in events.Tags()["scalars"]}


def assert_steps_rise(run_dir):
    scalars = scalars_of(run_dir)
    assert scalars
    for tag, points in scalars.items():
        assert (np.diff([step for step, _ in points]) > 0).all(), tag


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.05)
    return result


class Launch(psutil.Popen):
    """`distrl train` in the background."""

    def __init__(self, run_dir, *arguments, **options):
        command = [*DISTRL, "train", *arguments, "--run-dir", str(run_dir)]
        self.run_dir, self.output = run_dir, Path(f"{run_dir}.out")
        self.output.parent.mkdir(parents=True, exist_ok=True)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
        with self.output.open("ab") as out:
            super().__init__(
                command, stdout=out, stderr=out, env=environment, start_new_session=True, **options
            )

    def roles(self, kind=""):
        """This run's own Ray actors, such as those of kind Learner."""
        found = []
        with suppress(psutil.NoSuchProcess):
            for process in self.children(recursive=True):
                with suppress(psutil.Error):
                    title = " ".join(process.cmdline())
                    if title.startswith(f"ray::{kind}") and not title.startswith(_NOT_ROLES):
                        found.append(process)
        return found

    def passes(self, key="updates", beyond=None, seconds=90):
        """Waits for a checkpoint in which a counter is past `beyond`, or past where it is now."""
        beyond = summary_of(self.run_dir).get(key, 0) if beyond is None else beyond

        def passed():
            assert self.poll() is None, self.output.read_text()
            return summary_of(self.run_dir).get(key, 0) > beyond

        until(passed, seconds)
        return summary_of(self.run_dir)


_NOT_ROLES = ("ray::IDLE", "ray::Dashboard", "ray::RuntimeEnv")


@contextmanager
def launched(run_dir, *arguments, **options):
    run = Launch(run_dir, *arguments, **options)
    try:
        yield run
    finally:
        if run.poll() is None:
            family = run.children(recursive=True)
            run.kill()
            run.wait()
            psutil.wait_procs(family, timeout=10)
