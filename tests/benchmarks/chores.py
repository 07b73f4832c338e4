"""Times what users wait for besides training: python -m tests.benchmarks.chores"""

import tempfile
import time
from pathlib import Path

import numpy as np

import distrl
from tests import support
from tests.benchmarks.measuring import rate, train


def timed(*arguments, status=0):
    started = time.perf_counter()
    done = support.distrl(*arguments)
    assert done.returncode == status, done.stderr
    return time.perf_counter() - started


def start_and_stop(run_dir):
    """Times the first point in TensorBoard, and a stop once there are weights to save."""
    started = time.time()
    with support.launched(run_dir, "quickstart", "run.log_seconds=0.1") as run:
        support.until(lambda: list(run_dir.glob("events.*")))
        seconds = time.time() - started
        support.until(lambda: "bottleneck" in run.output.read_text())
        started = time.time()
        run.terminate()
        run.wait()
    print(f"quickstart: first steps after {seconds:.1f} s; stop in {time.time() - started:.1f} s")


def checkpoint_cost():
    """Exaggerated by checkpointing often, since at the default interval it drowns in noise."""
    settings = ["run.steps=20_000", "replay.warmup=1000", "explore.steps=1"]
    rare, often = (
        train("quickstart", *settings, f"run.checkpoint_seconds={s}") for s in (1e6, 0.5)
    )
    lost = 19_000 / often["steps_per_second"] - 19_000 / rare["steps_per_second"]
    count = int(Path(often["checkpoint"]).name) - 1
    print(f"a checkpoint delays training by {1000 * lost / count:.0f} ms (mean of {count})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(f"--help: {timed('--help'):.2f} s")
        print(f"bad input: {timed('train', 'pong', 'lr=1', status=2):.2f} s")
        start_and_stop(run_dir := Path(folder, "quickstart"))
        print(f"eval, one episode of each game: {timed('eval', run_dir, '--episodes', 1):.1f} s")
        policy = distrl.load(run_dir)
        for size in (1, 64):
            stacks = np.zeros((size, 4, 84, 84), np.uint8)
            calls = rate(lambda: policy.act(stacks, "pong"), 1, 1)  # noqa: B023
            print(f"act on {size}: {1000 / calls:.2f} ms")
        for preset in ("frozenlake", "frozenlake-slippery", "frozenlake-8x8", "frozenlake-dqn"):
            print(f"{preset}: {timed('train', preset, '--run-dir', Path(folder, preset)):.1f} s")
    checkpoint_cost()
