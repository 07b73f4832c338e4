"""The report's figures."""

import io
import math
import textwrap
from collections.abc import Container, Mapping, Sequence

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from distrl.analysis.curves import Band
from distrl.scores import LABELS, Estimate
from distrl.tasks.atari.catalog import reference_scores
from distrl.tasks.gym.lake import ARROWS

_DPI = 150
_FEW_PANELS = 16  # more are drawn smaller, and six to a row
_FEW_POINTS = 12  # a curve with fewer has each of them marked


def to_png(figure: Figure) -> bytes:
    """Returns a figure as the bytes of a PNG file."""
    figure.savefig(file := io.BytesIO(), format="png", dpi=_DPI)
    return file.getvalue()


def to_png_and_pdf(figure: Figure) -> tuple[bytes, bytes]:
    """Returns a figure as the bytes of a PNG file and of a PDF file."""
    png = to_png(figure)
    figure.set_layout_engine(None)  # working the layout out again would take longer than drawing
    with rc_context({"pdf.fonttype": 42}):  # TrueType, since publishers refuse Type 3 fonts
        figure.savefig(file := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return png, file.getvalue()


def panels(
    count: int, labels: Sequence[str] = (), shown: Container[str] | None = None
) -> tuple[Figure, list[Axes]]:
    """Returns a figure with a grid of `count` axes, and a legend of `labels`, or of those `shown`.

    A label's colour goes by its place among all of them, so it is the same in every figure.
    """
    is_few = count <= _FEW_PANELS
    columns, across, down = (min(count, 4), 3.1, 2.6) if is_few else (6, 2.2, 1.7)
    rows, width = math.ceil(count / columns), max(6.4, across * columns)
    listed, letters = [k for k in labels if shown is None or k in shown], int(13 * width)
    texts = [_plain(textwrap.fill(label, letters)) for label in listed]
    side_by_side = max(1, letters // (max(map(len, texts), default=0) + 9))
    legend = 0.22 * math.ceil(sum(text.count("\n") + 1 for text in texts) / side_by_side)
    figure = Figure((width, (down if count > 1 else 3.6) * rows + legend), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.25)
    if listed:
        lines = [Line2D([], [], color=colour(labels.index(k)), linewidth=3) for k in listed]
        figure.legend(
            lines,
            texts,
            loc="outside lower center" if is_few else "outside upper center",
            ncols=side_by_side,
            frameon=False,
        )
    return figure, axes


def colour(index: int) -> tuple[float, float, float, float]:
    """Returns the RGBA colour of the group with this index."""
    return colormaps["tab20"](2 * index % 20 + index // 10 % 2)  # the ten strong ones first


def game_curves(
    games: Mapping[str, Mapping[str, Band]], groups: Sequence[str], unit: str
) -> Figure:
    """Plots a panel for each game, from its curves by group."""
    figure, grid = panels(len(games), groups, {k for bands in games.values() for k in bands})
    columns = grid[0].get_gridspec().ncols  # type: ignore[union-attr]
    for axes, (game, bands) in zip(grid, games.items(), strict=True):
        _draw(axes, bands, groups)
        if not bands:
            axes.text(0.5, 0.5, "no score yet", ha="center", transform=axes.transAxes)
        _mark_human(axes, game, is_named=len(games) <= _FEW_PANELS)
        _count_from_zero(axes)
        axes.set_title(_plain(game), size=11)
        if len(games) > _FEW_PANELS:
            axes.locator_params(nbins=3)
            axes.tick_params(labelsize=8)
            if max(map(abs, axes.get_ylim())) >= 10_000:
                axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in grid[::columns]:
        axes.set_ylabel("score")
    for axes in grid[-columns:]:
        axes.set_xlabel(unit)
    return figure


def iqm_curves(bands: Mapping[str, Band], groups: Sequence[str], unit: str, scale: str) -> Figure:
    """Plots each group's IQM over the course of training."""
    figure, (axes,) = panels(1, groups, bands)
    _draw(axes, bands, groups)
    _count_from_zero(axes)
    axes.set(xlabel=unit, ylabel=f"IQM of {scale}")
    return figure


def profiles(bands: Mapping[str, Band], groups: Sequence[str], scale: str) -> Figure:
    """Plots each group's performance profile."""
    figure, (axes,) = panels(1, groups, bands)
    _draw(axes, bands, groups)
    axes.set(xlabel=f"{scale} τ", ylabel="share of scores above τ", ylim=(-0.02, 1.02))
    axes.margins(x=0)
    return figure


def aggregate_intervals(
    aggregates: Mapping[str, Mapping[str, Estimate]], groups: Sequence[str], scale: str
) -> Figure:
    """Plots each group's aggregate scores with their confidence intervals."""
    names = list(next(iter(aggregates.values())))
    figure, grid = panels(len(names), groups, aggregates)
    spare = 1.7 if len(names) > 1 else 2.7
    figure.set_figheight(figure.get_figheight() - spare + 0.25 * len(aggregates))
    for axes, name in zip(grid, names, strict=True):
        for row, (label, estimates) in enumerate(aggregates.items()):
            _interval(axes, row, estimates[name], groups.index(label))
        axes.set(title=LABELS[name], xlabel=scale, yticks=[], ylim=(len(aggregates) - 0.4, -0.6))
        axes.spines["left"].set_visible(False)
        axes.locator_params("x", nbins=5)
    return figure


def improvements(pairs: Mapping[tuple[str, str], Estimate], groups: Sequence[str]) -> Figure:
    """Plots the probability that X beats Y, with X named on the left and Y on the right."""
    figure, (axes,) = panels(1)
    sides = [
        [_plain(textwrap.fill(label, 30)) for label in side] for side in zip(*pairs, strict=True)
    ]
    lines = max(text.count("\n") + 1 for side in sides for text in side)
    is_brief = max(len(label) for pair in pairs for label in pair) <= 20
    figure.set_size_inches(6.4 if is_brief else 8.4, 0.9 + len(pairs) * (0.15 + 0.17 * lines))
    for row, ((first, _), estimate) in enumerate(pairs.items()):
        _interval(axes, row, estimate, groups.index(first))
    axes.axvline(0.5, color="grey", linestyle="--", linewidth=1)
    axes.set(xlabel="P(X > Y)", xlim=(-0.03, 1.03), ylim=(len(pairs) - 0.4, -0.6))
    for side, texts in zip((axes, axes.secondary_yaxis("right")), sides, strict=True):
        side.set_yticks(range(len(pairs)), texts)
    axes.set_title("X", loc="left", x=-0.05)
    axes.set_title("Y", loc="right", x=1.05)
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


def _draw(axes: Axes, bands: Mapping[str, Band], groups: Sequence[str]) -> None:
    """Draws each band in the colour that its group has in every figure."""
    for label, (x, middle, low, high) in bands.items():
        own, marker = colour(groups.index(label)), "o" if len(x) < _FEW_POINTS else None
        axes.plot(x, middle, color=own, marker=marker, markersize=3)
        if len(x) > 1:
            axes.fill_between(x, low, high, color=own, alpha=0.18, linewidth=0)
        else:
            axes.vlines(x, low, high, color=own, alpha=0.4, linewidth=3)


def _interval(axes: Axes, row: int, estimate: Estimate, group: int) -> None:
    value, interval = estimate
    axes.barh(
        row, np.ptp(ends := interval or (value,)), 0.5, ends[0], color=colour(group), alpha=0.4
    )
    axes.plot(value, row, "o", color=colour(group))
    axes.use_sticky_edges = False  # else the lowest bar would touch the edge


def _count_from_zero(axes: Axes) -> None:
    axes.set_xlim(0, None)
    axes.locator_params("x", nbins=5)
    if axes.get_xlim()[1] > 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _mark_human(axes: Axes, game: str, is_named: bool) -> None:
    """Draws the human score, unless it is so far off that it would flatten the curves."""
    low, high = axes.get_ylim()
    if (reference := reference_scores(game)) and low < reference[1] < 2 * high - low:
        axes.axhline(reference[1], color="grey", linestyle="--", linewidth=1)
        if is_named:
            where = axes.get_yaxis_transform()
            axes.text(0.02, reference[1], "human", color="grey", size=8, va="top", transform=where)


def _plain(text: str) -> str:
    return text.replace("$", r"\$")  # else Matplotlib reads it as mathematics
