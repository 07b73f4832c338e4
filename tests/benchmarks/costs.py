"""What the data path costs in CPU time, with no update: python -m tests.benchmarks.costs

A whole run goes through Ray, with real actors, shard, files and buffer. Its emulators replay
recorded frames, and its learner skips the gradient step.
"""

import argparse
import tempfile
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from unittest import mock

import numpy as np
import psutil
import torch

import distrl
from distrl.experience import Step
from distrl.metrics.monitor import Monitor
from distrl.tasks.vector import MultiGameVectorEnv
from distrl.training import build
from tests.benchmarks.replay import GAMES
from tests.support import resolved

REAL_ACTOR, REAL_LEARNER = build.actor, build.learner


class Costs:
    """Readings of the counters and of every process's CPU time, one at each log point."""

    def __init__(self):
        self.readings = []

    def read(self, counters):
        seconds = Counter({"driver's loop": time.thread_time()})
        names = {thread.native_id: thread.name for thread in threading.enumerate()}
        for thread in psutil.Process().threads():
            if names.get(thread.id, "").startswith("writer"):
                seconds["writer"] += thread.user_time + thread.system_time
        seconds["driver's other threads"] = time.process_time() - seconds.total()
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                title = process.cmdline()[0].partition(".")[0]
                name = title[5:].lower() if title.startswith("ray::") else "Ray"
                seconds[name] += sum(process.cpu_times()[:2])
        self.readings.append((vars(counters.total).copy(), seconds))

    def per(self, counter):
        """Microseconds by process, for each step or sample, over the run's last three quarters."""
        (first, before), (last, after) = self.readings[len(self.readings) // 4], self.readings[-2]
        count = last[counter] - first[counter]
        return {name: 1e6 * spent / count for name, spent in (after - before).items()}


@contextmanager
def cpu_costs():
    costs, log = Costs(), Monitor.log

    def log_and_read(monitor, *arguments):
        log(monitor, *arguments)
        costs.read(monitor._counters)

    with mock.patch.object(Monitor, "log", log_and_read):
        yield costs


class Playback:
    """One env, which shows recorded frames round and round."""

    def __init__(self, frames, start):
        self.frames, self.at = frames, start
        self.first_observations = frames[None, :4]
        self.nothing = np.zeros(1), np.zeros(1, np.uint8)

    def send(self, actions):
        pass

    def receive(self):
        self.at = self.at % (len(self.frames) - 4) + 1
        stack = self.frames[None, self.at : self.at + 4]
        return Step(stack[:, -1], *self.nothing, stack)

    def close(self):
        pass


def playback_actor(config, task, seed):
    rng, games = np.random.default_rng(seed), len(task.spec.games)
    envs = MultiGameVectorEnv(task, range(games), 1, rng)
    steps = [envs.step(rng.integers(task.spec.actions))[0].frames.copy() for _ in range(500)]
    frames = np.stack(steps, 1)
    task.make_envs = lambda game, seeds, *_: [Playback(frames[game], int(s)) for s in seeds]
    return REAL_ACTOR(config, task, seed)


def idle_learner(config, task, seed, gathers):
    learner = REAL_LEARNER(config, task, seed)
    ones = torch.ones(config.learner.batch_size)
    metrics = dict.fromkeys(("q", "td_error"), ones)
    learner.optimisation.step = lambda batch: (ones, metrics)
    learner.optimisation.copy_to_target = lambda: None
    if not gathers:
        learner._update = lambda game, uniform: metrics | {"means": ones[:2]}
    return learner


def measure(steps, gathers):
    settings = [f"env.games={GAMES}", "replay.samples_per_step=8", "explore.kind=random"]
    settings += [f"run.steps={steps}", "eval.episodes=0", "learner.device=cpu", "learner.threads=1"]
    resolved("pong", *settings)  # imports torch before anything is timed
    with (
        tempfile.TemporaryDirectory() as run_dir,
        mock.patch.object(build, "actor", lambda *a: playback_actor(*a)),
        mock.patch.object(build, "learner", lambda *a: idle_learner(*a, gathers)),
        cpu_costs() as costs,
    ):
        distrl.train("pong", [*settings, "run.log_seconds=60"], run_dir)
    each = costs.per("samples")
    parts = ", ".join(f"{name} {cost:.2f}" for name, cost in each.items())
    what = "with the buffer's sampling" if gathers else "without the buffer's sampling"
    print(f"{what}: {sum(each.values()):.2f} microseconds of CPU a sample ({parts})")


if __name__ == "__main__":
    from tests.benchmarks import costs as importable  # so that Ray's workers can find the fakes

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    for gathers in (False, True):
        importable.measure(parser.parse_args().steps, gathers)
