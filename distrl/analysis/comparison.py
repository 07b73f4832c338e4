"""Runs' scores by group and game, and the statistics that compare the groups."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from distrl.analysis.curves import RECENT_SHARE, SLACK, Band, iqm_band, score_at
from distrl.analysis.runs import Curve, Run, grouped
from distrl.analysis.scales import Scale, choose_scale
from distrl.errors import InputError
from distrl.metrics.counters import RECENT_EPISODES
from distrl.policy import Policy
from distrl.scores import (
    Estimate,
    mean_of,
    over_runs,
    performance_profile,
    probability_of_improvement,
)
from distrl.storage.checkpoints import read_weights
from distrl.tasks.atari.catalog import reference_scores

_THRESHOLDS = 100
_ALL_PAIRS = 5  # with more groups than this, only the best is set against the others


@dataclass(frozen=True)
class Comparison:
    """The scores of runs at their ends or at one step, in groups that share their settings."""

    groups: dict[str, list[Run]]
    finals: dict[str, dict[str, float]]  # by a run's location and game
    source: str  # of the finals, in words

    @cached_property
    def runs(self) -> list[Run]:
        """The runs of all groups."""
        return [run for group in self.groups.values() for run in group]

    @cached_property
    def games(self) -> list[str]:
        """Every game that any of the runs plays."""
        return list(dict.fromkeys(game for run in self.runs for game in run.config.env.games))

    @cached_property
    def scale(self) -> Scale:
        """The scale on which the games that count are aggregated."""
        left_out = self.left_out()
        finals = {
            game: [score for label in self._ranked for score in self.scores(label, game)]
            for game in self.games
            if game not in left_out
        }
        return choose_scale(finals, self.runs)

    def scores(self, label: str, game: str) -> list[float]:
        """Returns the score on a game of each of a group's runs that has one."""
        finals = (self.finals[run.location] for run in self.groups[label])
        return [scores[game] for scores in finals if game in scores]

    def score(self, label: str, game: str) -> Estimate | None:
        """Returns a group's mean score on a game with its interval, or None if it has none."""
        return mean_of(scores) if (scores := self.scores(label, game)) else None

    def scores_by_group(self, game: str) -> dict[str, Estimate]:
        """Returns the mean score on a game of each group that has one."""
        return {label: score for label in self.groups if (score := self.score(label, game))}

    def further_metrics(self) -> dict[str, dict[str, Estimate]]:
        """Returns the mean last value of what else the evaluator measured, by name and group."""
        found: dict[str, dict[str, list[float]]] = {}
        for label, runs in self.groups.items():
            for name, curve in (item for run in runs for item in run.evaluations.items()):
                if name not in self.games:
                    found.setdefault(name, {}).setdefault(label, []).append(curve.scores[-1])
        return {name: {k: mean_of(x) for k, x in own.items()} for name, own in found.items()}

    def left_out(self) -> dict[str, str]:
        """Returns the games that no group's aggregates count, each with the reason."""
        reasons, has_human_scores = {}, any(map(reference_scores, self.games))
        for game in self.games:
            if has_human_scores and not reference_scores(game):
                reasons[game] = "no human score"
            elif not all(self.scores(label, game) for label in self._ranked):
                reasons[game] = "no score in some group"
        return reasons

    def aggregates(self) -> dict[str, dict[str, Estimate]]:
        """Returns the aggregates by group and name, or nothing if no game counts."""
        return self._aggregates

    @cached_property
    def profiles(self) -> dict[str, Band]:
        """Each group's performance profile, or nothing if no group has three scores."""
        pooled = [np.concatenate(list(games.values())) for games in self._scaled.values()]
        if max(map(len, pooled), default=0) < 3:
            return {}
        # A few Atari games are played at a hundred times the human score, and would fill the axis.
        low, high = np.percentile(np.concatenate(pooled), [0, 100 if len(pooled[0]) < 50 else 90])
        margin = 0.02 * (high - low or 1)
        thresholds = np.linspace(low - margin, high + margin, _THRESHOLDS)
        return {
            label: Band.of(thresholds, performance_profile(games, thresholds))
            for label, games in self._scaled.items()
        }

    @cached_property
    def improvements(self) -> dict[tuple[str, str], Estimate]:
        """The probability of improvement for pairs of groups, the one with the higher IQM first."""
        scaled = self._scaled
        best_first = sorted(scaled, key=lambda label: -self._aggregates[label]["iqm"].value)
        return {
            (first, second): probability_of_improvement(scaled[first], scaled[second])
            for first, second in combinations(best_first, 2)
            if len(scaled) <= _ALL_PAIRS or first == best_first[0]
        }

    def iqm_curves(self, curves_of: Callable[[Run], Mapping[str, Curve]]) -> dict[str, Band]:
        """Returns the IQM over training of each group that has a curve for all games that count."""
        bands = {}
        for label in self._scaled:
            games = {
                game: [(r, curves_of(r)[game]) for r in self.groups[label] if game in curves_of(r)]
                for game in self.scale.anchors
            }
            if all(games.values()):
                bands[label] = iqm_band(games, self.scale.scaled)
        return bands

    @cached_property
    def _ranked(self) -> list[str]:
        """The groups that play any game with a human score, or if none does, all groups."""
        return [
            label
            for label, runs in self.groups.items()
            if any(reference_scores(game) for run in runs for game in run.config.env.games)
        ] or list(self.groups)

    @cached_property
    def _scaled(self) -> dict[str, dict[str, np.ndarray]]:
        """The runs' normalised scores, by group and game."""
        games = self.scale.anchors
        return {
            label: {g: self.scale.scaled(g, np.array(self.scores(label, g))) for g in games}
            for label in (self._ranked if games else ())
        }

    @cached_property
    def _aggregates(self) -> dict[str, dict[str, Estimate]]:
        found = {label: over_runs(games) for label, games in self._scaled.items()}
        return {
            k: {name: each[name] for name in self.scale.aggregates} for k, each in found.items()
        }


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
        if all(run.config.offline for run in runs):
            source = "each run's last evaluation"
        source += " (distrl report --episodes N plays the final weights instead)"
        finals = [run.summary["scores"] for run in runs]
    by_run = {run.location: scores for run, scores in zip(runs, finals, strict=True)}
    return Comparison(grouped(runs), by_run, source)


