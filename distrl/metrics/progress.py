"""What the user sees of a run: a live panel on a terminal, and plain lines anywhere else."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple, Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

Metrics = Callable[[Mapping[str, float]], Mapping[str, float]]  # a task's, from its games' scores

_MOST_LISTED_GAMES = 5


class Status(NamedTuple):
    """Where a run stands."""

    steps: int
    unit: str
    share: float  # of the budget
    steps_per_second: float
    seconds_left: float
    phase: str
    scores: str

    def headline(self) -> str:
        """The progress, speed, time left and phase, in one line."""
        known = math.isfinite(self.seconds_left)
        left = timedelta(seconds=max(0, round(self.seconds_left))) if known else "?"
        return (
            f"{self.share:4.0%} | {self.steps:,} {self.unit} | "
            f"{self.steps_per_second:,.0f} {self.unit}/s | {left} left | {self.phase}"
        )


class Progress:
    """The display of a run or of an evaluation, on standard output or standard error."""

    def __init__(self, stderr: bool = False) -> None:
        self._console = Console(
            markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr
        )
        self.is_live = self._console.is_interactive
        self._live = Live(console=self._console, auto_refresh=False, transient=True)

    def __enter__(self) -> Self:
        if self.is_live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with _unwatched():
            self._live.stop()

    def say(self, text: str) -> None:
        """Prints a message."""
        encoding = self._console.encoding
        with _unwatched():
            self._console.print(text.encode(encoding, "replace").decode(encoding))

    def show(self, status: Status) -> None:
        """Updates the panel, or prints a line."""
        if not self.is_live:
            self.say(f"{status.headline()} | {status.scores}")
            return
        bar = ProgressBar(total=1, completed=status.share, width=60)
        panel = Group(bar, Text(), Text(status.headline(), "bold"), Text(status.scores))
        with _unwatched():
            self._live.update(panel, refresh=True)


def brief_scores(games: Sequence[str], scores: Mapping[str, float], metrics: Metrics | None) -> str:
    """A few games with their scores, or for many, the figures that sum them up.

    A game that has no score yet is not in `scores`.
    """
    if len(games) <= _MOST_LISTED_GAMES:
        return ", ".join(f"{g} {scores[g]:,.2f}" if g in scores else f"{g} -" for g in games)
    if not scores:
        return f"no score yet in {len(games)} games"
    figures = (metrics(scores) if metrics else {}) or {"mean": sum(scores.values()) / len(scores)}
    counted = str(len(games)) if len(scores) == len(games) else f"{len(scores)} of {len(games)}"
    listed = ", ".join(f"{name} {value:z,.3f}" for name, value in figures.items())
    return f"{listed} over {counted} games"


def describe_duration(seconds: float) -> str:
    """A time in the unit that suits it, such as `3.5 hours`."""
    for unit, size in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.{1 if seconds < 10 * size else 0}f} {unit}"
    return f"{seconds:.0f} s"


def last_words(summary: dict[str, Any], location: str, metrics: Metrics | None = None) -> str:
    """The sentence that closes a launch. `metrics` sums up the scores of many games."""

    def listed(scores: dict[str, float]) -> str:
        return brief_scores(list(scores), scores, metrics)

    words = f"{summary['status'].capitalize()} at "
    if summary["env_steps"] or not summary["updates"]:
        words += (
            f"{summary['env_steps']:,} steps and {summary['updates']:,} updates, "
            f"{summary['steps_per_second']:,.0f} steps/s. "
            f"Training scores: {listed(summary['scores']) or 'no episode has ended'}."
        )
    else:
        words += f"{summary['updates']:,} updates, {summary['samples_per_second']:,.0f} samples/s."
    if played := summary.get("evaluation"):
        words += f" Evaluated at {played['step']:,}: {listed(played['scores'])}."
    return f"{words} The run is in {location}."


def _unwatched() -> suppress:
    """A closed terminal or pipe must not end a run. For a pipe, Rich raises SystemExit."""
    return suppress(OSError, SystemExit)
