"""Combines the curves of several runs, which were logged at different steps, into one."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from distrl.analysis.runs import Curve, Run
from distrl.scores import Estimate, iqm_curve

SLACK = 1.05  # runs on one budget end at slightly different points
RECENT_SHARE = 0.05  # of the steps so far, over which training scores count as the latest
_POINTS = 40

Played = tuple[Run, Curve]


class Band(NamedTuple):
    """A line with a shaded range around it."""

    x: np.ndarray
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, estimates: Sequence[Estimate]) -> Self:
        """Returns the line through the estimates, within their confidence intervals."""
        rows = [(value, *(interval or (value, value))) for value, interval in estimates]
        return cls(x, *np.transpose(rows))


def by_experience(run: Run, curve: Curve) -> np.ndarray:
    """Returns a curve's positions in frames or steps of each game, or in updates."""
    return run.experience(curve.steps)


def mean_curve(played: Sequence[Played], axis: Callable[[Run, Curve], np.ndarray]) -> Band:
    """Returns the runs' mean score in a band from the lowest to the highest, as far as any goes."""
    lines = [(axis(run, curve), curve.scores) for run, curve in played]
    first, last = min(x[0] for x, _ in lines), max(x[-1] for x, _ in lines)
    grid = _grid(first, last, played)
    scores = np.array([_resampled(x, y, grid) for x, y in lines])
    spans = [(float(x[0]), float(x[-1])) for x, _ in lines]
    is_outside = np.array([(grid > SLACK * end) | (SLACK * grid < start) for start, end in spans])
    has_any = ~is_outside.all(axis=0)
    scores = np.where(is_outside, np.nan, scores)[:, has_any]
    return Band(grid[has_any], np.nanmean(scores, 0), np.nanmin(scores, 0), np.nanmax(scores, 0))


def iqm_band(
    games: Mapping[str, Sequence[Played]], scaled: Callable[[str, np.ndarray], np.ndarray]
) -> Band:
    """Returns the IQM over games and runs, with its interval, as far as the shortest run goes.

    Every point counts the same runs, so that the line never moves because one has dropped out.
    """
    played = [each for runs in games.values() for each in runs]
    firsts = [by_experience(run, curve)[0] for run, curve in played]
    if played[0][1].is_evaluation:
        last = min(by_experience(run, curve)[-1] for run, curve in played)
        first = min(max(firsts), last)
    else:  # a training episode's score stands for all the steps that it took
        last = min(run.experience(max(run.steps, curve.steps[-1])) for run, curve in played)
        first = min(firsts)
    grid = _grid(first, last, played)
    scores = {
        game: scaled(
            game, np.array([_resampled(by_experience(r, c), c.scores, grid) for r, c in runs])
        )
        for game, runs in games.items()
    }
    return Band.of(grid, iqm_curve(scores))


def score_at(curve: Curve, step: float) -> float | None:
    """Returns the score at a step, or None if the curve has only begun after it.

    Training scores are averaged over the last steps before it. Evaluations are interpolated, as
    are training scores if no episode ended in those steps.
    """
    if curve.steps[0] > SLACK * step:
        return None
    is_recent = (curve.steps > (1 - RECENT_SHARE) * step) & (curve.steps <= step)
    if is_recent.any() and not curve.is_evaluation:
        return float(curve.scores[is_recent].mean())
    return float(np.interp(step, curve.steps, curve.scores))


def _grid(first: float, last: float, played: Sequence[Played]) -> np.ndarray:
    """Even positions, no more of them than the longest curve has points."""
    count = min(_POINTS, max(len(curve.steps) for _, curve in played))
    if count == 1 and last <= SLACK * first:
        return np.array([last])
    return np.unique(np.linspace(first, last, max(count, 2)))


def _resampled(x: np.ndarray, y: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """The mean of y around each position, or where fewer than two points are near, its line."""
    reach = (grid[1] - grid[0]) / 2 if len(grid) > 1 else 0
    starts, ends = np.searchsorted(x, [grid - reach, grid + reach], side="right")
    sums, counts = np.concatenate([[0], np.cumsum(y)]), ends - starts
    means = (sums[ends] - sums[starts]) / np.maximum(counts, 1)
    return np.where(counts > 1, means, np.interp(grid, x, y))
