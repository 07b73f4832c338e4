"""Statistics of scores over runs and games, with their intervals (Agarwal et al. 2021)."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 5000
_CURVE_RESAMPLES = 2000  # for each point of a curve
Aggregate = Callable[[Sequence[np.ndarray]], np.ndarray]  # each game's (..., runs) to (...)


class Estimate(NamedTuple):
    """A statistic with its confidence interval."""

    value: float
    interval: tuple[float, float] | None  # 95%; None if there was nothing to resample

    def text(self, style: str = "z,.2f") -> str:
        """Formats the value, and then the interval in brackets."""
        if self.interval is None:
            return f"{self.value:{style}}"
        return f"{self.value:{style}} [{self.interval[0]:{style}}, {self.interval[1]:{style}}]"


def interquartile_mean(values: ArrayLike) -> np.ndarray:
    """The mean of the middle half of the last axis, cut as in rliable."""
    ordered = np.sort(values)
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def _pooled(games: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(games, axis=-1)


AGGREGATES: dict[str, Aggregate] = {
    "iqm": lambda games: interquartile_mean(_pooled(games)),
    "median": lambda games: np.median([runs.mean(axis=-1) for runs in games], axis=0),
    "optimality_gap": lambda games: np.maximum(1 - _pooled(games), 0).mean(axis=-1),
}
LABELS = {"iqm": "IQM", "median": "Median", "optimality_gap": "Optimality gap"}


def mean_of(values: Sequence[float]) -> Estimate:
    """The mean, with a bootstrap interval."""
    (means,) = _resampled_means([values])
    return _estimate(np.mean(values), means, len(values))


def over_runs(scores: Mapping[str, np.ndarray]) -> dict[str, Estimate]:
    """The aggregates of several runs' scores by game, with stratified bootstrap intervals."""
    games = list(scores.values())
    draws = _drawn_runs(games, _RESAMPLES, np.random.default_rng(0))
    resampled = [runs[drawn] for runs, drawn in zip(games, draws, strict=True)]
    return _aggregated(games, resampled, min(map(len, games)))


def iqm_curve(scores: Mapping[str, np.ndarray]) -> list[Estimate]:
    """The IQM at each point of a curve, from each game's (runs, points) scores."""
    pooled, drawn, runs = _pooled_runs(scores)
    return [
        _estimate(interquartile_mean(point), interquartile_mean(point[drawn]), runs)
        for point in pooled.T
    ]


def performance_profile(scores: Mapping[str, np.ndarray], thresholds: ArrayLike) -> list[Estimate]:
    """For each threshold, the share of all scores, one for each game and run, that are above it."""
    pooled, drawn, runs = _pooled_runs(scores)
    resampled = pooled[drawn]
    return [
        _estimate(np.mean(pooled > threshold), np.mean(resampled > threshold, axis=1), runs)
        for threshold in np.asarray(thresholds)
    ]


def probability_of_improvement(
    first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]
) -> Estimate:
    """The chance that a run of `first` beats a run of `second` on a game picked at random.

    A tie counts as half. The interval resamples the two sides' runs independently.
    """
    rng, chances, resampled = np.random.default_rng(0), [], []
    for game, runs in first.items():
        wins = (np.sign(runs[:, None] - second[game]) + 1) / 2
        # How often a resample draws each run, as a share of its draws.
        rows, columns = (rng.multinomial(n, [1 / n] * n, _RESAMPLES) / n for n in wins.shape)
        chances.append(wins.mean())
        resampled.append((rows @ wins * columns).sum(axis=1))
    fewest = min(len(side[game]) for side in (first, second) for game in first)
    return _estimate(np.mean(chances), np.mean(resampled, axis=0), fewest)


def over_episodes(scores: Mapping[str, np.ndarray]) -> dict[str, Estimate]:
    """The aggregates of one run's episodes by game, with intervals from resampling the episodes."""
    games = list(scores.values())
    means = [episodes.mean(keepdims=True) for episodes in games]
    resampled = [each[:, None] for each in _resampled_means(games)]
    return _aggregated(means, resampled, min(map(len, games)))


def _aggregated(
    games: Sequence[np.ndarray], resampled: Sequence[np.ndarray], count: int
) -> dict[str, Estimate]:
    return {name: _estimate(f(games), f(resampled), count) for name, f in AGGREGATES.items()}


def _drawn_runs(
    games: Sequence[np.ndarray], resamples: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """A stratified bootstrap: for each game, (resamples, runs) indices of its own runs."""
    return [rng.integers(len(runs), size=(resamples, len(runs))) for runs in games]


def _pooled_runs(scores: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray, int]:
    """All games' runs in one array, a stratified bootstrap of its rows, and the fewest runs."""
    games = list(scores.values())
    counts = [len(runs) for runs in games]
    draws = _drawn_runs(games, _CURVE_RESAMPLES, np.random.default_rng(0))
    rows = _pooled(draws) + np.repeat(np.cumsum(counts) - counts, counts)
    return np.concatenate(games), rows, min(counts)


def _resampled_means(groups: Sequence[ArrayLike]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    # A column at a time, so that memory does not grow with the episodes.
    return [
        np.asarray(sum(rng.choice(values, _RESAMPLES) for _ in values)) / len(values)
        for values in map(np.asarray, groups)
    ]


def _estimate(value: ArrayLike, resampled: np.ndarray, count: int) -> Estimate:
    low, high = np.percentile(resampled, [2.5, 97.5]).tolist()
    return Estimate(float(np.asarray(value)), (low, high) if count > 1 else None)
