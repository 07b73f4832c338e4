import csv

import numpy as np
import pytest

from distrl.analysis.comparison import common_step, compare, compare_at
from distrl.analysis.report import report_files
from distrl.analysis.runs import Curve, grouped
from distrl.tasks.atari.catalog import reference_scores
from tests.analysis.synthetic import made_up_run

GAMES = ["pong", "breakout"]


def rising(per_step):
    """Human-normalised scores that grow in proportion to the steps."""

    def score(game, steps):
        random, human = reference_scores(game) or (0, 1)
        return random + (human - random) * per_step * steps

    return score


def compared(runs):
    return compare(runs, None, False, print)


def rows(data):
    return list(csv.DictReader(data.decode().splitlines()))


def test_the_iqm_curve_goes_by_frames_per_game_as_far_as_the_shortest_run():
    runs = [
        made_up_run(rising(seed / 1000), GAMES, steps=steps, points=points, seed=seed)
        for seed, steps, points in [(1, 1000, 20), (2, 1500, 17), (3, 2000, 30)]
    ]
    (band,) = compared(runs).iqm_curves(lambda run: run.curves).values()
    assert band.x[-1] == 1000 * 4 / 2
    later = band.x > 200  # by when every run has logged a score
    np.testing.assert_allclose(band.middle[later], 2 / 1000 * band.x[later] / 2)
    assert (band.low < band.middle).all() and (band.middle < band.high).all()


def test_a_generalist_meets_single_game_agents_at_the_same_steps_per_game():
    runs = [made_up_run(rising(1 / 1000), [game], steps=4000, points=4) for game in GAMES]
    runs.append(made_up_run(rising(1 / 1000), GAMES, steps=3000, points=3))
    assert common_step(runs) == 3000
    found = compare_at(grouped(runs), 3000)
    iqms = {label: each["iqm"].value for label, each in found.aggregates().items()}
    assert iqms == pytest.approx({"games_per_run=1": 1.5, "games_per_run=2": 3})


def test_a_step_takes_evaluations_only_if_every_run_has_one_there():
    runs = [made_up_run(rising(1), ["Own-v0"], points=100, seed=seed) for seed in (0, 1)]
    evaluated, trained = (compare_at(grouped(runs), step) for step in (500, 600))
    assert "evaluator" in evaluated.source and "training" in trained.source
    assert evaluated.finals[runs[0].location] == {"Own-v0": 501}
    assert trained.finals[runs[0].location] == {"Own-v0": np.mean([580, 590, 600])}


def test_several_games_with_no_human_score_are_min_max_normalised():
    def score(factor):
        return lambda game, steps: factor * (steps - 25) * (1 if game == "A-v0" else 100)

    runs = [
        made_up_run(score(factor), ["A-v0", "B-v0"], f"learner.lr={factor}", evaluations=0)
        for factor in (1, 4)
    ]
    found = compared(runs)
    assert [each["iqm"].value for each in found.aggregates().values()] == [0.25, 1]
    assert found.improvements == {("learner.lr=4.0", "learner.lr=1.0"): (1, None)}


def test_groups_with_no_game_in_common_have_no_aggregates():
    runs = [made_up_run(rising(1), [g], f"learner.lr={n}") for n, g in [(1, "A-v0"), (2, "B-v0")]]
    found = compared(runs)
    assert not (found.aggregates() or found.profiles or found.improvements)


def test_offline_runs_of_one_game_are_compared_raw_and_by_updates():
    runs = [
        made_up_run(
            rising(gain + seed),
            ["Own-v0"],
            *("data.paths=data", f"env.kwargs.text=<b>{gain}"),
            steps=steps,
            points=4,
            evaluations=0,
            seed=seed,
        )
        for gain, steps in [(1, 2000), (5, 1000)]
        for seed in range(3)
    ]
    for run in runs:
        run.evaluations["puzzles"] = Curve(*np.array([[1000], [1], [0.125]]), True)
    files = report_files(compared(runs))
    page = files["index.html"].decode()
    assert "env.kwargs.text=&lt;b&gt;5" in page and "<b>" not in page
    assert "human-normalised" not in page and "puzzles" in page and "0.125" in page
    assert [float(row["value"]) for row in rows(files["aggregates.csv"])] == [4000, 6000]
    assert [float(r["value"]) for r in rows(files["common_step_aggregates.csv"])] == [2000, 6000]
    curve = [(float(r["updates"]), float(r["iqm"])) for r in rows(files["iqm_by_updates.csv"])]
    assert curve[:4] == [(updates, 2 * updates) for updates in (500, 1000, 1500, 2000)]
    (pair,) = rows(files["improvement.csv"])  # 5, 6 and 7 against 2, 4 and 6
    assert pair["x"].endswith("5") and float(pair["probability"]) == pytest.approx(7.5 / 9)
    assert {"profiles.pdf", "improvement.pdf", "evaluations_by_updates.pdf"} <= files.keys()