def compare_at(groups: dict[str, list[Run]], step: int) -> Comparison:
    """Compares groups by what their runs logged at a step, and refuses a run that ended before it.

    `step` counts for the runs with the most games. Others are taken at the same steps per game.
    """
    runs = [run for group in groups.values() for run in group]
    most = max(run.games_sharing_steps for run in runs)
    steps = {
        r.location: step if r.config.offline else step * r.games_sharing_steps / most for r in runs
    }
    for run in runs:
        if steps[run.location] > SLACK * run.steps:
            raise InputError(
                f"{run.location} has only reached step {run.steps:,}; "
                f"leave it out, or pick a --step of at most {common_step(runs):,}"
            )
    if all(run.config.offline or _was_evaluated_at(run, steps[run.location]) for run in runs):
        source = f"the evaluator's scores at step {step:,}"
        curves = [run.curves if run.config.offline else run.evaluations for run in runs]
    else:
        source = f"training episodes in the last {RECENT_SHARE:.0%} of the first {step:,} steps, "
        source += "exploration included"
        curves = [run.curves for run in runs]
    finals = {}
    for run, own in zip(runs, curves, strict=True):
        games = (game for game in run.config.env.games if game in own)
        scores = {game: score_at(own[game], steps[run.location]) for game in games}
        finals[run.location] = {game: score for game, score in scores.items() if score is not None}
    return Comparison(groups, finals, source)


def common_step(runs: Sequence[Run]) -> int:
    """Returns the last step that every run has reached, counted as `compare_at` counts."""
    most = max(run.games_sharing_steps for run in runs)
    return min(
        r.steps if r.config.offline else r.steps * most // r.games_sharing_steps for r in runs
    )


def _was_evaluated_at(run: Run, step: float) -> bool:
    return any(
        np.isclose(curve.steps, step, rtol=SLACK - 1).any() for curve in run.evaluations.values()
    )
