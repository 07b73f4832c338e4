"""Does a run's writing on one background thread, in order."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from distrl.errors import RunError

_MOST_WAITING = 32  # bounds memory when the disk is slower than the run


class Writer:
    """Runs jobs on one background thread, in the order in which they were submitted.

    After one job fails, the rest are skipped, since they may depend on what it did not write.
    """

    def __init__(self, location: str) -> None:
        self._location = location
        self._thread = ThreadPoolExecutor(1, "writer")
        self._waiting: deque[Future[None]] = deque()
        self._error: Exception | None = None

    def submit(self, job: Callable[..., object], *args: Any) -> Future[None]:
        """Queues `job(*args)`, and first waits if too many jobs are queued already."""
        while self._waiting and (self._waiting[0].done() or len(self._waiting) >= _MOST_WAITING):
            self._waiting.popleft().result()
        self._waiting.append(self._thread.submit(self._run, job, args))
        return self._waiting[-1]

    def check(self) -> None:
        """Raises `RunError` if a job has failed."""
        if self._error is not None:
            cause = getattr(self._error, "strerror", None) or self._error
            raise RunError(
                f"cannot write to {self._location}: {cause}. The last good checkpoint is kept."
            ) from self._error

    def drain(self) -> None:
        """Waits for all queued jobs, and raises `RunError` if one has failed."""
        self.submit(lambda: None).result()
        self.check()

    def close(self) -> None:
        """Waits for all queued jobs, and stops the thread."""
        self._thread.shutdown()

    def _run(self, job: Callable[..., object], args: tuple[Any, ...]) -> None:
        if self._error is None:
            try:
                job(*args)
            except Exception as error:
                self._error = error
