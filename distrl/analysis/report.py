"""Writes the page of `distrl report`, with its figures and numbers as files beside it."""

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from operator import attrgetter
from os import PathLike
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from distrl.analysis import charts, report_tables
from distrl.analysis.comparison import Comparison, common_step, compare, compare_at
from distrl.analysis.curves import SLACK, Band, by_experience, mean_curve
from distrl.analysis.runs import Curve, Run, differences, grouped, read_runs
from distrl.errors import InputError
from distrl.scores import LABELS
from distrl.storage.outputs import check_writable, write_files
from distrl.tasks.atari.catalog import human_normalised
from distrl.tasks.gym import envs as gym
from distrl.tasks.gym.lake import Lake

PAGE = "index.html"
_MOST_PANELS = 120  # games; the CSV files have them all
_PIXELS_PER_INCH = 100  # on the page

CurvesOf = Callable[[Run], Mapping[str, Curve]]
_TRAINING: CurvesOf = attrgetter("curves")
_EVALUATION: CurvesOf = attrgetter("evaluations")


class Picture(NamedTuple):
    """A figure as the page shows it."""

    name: str  # of its files, without their suffixes
    png: str  # in base64
    width: int


def write_report(
    run_dirs: Sequence[str | PathLike[str]],
    out: str | PathLike[str],
    say: Callable[[str], object],
    episodes: int | None = None,
    trust_code: bool = False,
    step: int | None = None,
) -> Comparison:
    """Compares runs, writes the report to the folder `out`, and returns the comparison.

    With `step`, runs are compared by their scores at that step, and not by their final ones.
    """
    if episodes and step:
        raise InputError("--episodes plays the final weights, so it cannot be used with --step")
    check_writable(f"{out}/{PAGE}")
    runs = read_runs(run_dirs, say)
    if step:
        comparison = compare_at(grouped(runs, by_status=False), step)
    else:
        comparison = compare(runs, episodes, trust_code, say)
    write_files(out, report_files(comparison, at_ends=not step))
    return comparison


def report_files(comparison: Comparison, at_ends: bool = True) -> dict[str, bytes]:
    """Returns a report's files by name. `at_ends` says whether the scores are final ones."""
    report, runs = _Report(comparison), comparison.runs
    by_run = dict(zip((run.location for run in runs), differences(runs, at_ends), strict=True))
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html").render(
        comparison=comparison,
        labels=LABELS,
        human_normalised=human_normalised,
        settings=[by_run[group[0].location] for group in comparison.groups.values()],
        at_common_step=report.at_common_step() if at_ends else None,
        further_metrics=comparison.further_metrics() if at_ends else {},
        aggregates=report.aggregates(),
        training_iqm=list(report.iqm_curves("iqm", _TRAINING)),
        evaluation_iqm=list(report.iqm_curves("evaluation_iqm", _EVALUATION)),
        profiles=report.profiles(),
        improvements=report.improvements(),
        training_curves=list(report.game_curves("curves", _TRAINING)),
        evaluation_curves=list(report.game_curves("evaluations", _EVALUATION)),
        curves_by_time=report.curves_by_time(),
        q_tables=list(report.q_tables()),
    )
    return report.files | {PAGE: page.encode(errors="replace")}


