"""Writes the page of `distrl report`, with its figures and numbers as files beside it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from os import PathLike

import numpy as np
from matplotlib.figure import Figure

from distrl.analysis import charts
from distrl.analysis.comparison import Comparison, compare
from distrl.analysis.markup import Cell, image, page, table, tag, to_csv
from distrl.analysis.runs import Curve, Run, differences, read_runs
from distrl.scores import LABELS
from distrl.storage.outputs import check_writable, write_files
from distrl.tasks.atari.catalog import ACTIONS, human_normalised, rom_of
from distrl.tasks.gym import envs as gym
from distrl.tasks.gym.lake import Lake

PAGE = "index.html"


def write_report(
    run_dirs: Sequence[str | PathLike[str]],
    out: str | PathLike[str],
    say: Callable[[str], object],
    episodes: int | None = None,
    trust_code: bool = False,
) -> Comparison:
    """Compares runs, writes the report to the folder `out`, and returns the comparison."""
    check_writable(f"{out}/{PAGE}")
    comparison = compare(read_runs(run_dirs, say), episodes, trust_code, say)
    report = _Report(comparison)
    sections = report.overall(), report.by_game(), report.curves(), report.tables(), report.runs()
    html = page("distrl report", [part for section in sections for part in section])
    write_files(out, report.files | _csv_files(comparison) | {PAGE: html.encode(errors="replace")})
    return comparison


class _Report:
    """Builds the page. Each section yields its HTML, and leaves its figures in `files`."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._groups = comparison, comparison.groups
        self._runs = [run for group in self._groups.values() for run in group]
        self.files: dict[str, bytes] = {}

    def overall(self) -> Iterator[str]:
        """Yields the section of aggregates over all games."""
        yield tag("p", f"Final scores are from {self._comparison.source}.")
        yield tag("h2", "Over all games")
        if aggregates := self._comparison.aggregates():
            yield tag(
                "p",
                "Human-normalised: 0 is random play and 1 is human. A lower optimality gap is "
                "better. Brackets and bars are 95% intervals from a stratified bootstrap over "
                "runs; a single run has none.",
            )
            rows = [
                [label, str(len(self._groups[label])), *(e.text() for e in estimates.values())]
                for label, estimates in aggregates.items()
            ]
            yield table(["Settings", "Runs", *LABELS.values()], rows)
            if len(self._runs) > 1:
                yield self._figure("aggregates", charts.aggregate_intervals(aggregates))
        left_out = self._comparison.left_out()
        for reason in dict.fromkeys(left_out.values()):
            games = ", ".join(game for game in left_out if left_out[game] == reason)
            yield tag("p", f"Left out of the aggregates, with {reason}: {games}.")

    def by_game(self) -> Iterator[str]:
        """Yields the table of each group's score on each game."""

        def cell(label: str, game: str) -> str:
            if (score := self._comparison.score(label, game)) is None:
                return "none"
            normalised = human_normalised({game: score.value}).get(game)
            return score.text() + ("" if normalised is None else f" ({normalised:z.2f})")

        def title(game: str) -> str:
            return f"{game} (left out)" if game in left_out else game

        left_out = self._comparison.left_out()
        yield tag("h2", "By game")
        yield tag("p", "The mean raw score over runs [95% interval] (human-normalised).")
        rows = [
            [title(game), *(cell(g, game) for g in self._groups)] for game in self._comparison.games
        ]
        yield table(["Game", *self._groups], rows)

    def curves(self) -> Iterator[str]:
        """Yields the learning curves, against experience and against time."""
        yield tag("h2", "Learning curves")
        yield tag(
            "p",
            "Training scores, or for offline runs the evaluator's. A line is the mean over runs, "
            "and its band spans them. Frames and steps count all of a run's games.",
        )
        for unit in dict.fromkeys(map(_unit, self._runs)):
            groups = {k: [r for r in runs if _unit(r) == unit] for k, runs in self._groups.items()}
            figure = charts.learning_curves(groups, _experience, unit)
            yield self._figure(f"curves_by_{unit}", figure)
        long = max(run.summary["seconds"] for run in self._runs) > 120
        unit, seconds = ("minutes", 60) if long else ("seconds", 1)
        figure = charts.learning_curves(self._groups, lambda _, c: c.seconds / seconds, unit)
        yield self._figure("curves_by_time", figure)

    def tables(self) -> Iterator[str]:
        """Yields a picture of each tabular run's values."""
        for number, run in enumerate((run for run in self._runs if "q_table" in run.summary), 1):
            yield tag("h2", f"The Q-table of {run.location}")
            if (success := run.summary["success_rate"]) is not None:
                optimal = run.summary["optimal_success_rate"]
                text = f"It reaches the goal in {success:.1%} of episodes"
                yield tag("p", f"{text}, and the optimal policy in {optimal:.1%}.")
            figure = charts.value_map(np.array(run.summary["q_table"]), _lake_rows(run))
            yield self._figure(f"values_{number}", figure)

    def runs(self) -> Iterator[str]:
        """Yields the list of runs, and the settings in which they differ."""

        def row(label: str, run: Run) -> list[str]:
            counts = (f"{run.summary[key]:,}" for key in ("env_steps", "updates"))
            status, minutes = run.summary["status"], f"{run.summary['seconds'] / 60:,.1f}"
            return [f"{run.location} ({label})", str(run.config.run.seed), status, *counts, minutes]

        yield tag("h2", "Runs")
        rows = [row(label, run) for label, runs in self._groups.items() for run in runs]
        yield table(["Run", "Seed", "Status", "Steps", "Updates", "Minutes"], rows)
        by_run = dict(zip((r.location for r in self._runs), differences(self._runs), strict=True))
        by_group = [by_run[runs[0].location] for runs in self._groups.values()]
        if by_group[0]:
            yield tag("h2", "Settings that differ")
            rows = [[key, *(own[key] for own in by_group)] for key in by_group[0]]
            yield table(["Setting", *self._groups], rows)

    def _figure(self, name: str, figure: Figure) -> str:
        self.files[f"{name}.png"] = png = charts.to_png(figure)
        return image(png, name.replace("_", " "))


