"""Actors alone on 57 games, beside the bare emulator: python -m tests.benchmarks.actors"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from ale_py.vector_env import AtariVectorEnv

from distrl.experience import SEGMENT_STEPS
from distrl.roles.actor import Assignment
from distrl.runtime.machine import this_machine
from distrl.tasks.atari.catalog import SUITES
from distrl.training import build
from distrl.training.dealing import Groups
from tests.support import distrl, resolved, scalars_of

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


def bare(cores, games=GAMES):
    """Steps/s with a process on every core, and no waiting for one another."""
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        return cores / np.mean(pool.map(bare_seconds, games, chunksize=1))


def actor_speed(index, count, threads):
    """Steps/s of one actor on its share of the groups, from emulators to compressed segments."""
    settings = [f"actors.count={count}", f"actors.threads={threads}", "env.games=atari57"]
    config, task = resolved("pong", *settings, cores=count * threads)
    actor, groups = build.actor(config, task, index), Groups.of(config.actors, len(GAMES))
    own = range(index, len(groups.games), count)
    for group in own:
        actor.open(group, groups.games[group])
    epsilons, steps = np.ones((1, groups.envs_per_game)), 0
    started = time.perf_counter()
    for _ in range(2 * STEPS_PER_ENV // SEGMENT_STEPS // 8):
        for group in own:
            steps += SEGMENT_STEPS * len(actor.collect(Assignment([group], 8, epsilons)).segments)
    return steps / (time.perf_counter() - started)


def actors_alone(count, threads):
    """Steps/s with a process for every actor, and no other role."""
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
        return sum(pool.map(actor_speed, range(count), [count] * count, [threads] * count))


def whole_run(count, threads):
    """Median steps/s through Ray, with a learner that decodes every frame but seldom updates."""
    settings = [f"actors.count={count}", f"actors.threads={threads}", "explore.kind=random"]
    settings += ["replay.samples_per_step=1e-3", "learner.batch_size=8", "head.kind=mse"]
    settings += ["replay.warmup=2e4", "run.steps=2e5", "learner.threads=1", "eval.episodes=0"]
    with tempfile.TemporaryDirectory() as run_dir:
        done = distrl("train", "pong", "env.games=atari57", *settings, "--run-dir", run_dir)
        assert done.returncode == 0, done.stderr
        return np.median([speed for _, speed in scalars_of(run_dir)["speed/steps_per_second"]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="of each actor")
    cores, threads = this_machine().cores, parser.parse_args().threads
    before, alone, after = bare(cores), actors_alone(cores // threads, threads), bare(cores)
    emulator, whole = (before + after) / 2, whole_run(cores // threads, threads)
    print(f"the bare emulator: {before:,.0f} steps/s before, and {after:,.0f} after")
    print(f"actors alone: {alone:,.0f} steps/s, {alone / emulator:.0%}")
    print(f"beside Ray, the replay and the learner: {whole:,.0f} steps/s, {whole / emulator:.0%}")
