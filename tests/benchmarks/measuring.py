"""Runs distrl and its peers the way users do, and times bare loops."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
from ale_py.vector_env import AtariVectorEnv

from tests.support import ROOT, distrl, summary_of

# The peers get the allocator settings that distrl gives its own roles.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


def train(preset, *overrides, code=ROOT):
    """The summary of a run through the command line and Ray, by the distrl in `code`.

    It has no evaluations: the peers do none, and in a short run the first would weigh too much.
    """
    with tempfile.TemporaryDirectory() as run_dir:
        settings = [preset, *overrides, "eval.episodes=0"]
        done = distrl("train", *settings, "--run-dir", run_dir, cwd=code)
        assert done.returncode == 0, done.stdout + done.stderr
        shares = done.stdout.partition("time busy: ")[2].partition(")")[0]
        return summary_of(run_dir) | {"busy": shares}


def dqn(batch, ratio, steps, *overrides, show=False):
    """distrl's steps/s on the peers' work, `steps` past the warm-up."""
    summary = train(
        "dqn",
        *("replay.warmup=2000", "replay.capacity=100_000", "explore.steps=1"),
        f"learner.batch_size={batch}",
        f"replay.samples_per_step={ratio}",
        f"run.steps={2000 + int(steps)}",
        *overrides,
    )
    _check_ratio("distrl", summary["samples"], summary["env_steps"] - 2000, ratio, batch)
    if show:
        print(f"    time busy: {summary['busy']}")
    # The learner's rate bounds it, so steps that actors ran ahead are not counted.
    return min(summary["steps_per_second"], summary["samples_per_second"] / ratio)


def peer(module, batch, ratio, seconds, *options):
    """A peer's steps/s."""
    command = [sys.executable, "-m", f"tests.benchmarks.peers.{module}", *options]
    command += ["--batch", str(batch), "--ratio", str(ratio), "--seconds", str(seconds)]
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=ROOT, env=os.environ | ALLOCATOR
    )
    assert done.returncode == 0, done.stderr[-3000:]
    result = json.loads(done.stdout.splitlines()[-1])
    _check_ratio(module, result["samples"], result["env_steps"], ratio, batch)
    return result["env_steps"] / result["seconds"]


def rate(work, units, seconds, finish=lambda: None, warm_up=5):
    """Units per second, when each call of `work` does `units`."""
    for _ in range(warm_up):
        work()
    finish()
    calls, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        work()
        calls += 1
    finish()
    return calls * units / (time.perf_counter() - started)


def emulator(cores, seconds, games=("pong",), envs_per_core=8):
    """Steps/s of ALE's vector env under random actions, if every game gets equally many steps."""
    count, rng, costs = envs_per_core * cores, np.random.default_rng(0), []
    for game in games:
        envs = AtariVectorEnv(game, count, num_threads=cores, repeat_action_probability=0.25)
        envs.reset()
        step = partial(_step_at_random, envs, rng)
        costs.append(1 / rate(step, count, seconds / len(games)))
    return 1 / np.mean(costs)


def _step_at_random(envs, rng):
    envs.step(rng.integers(envs.single_action_space.n, size=envs.num_envs))


def _check_ratio(name, samples, steps, ratio, batch):
    off = abs(samples - steps * ratio)
    assert off < batch + 0.02 * samples, f"{name} trained on {samples} samples in {steps} steps"
