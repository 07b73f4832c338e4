"""The CUDA checks and the GPU benchmark: python -m tests.benchmarks.gpu [PART...]

Each part has a time limit, and together they take under 9 minutes. `--rehearse` runs the same
steps, tiny, on the CPU.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch

from distrl.runtime.machine import this_machine
from distrl.tasks.atari.catalog import SUITES
from tests.benchmarks.measuring import emulator, peer
from tests.support import ROOT, launched, summary_of

GENERALIST = ["atari57", "replay.capacity=5e6"]
NATURE = ["dqn", "learner.batch_size=256", "replay.warmup=2000", "explore.steps=1"]
TINY = ["replay.warmup=500", "learner.batch_size=32", "replay.capacity=1e4"]


def checks(options):
    """Every torso family, head and optimiser, the evaluator, offline training and a resume."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/roles/test_cuda.py"]
    command += ["-n", str(min(12, options.cores)), "--show-capture=no"]  # the compiler logs a lot
    environment = os.environ | ({"DISTRL_REHEARSE": "1"} if options.rehearse else {})
    environment |= {"OMP_NUM_THREADS": str(max(1, options.cores // 12))}
    subprocess.run(command, cwd=ROOT, env=environment, check=True, timeout=190)
    return "passed"


def timed_run(settings, seconds, options):
    """Trains for `seconds` past its first update. Returns its steps/s, and its start-up time."""
    settings = [*settings, *(TINY if options.rehearse else []), "eval.episodes=0", "run.minutes=9"]
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        with launched(Path(folder, "run"), *settings, "run.log_seconds=0.5") as run:
            while not any(word in run.output.read_text() for word in ("| training", "bottleneck")):
                assert run.poll() is None, run.output.read_text()
                assert time.monotonic() - started < 90, "no update in 90 s"
                time.sleep(0.2)
            start_up = time.monotonic() - started
            time.sleep(seconds)
            run.terminate()
            run.wait(20)
        summary = summary_of(run.run_dir)
        print(run.output.read_text().splitlines()[-2])  # the bottleneck
    # The learner's rate bounds it, so steps that actors ran ahead are not counted.
    return min(summary["steps_per_second"], summary["samples_per_second"] / 8), start_up


def generalist(options):
    """57 games on resnet_pool at width 3, with Muon and 8 samples a step."""
    games = SUITES["atari57"][: 3 if options.rehearse else None]
    speed, start_up = timed_run([*GENERALIST, f"env.games={','.join(games)}"], 25, options)
    bare = bare_emulators(games, options.cores)
    return (
        f"{speed:,.0f} steps/s, {speed / bare:.0%} of the bare emulator's {bare:,.0f} (goal 85%); "
        f"learning starts after {start_up:.0f} s (goal 45)"
    )


def bare_emulators(games, cores):
    """Steps/s with a process on every core."""
    with torch.multiprocessing.get_context("spawn").Pool(cores) as pool:
        jobs = [(1, 0.5, [game], 4) for game in games] * max(1, cores // len(games))
        speeds = pool.starmap(emulator, jobs, chunksize=1)
    return cores * len(speeds) / sum(1 / speed for speed in speeds)


def nature(options):
    """The Nature CNN in float32, at batch 256 and 8 samples a step, beside a tuned SB3."""
    theirs = peer("sb3", 256, 8, 6, "--device", "cpu" if options.rehearse else "cuda")
    speed, start_up = timed_run(NATURE, 12, options)
    return (
        f"{speed:,.0f} steps/s, {speed / theirs:.1f}x SB3's {theirs:,.0f} (goal 7); "
        f"learning starts after {start_up:.0f} s"
    )


PARTS = {"checks": checks, "generalist": generalist, "nature": nature}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    options.cores, started, failed = this_machine().cores, time.monotonic(), []
    print(f"{'CPU' if options.rehearse else torch.cuda.get_device_name()}, {options.cores} cores")
    for name in options.parts:
        try:
            result = PARTS[name](options)
        except Exception:  # a GPU's time is dear, so the other parts still run
            result = f"FAILED\n{traceback.format_exc()}"
            failed.append(name)
        print(f"[{time.monotonic() - started:3.0f} s] {name}: {result}", flush=True)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
