"""Final scores by group and game, and their aggregates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from distrl.analysis.runs import Run, grouped
from distrl.metrics.counters import RECENT_EPISODES
from distrl.policy import Policy
from distrl.scores import Estimate, mean_of, over_runs
from distrl.storage.checkpoints import read_weights
from distrl.tasks.atari.catalog import human_normalised, reference_scores


@dataclass(frozen=True)
class Comparison:
    """The final scores of runs, in groups that share their settings."""

    groups: dict[str, list[Run]]
    finals: dict[str, dict[str, float]]  # by a run's location and game
    source: str  # of the finals, in words

    @property
    def games(self) -> list[str]:
        """Every game that any of the runs plays."""
        runs = (run for group in self.groups.values() for run in group)
        return list(dict.fromkeys(game for run in runs for game in run.config.env.games))

    def scores(self, label: str, game: str) -> list[float]:
        """Returns the final score on a game of each of a group's runs that has one."""
        finals = (self.finals[run.location] for run in self.groups[label])
        return [scores[game] for scores in finals if game in scores]

    def score(self, label: str, game: str) -> Estimate | None:
        """Returns a group's mean score on a game with its interval, or None if it has none."""
        return mean_of(scores) if (scores := self.scores(label, game)) else None

    def left_out(self) -> dict[str, str]:
        """Returns the games that no group's aggregates count, each with the reason."""
        return {
            game: "no score in some group" if reference_scores(game) else "no human score"
            for game in self.games
            if not (reference_scores(game) and all(self.scores(k, game) for k in self._ranked()))
        }

    def aggregates(self) -> dict[str, dict[str, Estimate]]:
        """Returns human-normalised aggregates by group and name, or nothing if no game counts."""
        left_out = self.left_out()
        counted = [game for game in self.games if game not in left_out]
        return {
            k: over_runs(human_normalised({g: np.array(self.scores(k, g)) for g in counted}))
            for k in (self._ranked() if counted else ())
        }

    def _ranked(self) -> list[str]:
        """Returns the groups that play any game with a human score."""
        return [
            label
            for label, runs in self.groups.items()
            if any(reference_scores(game) for run in runs for game in run.config.env.games)
        ]


def compare(
    runs: Sequence[Run], episodes: int | None, trust_code: bool, say: Callable[[str], object]
) -> Comparison:
    """Groups runs and finds their final scores, by playing `episodes` episodes if that is given.

    All scores come from one source, since training and evaluation scores differ.
    """
    if episodes:
        source = f"{episodes} episodes of each game, played by each run's final weights"
        finals = []
        for run in runs:
            say(f"Playing {run.location}.")
            policy = Policy(read_weights(run.location, say), trust_code)
            finals.append(policy.evaluate(episodes)["scores"])
    elif all(run.evaluated for run in runs):
        counts = sorted({run.summary["evaluation"]["episodes"] for run in runs})
        source = f"the evaluator's {' or '.join(map(str, counts))} episodes of each game, "
        source += "played by each run's final weights"
        finals = [run.evaluated for run in runs]
    else:
        source = f"each run's last {RECENT_EPISODES} training episodes, exploration included"
        if any(run.config.offline for run in runs):
            source += ", or an offline run's last evaluation"
        source += "; `distrl report --episodes N` plays the final weights instead"
        finals = [run.summary["scores"] for run in runs]
    by_run = {run.location: scores for run, scores in zip(runs, finals, strict=True)}
    return Comparison(grouped(runs), by_run, source)
