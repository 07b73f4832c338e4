"""Scores from a cold start: python -m tests.benchmarks.learning PRESET [KEY=VALUE]..."""

import argparse
import json
import statistics

from tests.support import distrl, summary_of


def scores(settings, seed, out):
    """Ten episodes of each game with the final weights. A finished run is not trained again."""
    run_dir = f"{out}/{'+'.join(settings).replace(',', '_')}/seed-{seed}"
    done = distrl("train", *settings, f"run.seed={seed}", "--run-dir", run_dir)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(distrl("eval", run_dir, "--json").stdout)
    return result["scores"] | {"IQM": result["iqm"], "steps": summary_of(run_dir)["env_steps"]}


def show(name, row):
    print(f"{name}:", ", ".join(f"{key} {round(v, 2):,}" for key, v in row.items()), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--out", default="runs/learning")
    options, rows = parser.parse_args(), []
    for seed in options.seeds:
        rows.append(scores(options.settings, seed, options.out))
        show(f"seed {seed}", rows[-1])
    show("median", {key: statistics.median(row[key] for row in rows) for key in rows[0]})
