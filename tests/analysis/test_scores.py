import numpy as np
import pytest
from scipy import stats

from distrl.scores import (
    iqm_curve,
    mean_of,
    over_episodes,
    over_runs,
    performance_profile,
    probability_of_improvement,
)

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


def by_game(scores):
    return dict(enumerate(scores.swapaxes(0, 1)))


def assert_equal_to_rliables(found, values, intervals, within):
    """The references are from rliable 1.2.0, with 4,000 resamples or more."""
    assert [each.value for each in found] == pytest.approx(values, abs=1e-4)
    np.testing.assert_allclose([each.interval for each in found], intervals, atol=within)


def test_the_probability_of_improvement_equals_rliables():
    others = np.vstack([SCORES[:1], 0.6 * SCORES[2:]])  # fewer runs, and one of them ties
    found = probability_of_improvement(by_game(SCORES), by_game(others))
    assert_equal_to_rliables([found], [0.65], [(0.5, 0.7917)], within=0.01)


def test_a_performance_profile_equals_rliables():
    found = performance_profile(by_game(SCORES), [0.25, 0.5, 1, 2, 4])
    intervals = [(0.7, 0.9), (0.4333, 0.7), (0.3, 0.4667), (0.1667, 0.3667), (0, 0.1333)]
    # An interval's ends move in steps of one score in 30.
    assert_equal_to_rliables(found, [0.8, 0.5667, 0.4, 0.2667, 0.0667], intervals, within=0.034)


def test_an_iqm_curve_equals_rliables():
    found = iqm_curve(by_game(SCORES[..., None] ** np.array([0.5, 1, 2])))
    intervals = [(0.7675, 1.0103), (0.6437, 1.1369), (0.5586, 1.8514)]
    assert_equal_to_rliables(found, [0.88358, 0.85625, 1.02312], intervals, within=0.04)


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
