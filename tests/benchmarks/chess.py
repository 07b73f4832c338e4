"""Chess from a cold start: python -m tests.benchmarks.chess PUZZLES.csv [KEY=VALUE]..."""

import argparse
import json
import statistics

from distrl.tasks.chess.puzzles import read_puzzles
from tests.benchmarks.learning import show
from tests.support import distrl, summary_of


def output(*arguments):
    done = distrl(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def scores(puzzles, settings, seed, out):
    """Percentages for the final weights. A finished run is not trained again."""
    run_dir = f"{out}/{'+'.join(['chess', *settings]).replace(',', '_')}/seed-{seed}"
    output("train", "chess", *settings, f"run.seed={seed}", "--run-dir", run_dir)
    solved = json.loads(output("eval", run_dir, "--puzzles", puzzles, "--json"))["puzzles"]
    metrics = json.loads(output("eval", run_dir, "--json"))["metrics"]
    shares = {"puzzles": solved["solved"], **metrics}
    percentages = {f"{name} %": 100 * share for name, share in shares.items()}
    return percentages | {"updates": summary_of(run_dir)["updates"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("puzzles")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--out", default="runs/learning")
    options, rows = parser.parse_args(), []
    print(f"{sum(1 for _ in read_puzzles(options.puzzles)):,} puzzles")  # a bad file fails now
    for seed in options.seeds:
        rows.append(scores(options.puzzles, options.settings, seed, options.out))
        show(f"seed {seed}", rows[-1])
    show("median", {key: statistics.median(row[key] for row in rows) for key in rows[0]})
