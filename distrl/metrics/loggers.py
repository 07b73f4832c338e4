"""Where a run's numbers, pictures and texts go."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from distrl.config.schema import Config
from distrl.metrics.dashboard import dashboard, overview
from distrl.storage.events import Events
from distrl.storage.points import hyperparameters


@dataclass(frozen=True)
class RunInfo:
    """What a logger is told of its run."""

    id: str  # the same in every launch of the run
    location: str  # its directory, as a path or a bucket's URI
    settings: dict[str, Any]  # by dotted key, as plain data
    step: int  # where this launch begins

    @property
    def name(self) -> str:
        """The last part of the run's directory."""
        return PurePosixPath(self.location).name


class Logger:
    """A destination for a run's log. Subclass it, and override the methods that you need.

    It is made with no arguments when the input is checked, so its constructor should change
    nothing. Each launch of a run then makes another, and calls it on one background thread.
    Within a launch each tag's steps rise, but an evaluation may come after later training points.
    """

    def start(self, run: RunInfo) -> None:
        """Opens the destination, before anything is logged."""

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Logs numbers by tag."""

    def histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        """Logs the distribution of some numbers."""

    def clip(self, step: int, tag: str, gif: bytes) -> None:
        """Logs a short film."""

    def text(self, step: int, tag: str, text: str) -> None:
        """Logs plain text."""

    def close(self, status: str) -> None:
        """Ends the launch, whose status is finished, stopped or failed."""


class ScalarRecord(Logger):
    """Keeps the numbers in the run's event files, from which reports and tables are made."""

    def __init__(self, events: Events) -> None:
        self._events = events

    def start(self, run: RunInfo) -> None:
        """Marks the step at which this launch begins."""
        self._events.begin(run.step)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Appends the numbers."""
        self._events.write(step, values)


class TensorBoardLogger(ScalarRecord):
    """Writes to the run's event files not just the numbers, but all that TensorBoard can show."""

    def __init__(self, events: Events, config: Config) -> None:
        super().__init__(events)
        self._config = config

    def start(self, run: RunInfo) -> None:
        """Lays out the dashboard."""
        super().start(run)
        self._events.write(0, dashboard(self._config) | hyperparameters(run.settings, run.location))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Logs the numbers, and copies of the headline ones for the first page."""
        super().scalars(step, {**values, **overview(values, self._config.env.games)})

    def histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        """Logs to the Histograms tab."""
        self._events.write(step, {tag: values})

    def clip(self, step: int, tag: str, gif: bytes) -> None:
        """Logs to the Images tab, which plays GIFs."""
        self._events.write(step, {tag: gif})

    def text(self, step: int, tag: str, text: str) -> None:
        """Logs to the Text tab."""
        self._events.write(step, {tag: text})