class _Report:
    """Draws the page's figures, and gathers them and their numbers in `files`."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._runs = comparison, comparison.runs
        self._labels, self._scale = list(comparison.groups), comparison.scale.name
        self._units = list(dict.fromkeys(run.unit for run in self._runs))
        self.files = {
            "scores.csv": report_tables.scores_csv(comparison),
            "aggregates.csv": report_tables.aggregates_csv(comparison),
            "curves.csv": report_tables.curves_csv(comparison, _TRAINING),
            "evaluations.csv": report_tables.curves_csv(comparison, _EVALUATION),
        }

    def at_common_step(self) -> Comparison | None:
        """The comparison at the last step that all runs reached, if some went well past it."""
        ends = [run.experience(run.steps) for run in self._runs]
        if len(self._units) > 1 or not 0 < SLACK * min(ends) < max(ends):
            return None
        comparison = compare_at(self._comparison.groups, common_step(self._runs))
        if not comparison.aggregates():
            return None
        self.files["common_step_scores.csv"] = report_tables.scores_csv(comparison)
        self.files["common_step_aggregates.csv"] = report_tables.aggregates_csv(comparison)
        return comparison

    def aggregates(self) -> Picture | None:
        """The aggregates' intervals, unless there is only one run."""
        if len(self._runs) == 1 or not (aggregates := self._comparison.aggregates()):
            return None
        figure = charts.aggregate_intervals(aggregates, self._labels, self._scale)
        return self._picture("aggregates", figure)

    def iqm_curves(self, name: str, curves_of: CurvesOf) -> Iterator[Picture]:
        """The IQM against experience, in a figure for each unit of experience."""
        bands, groups = self._comparison.iqm_curves(curves_of), self._comparison.groups
        for unit in self._units:
            if own := {
                label: band for label, band in bands.items() if groups[label][0].unit == unit
            }:
                self.files[f"{name}_by_{unit}.csv"] = report_tables.bands_csv(own, unit, "iqm")
                figure = charts.iqm_curves(own, self._labels, self._axis_title(unit), self._scale)
                yield self._picture(f"{name}_by_{unit}", figure)

    def profiles(self) -> Picture | None:
        """The performance profiles, if there are enough scores."""
        if not (bands := self._comparison.profiles):
            return None
        self.files["profiles.csv"] = report_tables.bands_csv(bands, "threshold", "share")
        return self._picture("profiles", charts.profiles(bands, self._labels, self._scale))

    def improvements(self) -> Picture | None:
        """The probabilities of improvement, unless each group has but a score or two."""
        if not (self._comparison.profiles and (pairs := self._comparison.improvements)):
            return None
        self.files["improvement.csv"] = report_tables.improvements_csv(self._comparison)
        return self._picture("improvement", charts.improvements(pairs, self._labels))

    def game_curves(self, name: str, curves_of: CurvesOf) -> Iterator[Picture]:
        """Each game's curves against experience, in a figure for each unit of experience."""
        for unit in self._units:
            runs = [run for run in self._runs if run.unit == unit]
            if figure := self._panels(runs, curves_of, by_experience, self._axis_title(unit)):
                yield self._picture(f"{name}_by_{unit}", figure)

    def curves_by_time(self) -> Picture | None:
        """Each game's learning curves against the time spent training."""
        is_long = max(run.summary["seconds"] for run in self._runs) > 120
        unit, seconds = ("minutes", 60) if is_long else ("seconds", 1)
        figure = self._panels(self._runs, _TRAINING, lambda _, c: c.seconds / seconds, unit)
        return self._picture("curves_by_time", figure) if figure else None

    def q_tables(self) -> Iterator[tuple[Run, Picture]]:
        """Each tabular run, with a picture of its values."""
        for number, run in enumerate((run for run in self._runs if "q_table" in run.summary), 1):
            figure = charts.value_map(np.array(run.summary["q_table"]), _lake_rows(run))
            yield run, self._picture(f"values_{number}", figure)

    def _panels(
        self,
        runs: Sequence[Run],
        curves_of: CurvesOf,
        axis: Callable[[Run, Curve], np.ndarray],
        title: str,
    ) -> Figure | None:
        """A panel for each game, and for each other figure that the runs have a curve of."""
        logged = [name for run in runs for name in curves_of(run)]
        games = [game for run in runs for game in run.config.env.games]
        names = dict.fromkeys(games + logged if set(games) & set(logged) else logged)
        shown = {run.location for run in runs}
        panels: dict[str, dict[str, Band]] = {}
        for name in list(names)[:_MOST_PANELS]:
            panels[name] = {}
            for label, group in self._comparison.groups.items():
                having = (run for run in group if run.location in shown and name in curves_of(run))
                if played := [(run, curves_of(run)[name]) for run in having]:
                    panels[name][label] = mean_curve(played, axis)
        return charts.game_curves(panels, self._labels, title) if panels else None

    def _axis_title(self, unit: str) -> str:
        is_shared = any(run.games_sharing_steps > 1 for run in self._runs if run.unit == unit)
        return f"{unit} per game" if is_shared else unit

    def _picture(self, name: str, figure: Figure) -> Picture:
        png, pdf = charts.to_png_and_pdf(figure)
        self.files |= {f"{name}.png": png, f"{name}.pdf": pdf}
        width = round(_PIXELS_PER_INCH * figure.get_figwidth())
        return Picture(name, base64.b64encode(png).decode(), width)


def _lake_rows(run: Run) -> list[str] | None:
    """Returns a lake's map, only for Gymnasium's own ids: another env may be untrusted code."""
    game = run.config.env.games[0]
    if game not in ("FrozenLake-v1", "FrozenLake8x8-v1"):
        return None
    with closing(gym.make(game, run.config.env)) as env:
        lake = Lake.of(env)
    return lake.rows if lake else None
