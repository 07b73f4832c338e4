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
from distrl.experience import LearnerOutput, Rollout
from distrl.runtime import session
from distrl.runtime.pool import Worker
from distrl.runtime.ray_pool import RayPool
from distrl.training import build
from distrl.training import launch as training
from tests.benchmarks.replay import GAMES
from tests.support import fitted, random_play, scalars_of

ENVS, CAPACITY, WARMUP = 48, 500_000, 50_000


class Recording:
    """Sends what it was given, as fast as a real actor plays."""

    def __init__(self, segments, steps_per_second):
        self.segments, self.speed = segments, steps_per_second

    def load(self, weights):
        pass

    def collect(self, count, *_):
        time.sleep(count * ENVS * 8 / self.speed)
        return Rollout(self.segments[np.arange(count * ENVS) % len(self.segments)], [])


class IdleLearner:
    def __init__(self, samples_per_second):
        self.speed, self.rng = samples_per_second, np.random.default_rng(0)

    def train(self, samples, progress):
        time.sleep(len(samples) / self.speed)
        return LearnerOutput(*self.rng.random((2, len(samples))), {})

    def weights(self):
        return {"weights": np.zeros(1000)}

    def state(self):
        return {"weights": self.weights()}


@ray.remote(num_cpus=0, max_concurrency=200)
class Host:
    def __init__(self):
        self.shells = {}

    def call(self, name, *call):
        return self.shells.setdefault(name, Worker()).call(*call)


class SwarmPool(RayPool):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.guests = zip(itertools.cycle([Host.remote() for _ in range(4)]), itertools.count())

    def spawn(self, needs, node):
        return next(self.guests) if needs.kind == "actor" else super().spawn(needs, node)

    def submit(self, handle, *call):
        if isinstance(handle, tuple):
            return handle[0].call.remote(handle[1], *call)
        return super().submit(handle, *call)

    def kill(self, handle):
        if not isinstance(handle, tuple):
            super().kill(handle)


def swarm(run_dir, actors, steps, ratio, actor_speed, learner_speed):
    settings = [f"env.games={GAMES}", f"actors.envs={ENVS}", "network.center=false"]
    config, tasks = fitted("pong", *settings, "actors.envs=12")
    recorded = random_play(config, tasks, segments=30)[-2 * ENVS :]
    settings += [f"actors.count={actors}", f"run.steps={steps}", "learner.device=cpu"]
    settings += [
        f"replay.capacity={CAPACITY}",
        f"replay.samples_per_step={ratio}",
        "replay.shards=2",
    ]
    settings += [f"replay.warmup={WARMUP}", "learner.batch_size=512", "run.checkpoint_seconds=10"]
    settings += ["eval.episodes=0"]
    with (
        mock.patch.object(session, "RayPool", SwarmPool),
        mock.patch.object(training, "_processes", lambda _: 7),
        mock.patch.object(build, "actor", lambda *_: Recording(recorded, actor_speed)),
        mock.patch.object(build, "learner", lambda *_: IdleLearner(learner_speed)),
    ):
        summary = distrl.train("pong", settings, run_dir)

    scalars = scalars_of(run_dir)
    late = [(step, n) for step, n in scalars["learner/updates"] if step >= steps / 2]
    ratios = [n * 512 / (step - WARMUP) / ratio for step, n in late]
    full = [value for step, value in scalars["replay/bytes"] if step > 1.5 * CAPACITY]
    print(
        f"{max(n for _, n in scalars['actors/count']):.0f} actors; in the second half, the ratio is"
    )
    print(f"{min(ratios):.3f} to {max(ratios):.3f} of its setting; the full replay holds")
    print(f"{min(full) / 1e6:.0f} to {max(full) / 1e6:.0f} MB")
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
    with tempfile.TemporaryDirectory() as folder:
        swarm(folder, **vars(parser.parse_args()))
