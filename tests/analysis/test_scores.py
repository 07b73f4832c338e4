import numpy as np
import pytest
from scipy import stats

from distrl.scores import mean_of, over_episodes, over_runs

# 5 runs of 6 games.
SCORES = np.random.default_rng(0).gamma(2, [0.1, 0.2, 0.4, 0.6, 1, 3], (5, 6)).round(3)
# What rliable 1.2.0 gives for them, with 50,000 resamples: the value, and its interval.
RLIABLE = {
    "iqm": (0.85625, (0.6414, 1.1389)),
    "median": (0.9066, (0.5111, 1.1524)),
    "optimality_gap": (0.3754, (0.3123, 0.4402)),
}


def test_aggregates_and_intervals_equal_rliables():
    found = over_runs(dict(enumerate(SCORES.T)))
    for name, (value, interval) in RLIABLE.items():
        assert found[name].value == pytest.approx(value, abs=1e-6)
        assert found[name].interval == pytest.approx(interval, abs=0.03 * np.ptp(interval))
    assert found.keys() == RLIABLE.keys()


def test_a_mean_has_scipys_bootstrap_interval():
    values = SCORES.ravel()
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert mean_of(values).interval == pytest.approx(expected, rel=0.03)


def test_aggregates_worked_by_hand():
    episodes = {"a": [0, 0.4], "b": [0.5, 0.5], "c": [1, 2], "d": [9, 9]}
    found = over_episodes({game: np.array(each) for game, each in episodes.items()})
    assert found["iqm"] == found["median"] == (1, (0.75, 1.25))
    assert found["optimality_gap"].value == pytest.approx((0.8 + 0.5) / 4)
    assert over_runs({"a": np.array([0.3])})["iqm"] == (0.3, None)
