"""The report's figures."""

import io
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from distrl.analysis.runs import Curve, Run
from distrl.scores import LABELS, Estimate
from distrl.tasks.atari.catalog import reference_scores
from distrl.tasks.gym.lake import ARROWS

_COLUMNS, _POINTS = 4, 50
_MOST_PANELS = 120  # games; the CSV files have them all
Axis = Callable[[Run, Curve], np.ndarray]


def to_png(figure: Figure) -> bytes:
    """Returns a figure as the bytes of a PNG file."""
    figure.savefig(file := io.BytesIO(), format="png", dpi=110)
    return file.getvalue()


def panels(count: int, labels: Sequence[str] = ()) -> tuple[Figure, list[Axes]]:
    """Returns a figure with a grid of `count` axes, above a legend of `labels`."""
    columns = min(count, _COLUMNS)
    rows, width = math.ceil(count / columns), max(6.4, 3.1 * columns)
    texts = [textwrap.fill(label, int(14 * width)) for label in labels]
    legend = 0.2 * sum(text.count("\n") + 1 for text in texts)
    figure = Figure((width, (2.7 if count > 1 else 3.4) * rows + legend), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.25)
    if labels:
        lines = [Line2D([], [], color=colour(index), linewidth=3) for index in range(len(labels))]
        figure.legend(lines, map(_plain, texts), loc="outside lower center", frameon=False)
    return figure, axes


def colour(index: int) -> tuple[float, float, float, float]:
    """Returns the RGBA colour of the group with this index."""
    return colormaps["tab20"](2 * index % 20 + index // 10 % 2)  # the ten strong ones first


def learning_curves(groups: Mapping[str, Sequence[Run]], axis: Axis, unit: str) -> Figure:
    """Plots each group's mean score by game, in a band from its lowest run to its highest."""
    named = (game for runs in groups.values() for run in runs for game in run.config.env.games)
    games = list(dict.fromkeys(named))[:_MOST_PANELS]
    figure, grid = panels(len(games), list(groups))
    for axes, game in zip(grid, games, strict=True):
        for index, runs in enumerate(groups.values()):
            played = [(run, run.curves[game]) for run in runs if game in run.curves]
            if lines := [_smoothed(axis(run, curve), curve.scores) for run, curve in played]:
                x, y = _aligned(lines)
                marker = "o" if len(x) < 12 else None
                axes.plot(x, np.nanmean(y, axis=0), color=colour(index), marker=marker, ms=3)
                low, high = np.nanmin(y, axis=0), np.nanmax(y, axis=0)
                axes.fill_between(x, low, high, color=colour(index), alpha=0.18, linewidth=0)
        if not axes.lines:
            axes.text(0.5, 0.5, "no episode ended", ha="center", transform=axes.transAxes)
        _mark_human(axes, game)
        axes.set(title=_plain(game), xlabel=unit, xlim=(0, None))
        axes.locator_params("x", nbins=5)
        if axes.get_xlim()[1] > 1000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in grid[::_COLUMNS]:
        axes.set_ylabel("score")
    return figure


def aggregate_intervals(aggregates: Mapping[str, Mapping[str, Estimate]]) -> Figure:
    """Plots each group's aggregate scores with their confidence intervals."""
    figure, grid = panels(len(LABELS), list(aggregates))
    figure.set_figheight(figure.get_figheight() - 1.7 + 0.25 * len(aggregates))
    for axes, (name, title) in zip(grid, LABELS.items(), strict=True):
        for index, estimates in enumerate(aggregates.values()):
            value, interval = estimates[name]
            axes.plot(interval or [value] * 2, [index] * 2, color=colour(index), lw=9, alpha=0.4)
            axes.plot(value, index, "o", color=colour(index))
        axes.set(title=title, yticks=[], ylim=(len(aggregates) - 0.4, -0.6))
        axes.spines["left"].set_visible(False)
        axes.locator_params("x", nbins=5)
    return figure


def value_map(q: np.ndarray, rows: Sequence[str] | None) -> Figure:
    """Plots each state's value on the lake whose map is `rows`, or without a map, the Q-table."""
    figure = Figure((5.6, 4.6), layout="constrained")
    axes = figure.add_subplot()
    if rows is None:
        figure.colorbar(axes.imshow(q, aspect="auto", interpolation="nearest"), label="Q-value")
        axes.set(xlabel="action", ylabel="state")
        return figure
    tiles = np.array([list(row) for row in rows])
    values = np.ma.masked_where(np.isin(tiles, ["H", "G"]), q.max(axis=1).reshape(tiles.shape))
    image = axes.imshow(values, cmap=colormaps["viridis"].with_extremes(bad="#e4e4e4"))
    figure.colorbar(image, label="value")
    dark = values < (values.min() + 1.5 * values.max()) / 2.5
    for state, ((y, x), tile) in enumerate(np.ndenumerate(tiles)):
        word = {"H": "hole", "G": "goal"}.get(tile)
        ink = "white" if not word and dark[y, x] else "black"
        text, size = word or ARROWS[q[state].argmax()], (50 if word else 90) / len(rows)
        axes.text(x, y, text, ha="center", va="center", color=ink, size=size)
    axes.set_axis_off()
    return figure


def _smoothed(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the means of x and y over equal spans of x."""
    span = (x / x.max() * _POINTS).astype(int)
    counts = np.bincount(span)
    x, y = (np.bincount(span, values)[counts > 0] / counts[counts > 0] for values in (x, y))
    return x, y


def _aligned(lines: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Interpolates lines at common points, giving (P,) and (runs, P) with NaN past a run's end."""
    x = max((x for x, _ in lines), key=np.max)
    slack = 1.05  # runs on one budget end at slightly different points
    ys = [np.where(x <= slack * own[-1], np.interp(x, own, y), np.nan) for own, y in lines]
    return x, np.array(ys)


def _mark_human(axes: Axes, game: str) -> None:
    """Draws the human score, unless it is so far off that it would flatten the curves."""
    low, high = axes.get_ylim()
    if (reference := reference_scores(game)) and low < reference[1] < 2 * high - low:
        axes.axhline(reference[1], color="grey", linestyle="--", linewidth=1)
        where = axes.get_yaxis_transform()
        axes.text(0.02, reference[1], "human", color="grey", size=8, va="top", transform=where)


def _plain(text: str) -> str:
    return text.replace("$", r"\$")  # else Matplotlib reads it as mathematics
