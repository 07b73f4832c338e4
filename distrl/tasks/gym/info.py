"""Gathers the numbers that an env reports in its `info`, for the run's curves."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from distrl.tasks.spec import ACTION_MASK

_MOST_KEYS, _MOST_NUMBERS, _LONGEST_NAME = 256, 32, 64  # in an episode
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)
_LARGEST = np.finfo(np.float32).max  # which is how loggers store them


class EpisodeInfo:
    """Keeps each key's latest value. A step costs one update of a dict."""

    def __init__(self) -> None:
        self._latest: dict[Any, Any] = {}

    def note(self, info: Mapping[Any, Any]) -> None:
        """Takes in one step's `info`."""
        if len(self._latest) > _MOST_KEYS:  # an env may make up new keys for ever
            info = {key: value for key, value in info.items() if key in self._latest}
        self._latest.update(info)

    def finish(self) -> dict[str, float]:
        """The finite numbers of the episode that has ended, by a name that suits any logger."""
        latest, self._latest = self._latest, {}
        latest.pop(ACTION_MASK, None)
        return dict(islice(_numbers(latest, ""), _MOST_NUMBERS))


def _numbers(info: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, float]]:
    """A dict within the info, such as `RecordEpisodeStatistics` adds, gives `outer.inner`."""
    for key, value in info.items():
        if isinstance(value, _NUMBERS) and -_LARGEST <= value <= _LARGEST:
            yield re.sub(r"[^\w.-]", "_", f"{prefix}{key}")[:_LONGEST_NAME], float(value)
        elif isinstance(value, Mapping) and not prefix:
            yield from _numbers(value, f"{key}.")
