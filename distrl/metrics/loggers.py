"""Where a run's numbers, pictures and texts go."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from distrl.config.schema import Config
from distrl.metrics.dashboard import dashboard, overview
from distrl.storage.events import Events


class Logger(Protocol):
    """A destination for a run's log. Within a launch, each tag's steps rise."""

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Logs numbers by tag."""

    def histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        """Logs the distribution of some numbers."""

    def clip(self, step: int, tag: str, gif: bytes) -> None:
        """Logs a short film."""

    def text(self, step: int, tag: str, text: str) -> None:
        """Logs plain text."""


class TensorBoardLogger:
    """A `Logger` that writes event files into the run directory."""

    def __init__(self, events: Events, config: Config, location: str, step: int) -> None:
        """`step` is where this launch begins."""
        self._events, self._games = events, config.env.games
        events.begin(step)
        events.write(0, dashboard(config, location))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Logs the numbers, and copies of the headline ones for the first page."""
        self._events.write(step, {**values, **overview(values, self._games)})

    def histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        """Logs to the Histograms tab."""
        self._events.write(step, {tag: values})

    def clip(self, step: int, tag: str, gif: bytes) -> None:
        """Logs to the Images tab, which plays GIFs."""
        self._events.write(step, {tag: gif})

    def text(self, step: int, tag: str, text: str) -> None:
        """Logs to the Text tab."""
        self._events.write(step, {tag: text})