def _unit(run: Run) -> str:
    game = run.config.env.games[0]
    return "updates" if run.config.offline else "frames" if rom_of(game) in ACTIONS else "steps"


def _experience(run: Run, curve: Curve) -> np.ndarray:
    return curve.steps * (4 if _unit(run) == "frames" else 1)


def _lake_rows(run: Run) -> list[str] | None:
    """Returns a lake's map, only for Gymnasium's own ids: another env may be untrusted code."""
    game = run.config.env.games[0]
    if game not in ("FrozenLake-v1", "FrozenLake8x8-v1"):
        return None
    with closing(gym.make(game, run.config.env)) as env:
        lake = Lake.of(env)
    return lake.rows if lake else None


def _csv_files(comparison: Comparison) -> dict[str, bytes]:
    runs = [(label, run) for label, group in comparison.groups.items() for run in group]
    scores = [
        (
            label,
            run.location,
            run.config.run.seed,
            game,
            score,
            human_normalised({game: score}).get(game),
        )
        for label, run in runs
        for game, score in comparison.finals[run.location].items()
    ]
    curves = [
        (label, run.location, game, int(step), round(seconds, 2), score)
        for label, run in runs
        for game, curve in run.curves.items()
        for step, seconds, score in np.transpose(curve).tolist()
    ]
    aggregates: list[Sequence[Cell]] = [
        (label, name, value, *(interval or (None, None)))
        for label, estimates in comparison.aggregates().items()
        for name, (value, interval) in estimates.items()
    ]
    return {
        "scores.csv": to_csv(["group", "run", "seed", "game", "score", "human_normalised"], scores),
        "curves.csv": to_csv(["group", "run", "game", "step", "seconds", "score"], curves),
        "aggregates.csv": to_csv(["group", "aggregate", "value", "low", "high"], aggregates),
    }
