"""The CSV files of a report, which hold the numbers behind its tables and figures."""

from collections.abc import Callable, Mapping

import numpy as np

from distrl.analysis.comparison import Comparison
from distrl.analysis.curves import Band
from distrl.analysis.runs import Curve, Run
from distrl.analysis.spreadsheets import to_csv
from distrl.scores import Estimate
from distrl.tasks.atari.catalog import human_normalised


def scores_csv(comparison: Comparison) -> bytes:
    """Each run's score on each game."""
    rows = [
        (label, run.location, run.config.run.seed, game, x, human_normalised({game: x}).get(game))
        for label, runs in comparison.groups.items()
        for run in runs
        for game, x in comparison.finals[run.location].items()
    ]
    return to_csv(["group", "run", "seed", "game", "score", "human_normalised"], rows)


def curves_csv(comparison: Comparison, curves_of: Callable[[Run], Mapping[str, Curve]]) -> bytes:
    """Every logged point of the runs' curves."""
    rows = [
        (label, run.location, game, int(step), round(seconds, 2), score)
        for label, runs in comparison.groups.items()
        for run in runs
        for game, curve in curves_of(run).items()
        for step, seconds, score in np.transpose(
            [curve.steps, curve.seconds, curve.scores]
        ).tolist()
    ]
    return to_csv(["group", "run", "game", "step", "seconds", "score"], rows)


def aggregates_csv(comparison: Comparison) -> bytes:
    """Each group's aggregates, and the scale that they are on."""
    rows = [
        (label, name, *_cells(estimate), comparison.scale.name)
        for label, estimates in comparison.aggregates().items()
        for name, estimate in estimates.items()
    ]
    return to_csv(["group", "aggregate", "value", "low", "high", "scale"], rows)


def improvements_csv(comparison: Comparison) -> bytes:
    """The probability that a run of group x beats one of group y."""
    rows = [(*pair, *_cells(estimate)) for pair, estimate in comparison.improvements.items()]
    return to_csv(["x", "y", "probability", "low", "high"], rows)


def bands_csv(bands: Mapping[str, Band], x: str, y: str) -> bytes:
    """The points of each group's line, in the columns `x` and `y`, with their intervals."""
    rows = [(label, *row) for label, band in bands.items() for row in np.transpose(band).tolist()]
    return to_csv(["group", x, y, "low", "high"], rows)


def _cells(estimate: Estimate) -> tuple[float | None, ...]:
    return estimate.value, *(estimate.interval or (None, None))
