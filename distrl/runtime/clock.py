"""A clock that stands still while the process is paused, as by Ctrl-Z or a closed laptop."""

import threading
import time
from typing import Self

_TICK_SECONDS = 0.25
_LONGEST_TICK_SECONDS = 2  # a longer gap is a pause, and only this much of it counts


class Clock:
    """Counts the seconds for which this process has been running, while it is entered.

    A thread does the counting, so that a long call on the caller's thread is not taken for a pause.
    """

    def __init__(self) -> None:
        self._reading = 0.0, time.monotonic()  # one tuple, so that it is replaced in one step
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._tick, name="clock", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def seconds(self) -> float:
        """The running time since the clock was made."""
        counted, at = self._reading
        return counted + min(time.monotonic() - at, _LONGEST_TICK_SECONDS)

    def _tick(self) -> None:
        while not self._stopped.wait(_TICK_SECONDS):
            self._reading = self.seconds(), time.monotonic()
