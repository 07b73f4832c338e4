"""Runs a logger on a thread of its own, so that it can neither slow a run nor end it."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from queue import SimpleQueue

import numpy as np

from distrl.metrics.loggers import Logger, RunInfo

MOST_WAITING = 1000  # calls; this bounds memory while a logger is stuck


class BackgroundLogger(Logger):
    """Queues the calls to another logger. A call that fails, or finds the queue full, is lost.

    Later calls are still made, since a server may come back. Only a failed start is final.
    """

    def __init__(self, name: str, logger: Logger, say: Callable[[str], object]) -> None:
        """`say` gets the first problem. It is only ever called on the caller's thread."""
        self._name, self._logger, self._say = name, logger, say
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._asked = self._done = 0
        self._problem: str | None = None  # the latest
        self._has_warned = False

    def start(self, run: RunInfo) -> None:
        """Starts the thread, which starts the logger."""
        # A daemon, so that a logger that never returns cannot keep the process alive.
        self._thread = threading.Thread(target=self._work, args=[run], name="logger", daemon=True)
        self._thread.start()

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Queues a copy of the numbers."""
        self._queue(partial(self._logger.scalars, step, {k: float(x) for k, x in values.items()}))

    def histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        """Queues a copy of the values."""
        self._queue(partial(self._logger.histogram, step, tag, np.array(values)))

    def clip(self, step: int, tag: str, gif: bytes) -> None:
        """Queues the film."""
        self._queue(partial(self._logger.clip, step, tag, gif))

    def text(self, step: int, tag: str, text: str) -> None:
        """Queues the text."""
        self._queue(partial(self._logger.text, step, tag, text))

    def close(self, status: str) -> None:
        """Queues the last call, whatever the length of the queue, and does not wait for it."""
        self._asked += 1
        self._calls.put(partial(self._logger.close, status))
        self._calls.put(None)

    def wait(self, seconds: float) -> str | None:
        """Waits this long at most for the logger to close. Returns a remark if it missed calls."""
        assert self._thread is not None, "the logger has not been started"
        self._thread.join(seconds)
        if self._done == self._asked:
            return None
        cause = "it did not finish in time" if self._thread.is_alive() else self._problem
        missed = self._asked - self._done
        return f"The logger {self._name} missed {missed:,} of {self._asked:,} calls: {cause}"

    def _queue(self, call: Callable[[], object]) -> None:
        self._asked += 1
        if self._calls.qsize() < MOST_WAITING:
            self._calls.put(call)
        else:
            self._problem = "it does not keep up"
        if self._problem and not self._has_warned:
            self._has_warned = True
            self._say(f"Training goes on, but the logger {self._name} is failing: {self._problem}")

    def _work(self, run: RunInfo) -> None:
        has_started = self._attempt(partial(self._logger.start, run))
        while call := self._calls.get():
            if has_started and self._attempt(call):
                self._done += 1

    def _attempt(self, call: Callable[[], object]) -> bool:
        try:
            call()
        except (Exception, SystemExit) as error:  # another library's code, or the user's
            self._problem = f"{type(error).__name__}: {error}"[:500]
            return False
        return True
