"""Actors alone on 57 games, beside the bare emulator: python -m tests.benchmarks.actors"""

import argparse
import multiprocessing
import time

import numpy as np
from ale_py.vector_env import AtariVectorEnv

from distrl.runtime.machine import this_machine
from distrl.tasks.atari.catalog import SUITES
from tests.benchmarks.measuring import train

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
    """Steps/s of a run through Ray, with so few samples a step that the learner is idle."""
    settings = [f"actors.count={count}", f"actors.threads={threads}", "explore.kind=random"]
    settings += ["replay.samples_per_step=1e-3", "learner.batch_size=8", "eval.episodes=0"]
    settings += ["replay.warmup=2e4", "run.steps=1.6e5", "learner.threads=1"]
    return train("pong", "env.games=atari57", *settings)["steps_per_second"]


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    cores = this_machine().cores
    before, found = bare(cores), {shape: actors(*shape) for shape in ((cores, 1), (1, cores))}
    emulator = (before + (after := bare(cores))) / 2
    print(f"the bare emulator: {before:,.0f} steps/s before, and {after:,.0f} after")
    for (count, threads), speed in found.items():
        print(f"{count} actor(s) of {threads} thread(s): {speed:,.0f}, {speed / emulator:.0%}")
