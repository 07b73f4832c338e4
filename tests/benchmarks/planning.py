"""`distrl plan` beside real runs of three presets: python -m tests.benchmarks.planning"""

import argparse
import json
import tempfile
import time

from tests.support import distrl

# On 2 cores, each run takes two or three times as long as its trial.
RUNS = [
    ["quickstart", "run.steps=55_000"],
    ["cartpole", "run.steps=400_000"],
    ["frozenlake-8x8", "run.steps=40_000_000"],
]
TOLERANCE = 0.25


def timed(*arguments):
    started = time.perf_counter()
    done = distrl(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return time.perf_counter() - started, done.stdout


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="*", help="PRESET [KEY=VALUE]..., in place of the three")
    own, errors = parser.parse_args().run, []
    for run in [own] if own else RUNS:
        planning, output = timed("plan", *run, "--json")
        with tempfile.TemporaryDirectory() as run_dir:
            real, _ = timed("train", *run, "--run-dir", run_dir)
        errors.append((planned := json.loads(output)["seconds"]) / real - 1)
        print(
            f"{' '.join(run)}: planned {planned:.0f} s, took {real:.0f} s, {errors[-1]:+.0%}; "
            f"planning took {planning:.0f} s",
            flush=True,
        )
    assert max(map(abs, errors)) <= TOLERANCE
