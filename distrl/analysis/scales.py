"""Puts the scores of different games on one scale, so that they can be aggregated."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from distrl.analysis.runs import Run
from distrl.scores import LABELS
from distrl.tasks.atari.catalog import reference_scores


class Scale(NamedTuple):
    """A way of normalising scores."""

    name: str
    meaning: str  # a sentence for the report's reader
    aggregates: tuple[str, ...]  # those that make sense on it
    anchors: dict[str, tuple[float, float]]  # by game, the raw scores that become 0 and 1

    def scaled(self, game: str, scores: np.ndarray) -> np.ndarray:
        """Normalises a game's raw scores."""
        zero, one = self.anchors[game]
        return (scores - zero) / (one - zero)


def choose_scale(finals: Mapping[str, Sequence[float]], runs: Sequence[Run]) -> Scale:
    """Returns the scale for the games of `finals`, which holds all of their final scores."""
    if human := {game: pair for game in finals if (pair := reference_scores(game))}:
        meaning = "Scores are human-normalised: 0 is random play and 1 is human."
        return Scale("human-normalised score", meaning, tuple(LABELS), human)
    if len(finals) <= 1:
        meaning = "Scores are raw, since there is one game and it has no human score."
        return Scale("raw score", meaning, ("iqm",), dict.fromkeys(finals, (0, 1)))
    anchors = {}
    for game, scores in finals.items():
        curves = (each[game] for r in runs for each in (r.curves, r.evaluations) if game in each)
        seen = np.concatenate([scores, *(curve.scores for curve in curves)])
        anchors[game] = seen.min(), seen.max() if np.ptp(seen) else seen.min() + 1
    meaning = (
        "These games have no human score, so scores are min-max normalised: 0 is the lowest that "
        "any of these runs logged on a game, and 1 the highest. They compare only within this page."
    )
    return Scale("min-max normalised score", meaning, ("iqm", "median"), anchors)
