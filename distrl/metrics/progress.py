"""What the user sees of a run: a live panel on a terminal, and plain lines anywhere else."""

import math
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple, Self

from rich.columns import Columns
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text


class Status(NamedTuple):
    """Where a run stands."""

    steps: int
    unit: str
    share: float  # of the budget
    steps_per_second: float
    seconds_left: float
    phase: str
    scores: dict[str, float | None]

    def headline(self) -> str:
        """The progress, speed, time left and phase, in one line."""
        known = math.isfinite(self.seconds_left)
        left = timedelta(seconds=max(0, round(self.seconds_left))) if known else "?"
        return (
            f"{self.share:4.0%} | {self.steps:,} {self.unit} | "
            f"{self.steps_per_second:,.0f} {self.unit}/s | {left} left | {self.phase}"
        )

    def score_texts(self) -> list[str]:
        """Each game with its score."""
        return [f"{game} {'-' if s is None else f'{s:,.2f}'}" for game, s in self.scores.items()]


class Progress:
    """The display of a run on standard output."""

    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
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
            self.say(" | ".join([status.headline(), ", ".join(status.score_texts())]))
            return
        scores = Columns([Text(text) for text in status.score_texts()], padding=(0, 4))
        bar = ProgressBar(total=1, completed=status.share, width=60)
        panel = Group(bar, Text(), Text(status.headline(), "bold"), scores)
        with _unwatched():
            self._live.update(panel, refresh=True)


def last_words(summary: dict[str, Any], location: str) -> str:
    """The sentence that closes a launch."""

    def listed(scores: dict[str, float]) -> str:
        return ", ".join(f"{game} {score:,.2f}" for game, score in scores.items())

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
