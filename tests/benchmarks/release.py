"""This checkout beside an earlier commit, in turns: python -m tests.benchmarks.release COMMIT"""

import argparse
import statistics
import subprocess
import tempfile

from tests.benchmarks.measuring import train
from tests.support import ROOT

DQN = "dqn replay.warmup=2000 replay.capacity=1e5 explore.steps=1 run.minutes=0.35"
ROWS = {
    "cartpole": "cartpole learner.batch_size=4096 replay.samples_per_step=64 run.minutes=0.35",
    "quickstart": "quickstart run.minutes=0.6",
    "dqn-32-8": f"{DQN} learner.batch_size=32 replay.samples_per_step=8",
    "dqn-256-8": f"{DQN} learner.batch_size=256 replay.samples_per_step=8",
    "dqn-64-1": f"{DQN} learner.batch_size=64 replay.samples_per_step=1",
    "57-games": "pong env.games=atari57 replay.warmup=1000 explore.steps=1 run.minutes=0.6",
    "frozenlake-dqn": "frozenlake-dqn",
    "frozenlake-8x8": "frozenlake-8x8",
}


def compare(name, earlier, repeats):
    """A machine's speed drifts, so each ratio is of two runs in a row, in alternating order."""
    pairs = []
    for repeat in range(repeats):
        folders = [earlier, ROOT] if repeat % 2 else [ROOT, earlier]
        speeds = {
            folder: train(*ROWS[name].split(), code=folder)["samples_per_second"]
            for folder in folders
        }
        pairs.append((speeds[earlier], speeds[ROOT]))
    before, now = map(statistics.median, zip(*pairs, strict=True))
    ratios = sorted(new / old for old, new in pairs)
    print(
        f"{name}: {before:,.0f} to {now:,.0f} samples/s, {statistics.median(ratios):.2f}x "
        f"({ratios[0]:.2f} to {ratios[-1]:.2f})",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rows", nargs="+", default=list(ROWS), choices=list(ROWS))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", options.commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for row in options.rows:
            compare(row, folder, options.repeats)
