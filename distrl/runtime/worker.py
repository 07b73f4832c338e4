"""The far end of a role: holds its object in the process where it lives, and runs its calls."""

import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from distrl.errors import RunError


class Reply(NamedTuple):
    """What came of a call that reached its role."""

    value: Any = None
    error: RunError | None = None
    seconds: float = 0  # this call's
    busy_seconds: float = 0  # the role's, in all
    reference: Any = None  # stands for the value in calls to other roles; the pool sets it


class Worker:
    """Holds one role's passive object, times its calls, and turns exceptions into replies."""

    def __init__(self) -> None:
        self._core: Any = None
        self._lock = threading.Lock()
        self._running = 0
        self._busy, self._since = 0.0, 0.0

    def locate(self) -> tuple[str | None, str]:
        """This node's id and address."""
        return None, "127.0.0.1"

    def build(self, factory: Callable[[], object]) -> None:
        """Makes the role's object."""
        self._core = factory()

    def close(self) -> None:
        """Has the role's object free what it holds, if it has a `close` of its own."""
        core, self._core = self._core, None
        if hasattr(core, "close"):
            core.close()

    def call(self, method: str, *args: Any) -> Reply:
        """Runs one of the three methods above, or else a method of the role's object."""
        value, error, started = None, None, self._count(+1)
        # An argument that was passed by reference arrives as the reply that it came from.
        values = [arg.value if isinstance(arg, Reply) else arg for arg in args]
        target = self if method in ("locate", "build", "close") else self._core
        try:
            value = getattr(target, method)(*values)
        except RunError as raised:
            error = raised
        except Exception as raised:
            error = RunError(f"{type(raised).__name__}: {raised}")
            error.add_note(traceback.format_exc())
        return Reply(value, error, self._count(-1) - started, self._busy)

    def _count(self, change: int) -> float:
        with self._lock:
            now = time.monotonic()
            if self._running:
                self._busy += now - self._since
            self._running, self._since = self._running + change, now
            return now


def value_of(reply: Reply) -> Any:
    """The reply's value. Raises its error, if it has one."""
    if reply.error is not None:
        raise reply.error
    return reply.value
