"""Actors alone on 57 games, beside the bare emulator: python -m tests.benchmarks.actors"""

import argparse
import multiprocessing
import tempfile
import time

import numpy as np
from ale_py.vector_env import AtariVectorEnv

from distrl.runtime.machine import this_machine
from distrl.tasks.atari.catalog import SUITES
from tests.support import distrl, scalars_of, summary_of

GAMES = SUITES["atari57"]
STEPS_PER_ENV = 300  # a game's first steps cost less than its later ones, so it plays many


def bare_seconds(game):
    """Of one step on one core, in a vector of four."""
    envs, rng = AtariVectorEnv(game, 4, num_threads=1), np.random.default_rng(0)
    envs.reset()
    actions = rng.integers(envs.single_action_space.n, size=(STEPS_PER_ENV, 4))
    started = time.perf_counter()
    for each in actions:
        envs.step(each)
    return (time.perf_counter() - started) / actions.size


def bare(cores):
    """Steps/s with a process on every core, and no waiting for one another."""
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        return cores / np.mean(pool.map(bare_seconds, GAMES, chunksize=1))


def actors(count, threads):
    """Steps/s of a run through Ray, with so few samples a step that the learner is idle.

    Returns the median over the run, and the mean, which includes the making of envs.
    """
    settings = [f"actors.count={count}", f"actors.threads={threads}", "explore.kind=random"]
    settings += ["replay.samples_per_step=1e-3", "learner.batch_size=8", "head.kind=mse"]
    settings += ["replay.warmup=2e4", "run.steps=2e5", "learner.threads=1", "eval.episodes=0"]
    with tempfile.TemporaryDirectory() as run_dir:
        done = distrl("train", "pong", "env.games=atari57", *settings, "--run-dir", run_dir)
        assert done.returncode == 0, done.stderr
        speeds = [speed for _, speed in scalars_of(run_dir)["speed/steps_per_second"]]
        return np.median(speeds), summary_of(run_dir)["steps_per_second"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="of each actor")
    cores, threads = this_machine().cores, parser.parse_args().threads
    before, (median, mean), after = bare(cores), actors(cores // threads, threads), bare(cores)
    emulator = (before + after) / 2
    print(f"the bare emulator: {before:,.0f} steps/s before, and {after:,.0f} after")
    print(f"actors: median {median:,.0f}, {median / emulator:.0%}; mean {mean / emulator:.0%}")
