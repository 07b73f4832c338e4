"""`distrl eval` on 26 games, beside the bare emulator: python -m tests.benchmarks.evaluation"""

import argparse
import json
import resource
import tempfile
import time

from distrl.runtime.machine import this_machine
from distrl.tasks.atari.catalog import SUITES
from tests.benchmarks.actors import bare
from tests.benchmarks.measuring import emulator
from tests.support import distrl

GAMES = SUITES["atari26"]


def briefly_trained(run_dir):
    settings = ["env.games=atari26", "run.steps=20_000", "eval.episodes=0"]
    done = distrl("train", "pong", *settings, "--run-dir", run_dir)
    assert done.returncode == 0, done.stderr
    return run_dir


def evaluate(run_dir, options):
    """The command's steps, its seconds from start to exit, and its CPU seconds."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = distrl("eval", run_dir, "--json", *options)
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode == 0, done.stderr
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return json.loads(done.stdout)["steps_played"], seconds, cpu


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to eval.")
    parser.add_argument("--run", help="a run of these games; by default, one of 20,000 steps")
    arguments, options = parser.parse_known_args()
    cores = this_machine().cores
    with tempfile.TemporaryDirectory() as scratch:
        steps, seconds, cpu = evaluate(arguments.run or briefly_trained(scratch), options)
    rate, busy = steps / seconds, cpu / seconds / cores
    print(f"distrl eval: {steps:,} steps in {seconds:.0f} s, {rate:,.0f} steps/s, {busy:.0%} busy")
    for name, speed in {
        "a process on each core": bare(cores, GAMES),
        "one vector env with a thread on each core": emulator(cores, 13, GAMES, envs_per_core=4),
    }.items():
        print(f"the bare emulator, {name}: {speed:,.0f} steps/s; eval has {rate / speed:.0%}")
