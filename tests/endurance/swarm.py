"""256 synthetic actors feed the real driver and replay service: python -m tests.endurance.swarm

Actors share a few Ray processes and send recorded segments. The learner only takes its time.
"""

import argparse
import itertools
import tempfile
import time
from unittest import mock

import numpy as np
import ray

import distrl
from distrl.experience import Rollout, Segments, Weights
from distrl.replay.buffer import BufferStats
from distrl.roles.learner import LearnerOutput
from distrl.runtime import session
from distrl.runtime.allocator import keep_freed_memory
from distrl.runtime.ray_pool import RayPool
from distrl.runtime.worker import Worker
from distrl.training import build, launch
from tests.benchmarks.costs import cpu_costs
from tests.benchmarks.replay import GAMES
from tests.support import random_play, resolved, scalars_of

ENVS, CAPACITY, WARMUP = 48, 500_000, 50_000


class Recording:
    """Sends what it was given, as fast as a real actor plays."""

    def __init__(self, segments, steps_per_second):
        self.segments, self.speed = segments, steps_per_second

    def open(self, group, games):
        pass

    def collect(self, assignment, *_):
        time.sleep(assignment.most_segments * 8 / self.speed)
        copies = -(-assignment.most_segments // len(self.segments))
        return Rollout(Segments.concatenate([self.segments] * copies)[: assignment.most_segments])


class IdleLearner:
    """Takes its deliveries, and as long as a real learner would."""

    def __init__(self, updates_per_second):
        self.speed = updates_per_second

    def add(self, *deliveries):
        return BufferStats(CAPACITY, CAPACITY, is_full=False)

    def train(self, updates, progress, *deliveries):
        time.sleep(updates / self.speed)
        return LearnerOutput({}, {}, self.add())

    def weights(self, version):
        return Weights(version, {"weights": np.zeros(1000)})

    def state(self):
        return {"weights": self.weights(0).arrays}

    def precision(self):
        return "float32"

    def priorities(self):
        return {}


@ray.remote(num_cpus=0, max_concurrency=200)
class Host:
    def __init__(self):
        self.workers = {}

    def call(self, method, name, *args):
        return self.workers.setdefault(name, Worker()).call(method, *args)


class SwarmPool(RayPool):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.guests = zip(itertools.cycle([Host.remote() for _ in range(4)]), itertools.count())

    def spawn(self, spec, node):
        return next(self.guests) if spec.name == "actor" else super().spawn(spec, node)

    def submit(self, handle, method, args, done):
        if isinstance(handle, tuple):
            handle, args = handle[0], (handle[1], *args)
        super().submit(handle, method, args, done)

    def kill(self, handle):
        if not isinstance(handle, tuple):
            super().kill(handle)


def swarm(run_dir, actors, steps, ratio, actor_speed, learner_speed):
    """Runs the swarm, prints what each process costs, and returns the summary."""
    settings = [f"env.games={GAMES}", "network.center=false", "eval.episodes=0"]
    config, task = resolved("pong", *settings, "actors.envs_per_game=1")
    recorded = random_play(config, task, segments=30)[-2 * ENVS :]
    settings += [f"actors.count={actors}", f"actors.envs={ENVS}", "actors.envs_per_game=4"]
    settings += [f"replay.capacity={CAPACITY}", f"replay.warmup={WARMUP}", "replay.shards=2"]
    settings += [f"replay.samples_per_step={ratio}", "learner.batch_size=512", "learner.device=cpu"]
    settings += [f"run.steps={steps}", "run.checkpoint_seconds=10"]
    with (
        mock.patch.object(session, "RayPool", SwarmPool),
        mock.patch.object(launch, "_processes", lambda _: 7),
        mock.patch.object(build, "actor", lambda *_: Recording(recorded, actor_speed)),
        mock.patch.object(build, "learner", lambda *_: IdleLearner(learner_speed / 512)),
        cpu_costs() as costs,
    ):
        summary = distrl.train("pong", settings, run_dir)
    each_step = ", ".join(f"{name} {x:.2f}" for name, x in costs.per("env_steps").items())
    print(f"At {ratio:g} samples a step, microseconds of CPU a step: {each_step}")
    return summary


def check(run_dir, summary, steps, ratio):
    scalars = scalars_of(run_dir)
    late = [(step, n) for step, n in scalars["learner/updates"] if step >= steps / 2]
    ratios = [n * 512 / (step - WARMUP) / ratio for step, n in late]
    full = [value for step, value in scalars["replay/bytes"] if step > 1.5 * CAPACITY]
    print(
        f"{max(n for _, n in scalars['actors/count']):.0f} actors; in the second half, the ratio "
        f"is {min(ratios):.3f} to {max(ratios):.3f} of its setting; the full replay holds "
        f"{min(full) / 1e6:.0f} to {max(full) / 1e6:.0f} MB"
    )
    assert all(abs(each - 1) < 0.05 for each in ratios)
    assert max(n for _, n in scalars["replay/size"]) <= CAPACITY and max(full) < 1.05 * min(full)
    assert summary["restarts"] == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, default=256)
    parser.add_argument("--steps", type=int, default=8_000_000)
    parser.add_argument("--ratio", type=float, default=1)
    parser.add_argument("--actor-speed", type=float, default=2000, help="steps/s of each")
    parser.add_argument("--learner-speed", type=float, default=50_000, help="samples/s")
    parser.add_argument("--costs-only", action="store_true", help="for a learner that is no limit")
    keep_freed_memory()  # as the command line does
    options = vars(parser.parse_args())
    costs_only = options.pop("costs_only")
    with tempfile.TemporaryDirectory() as folder:
        result = swarm(folder, **options)
        if not costs_only:
            check(folder, result, options["steps"], options["ratio"])
