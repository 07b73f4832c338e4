"""Shows whether the roles that run inside this process are moving, for a watcher outside it."""

import sys
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

_FIRST_CALL_PATIENCE = 10  # times the usual: first calls import, load and compile


class Reading(NamedTuple):
    """A process has hung if its `beats` stay the same for `patience` seconds."""

    beats: int
    patience: float
    place: str  # the line that the role's call is at


class Pulse:
    """Counts signs of progress, and allows a call as long as the supervisor would on Ray."""

    def __init__(self) -> None:
        self._count = 0
        self._last_seconds: dict[Hashable, float] = {}
        self._running: tuple[Hashable, int] | None = None  # a kind of call, and its thread

    def beat(self) -> None:
        """Notes progress within a call."""
        self._count += 1

    @contextmanager
    def calling(self, kind: Hashable) -> Iterator[None]:
        """Marks a role's call. Calls of one kind are expected to take about as long."""
        started = time.monotonic()
        self._running = kind, threading.get_ident()
        self.beat()
        try:
            yield
        finally:
            self._running = None
            self._last_seconds[kind] = time.monotonic() - started

    def read(self, hang_seconds: float) -> Reading:
        """The present state. Any thread may call this."""
        patience = _FIRST_CALL_PATIENCE * hang_seconds
        if (running := self._running) is None:  # the loop's own waits have their own limits
            self.beat()
            return Reading(self._count, patience, "")
        kind, thread = running
        if kind in self._last_seconds:
            patience = hang_seconds + 3 * self._last_seconds[kind]
        frame = sys._current_frames().get(thread)
        place = (
            f"{frame.f_code.co_qualname} ({frame.f_code.co_filename}:{frame.f_lineno})"
            if frame
            else ""
        )
        return Reading(self._count, patience, place)


PULSE = Pulse()  # this process's
