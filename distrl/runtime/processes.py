"""Shares jobs between this process and plain helper processes, with no need for Ray.

Helpers are new interpreters that never import the caller's main module, as those of
`multiprocessing` would. So this works in a notebook, and in a script with no `__main__` guard.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle

from distrl.errors import InputError, RunError
from distrl.runtime.allocator import keep_freed_memory

# Does one job, and yields a report that is not None several times a second.
type Work[Job, Report] = Callable[[Job], Generator[Report, None, None]]

_HEAD_START_SECONDS = 0.5  # work that is over by then is not worth a helper's start


def share_jobs[Job, Report](
    jobs: Sequence[Job],
    work: Work[Job, Report],
    make_work: Callable[[], Callable[[], Work[Job, Report]]],
    helpers: int,
) -> Generator[tuple[int, Report], None, None]:
    """Does the jobs here and in up to `helpers` other processes. Yields (job's index, report).

    `make_work` is called once a helper is wanted. What it returns is sent to the helpers, where
    it builds their own `work`. Closing the generator ends them.
    """
    team: _Team[Job, Report] = _Team(jobs)
    starter = threading.Timer(_HEAD_START_SECONDS, team.start_helpers, (make_work, helpers))
    starter.start()
    try:
        for index, job in team.take_jobs():
            with closing(work(job)) as reports:
                for report in reports:
                    yield index, report
                    yield from team.reports(wait=False)
            team.unfinished -= 1
        yield from team.reports(wait=True)
    finally:
        starter.cancel()
        starter.join()
        team.close()


class _Team[Job, Report]:
    """The queue of jobs, and the helpers that take from it. A thread here talks to each helper."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.unfinished = len(jobs)
        self._waiting: SimpleQueue[tuple[int, Job]] = SimpleQueue()
        for item in enumerate(jobs):
            self._waiting.put(item)
        # A job's reports end with None, or with an error.
        self._heard: SimpleQueue[tuple[int, Report | Exception | None]] = SimpleQueue()
        self._helpers: list[subprocess.Popen[bytes]] = []

    def take_jobs(self) -> Iterator[tuple[int, Job]]:
        """Yields jobs that nobody else has taken, with their indices."""
        with suppress(Empty):
            while True:
                yield self._waiting.get_nowait()

    def reports(self, wait: bool) -> Iterator[tuple[int, Report]]:
        """Yields the helpers' reports so far, or with `wait`, until every job is over."""
        while self.unfinished and (wait or not self._heard.empty()):
            index, message = self._heard.get()
            if isinstance(message, Exception):
                raise message
            if message is None:
                self.unfinished -= 1
            else:
                yield index, message

    def start_helpers(self, make_work: Callable[[], object], most: int) -> None:
        """Starts a helper for each job that is still waiting, up to `most`."""
        if not (count := min(most, self._waiting.qsize())):
            return
        try:
            factory = cloudpickle.dumps(make_work())
        except Exception as error:  # a user's class may hold anything
            warnings.warn(f"Using one core, since the work cannot be sent: {error}", stacklevel=1)
            return
        paths = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        for _ in range(count):
            ours, theirs = Pipe()
            with theirs:
                helper = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=2,  # what an env prints must not mix with the results
                    env=os.environ | {"PYTHONPATH": paths},
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for the caller, who ends the helpers
                )
            self._helpers.append(helper)
            threading.Thread(target=self._direct, args=(ours, factory), daemon=True).start()

    def close(self) -> None:
        """Lets the helpers close what they hold, and kills any that take long over that."""
        for helper in self._helpers:
            helper.terminate()
        for helper in self._helpers:
            with suppress(subprocess.TimeoutExpired):
                helper.wait(1)
            helper.kill()
            helper.wait()

    def _direct(self, helper: Connection, factory: bytes) -> None:
        with helper:
            try:
                helper.send_bytes(factory)
                helper.recv()
            except (EOFError, OSError):  # it has taken no job, so the others do them all
                return
            for index, job in self.take_jobs():
                try:
                    helper.send(job)
                    while (message := helper.recv()) is not None:
                        self._heard.put((index, message))
                except (EOFError, OSError):
                    self._heard.put((index, RunError("a helper process died; try fewer cores")))
                    return
                self._heard.put((index, None))


def _help(caller: Connection) -> None:
    """A helper's whole life. It ends when the caller's end of the pipe closes."""
    keep_freed_memory()
    work: Work[Any, Any] = pickle.loads(caller.recv_bytes())()
    caller.send("ready")
    while True:
        job = caller.recv()
        try:
            with closing(work(job)) as reports:
                for report in reports:
                    caller.send(report)
        except (InputError, RunError) as error:
            caller.send(error)
        except Exception as error:  # the caller may be unable to unpickle this one
            caller.send(RunError(f"{type(error).__name__}: {error}"))
        caller.send(None)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        _help(Connection(int(sys.argv[1])))
    os._exit(0)  # unloading torch would take half a second
