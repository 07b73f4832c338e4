"""Where roles live. The loop sees this interface; Ray or this process stands behind it."""

import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

from distrl.errors import RunError

RoleId = tuple[str, int]  # kind, index


@dataclass(frozen=True)
class Needs:
    """What the roles of one kind need, each."""

    kind: str
    count: int | None  # None: as many as fit
    cpus: float = 0
    gpus: float = 0
    memory: int = 0
    central: bool = True  # the run needs all of these, near one another; else any number will do
    optional: bool = False  # the run neither waits for these nor fails with them
    callers: int = 1  # calls that may run at once


class Reply(NamedTuple):
    value: Any = None
    error: RunError | None = None
    seconds: float = 0  # this call's
    busy_seconds: float = 0  # the role's, in all


class Lost(NamedTuple):
    reason: str


class Worker:
    """Holds one role's passive object, times its calls, and turns exceptions into replies."""

    def __init__(self) -> None:
        self._core: Any = self  # until `build`
        self._lock = threading.Lock()
        self._running = 0
        self._busy, self._since = 0.0, 0.0

    def locate(self) -> tuple[str | None, str]:
        """This node's id and address."""
        return None, "127.0.0.1"

    def build(self, factory: Callable[[], object]) -> None:
        self._core = factory()

    def call(self, method: str, *args: Any) -> Reply:
        value, error, started = None, None, self._count(+1)
        try:
            value = getattr(self._core, method)(*args)
        except RunError as raised:
            error = raised
        except Exception as raised:
            error = RunError(f"{type(raised).__name__}: {raised}")
            error.add_note(traceback.format_exc())
        return Reply(value, error, self._count(-1) - started, self._busy)

    def _count(self, change: int) -> float:
        with self._lock:
            now = time.monotonic()
            self._busy += (now - self._since) * bool(self._running)
            self._running, self._since = self._running + change, now
            return now


class Pool(Protocol):
    timed: bool
    """Whether the sizes of calls may follow the clock. If not, a run is reproducible."""

    def plan(
        self, needs: Sequence[Needs], held: Mapping[RoleId, str | None], surplus: bool
    ) -> dict[RoleId, str | None]:
        """The roles that should exist now, each with its node. `surplus`: also those with none."""

    def resources(self) -> str:
        """What there is to place roles on, in words."""

    def spawn(self, needs: Needs, node: str | None) -> Any:
        """A handle on a new `Worker`."""

    def kill(self, handle: Any) -> None: ...

    def submit(self, handle: Any, method: str, *args: Any) -> Any:
        """A ticket for the call."""

    def wait(self, tickets: list[Any], timeout: float) -> list[tuple[Any, Reply | Lost]]: ...

    def share(self, value: Any) -> Any:
        """Stands for `value` as an argument of many calls, without a copy for each."""

    def link(self, handle: Any, timeout: float) -> Callable[..., Callable[[], Any]]:
        """Lets another role start calls on this one. Each returns a function that waits."""


def fixed_plan(needs: Sequence[Needs]) -> dict[RoleId, str | None]:
    return {(need.kind, index): None for need in needs for index in range(need.count or 1)}


class LocalPool:
    """Runs calls in turn, in this process."""

    timed = False

    def plan(
        self, needs: Sequence[Needs], held: Mapping[RoleId, str | None], surplus: bool
    ) -> dict[RoleId, str | None]:
        return fixed_plan(needs)

    def resources(self) -> str:
        return "this process"

    def spawn(self, needs: Needs, node: str | None) -> Worker:
        return Worker()

    def kill(self, handle: Worker) -> None:
        """Dropping the handle is enough."""

    def submit(self, handle: Worker, method: str, *args: Any) -> Callable[[], Reply]:
        return partial(handle.call, method, *args)

    def wait(self, tickets: list[Any], timeout: float) -> list[tuple[Any, Reply | Lost]]:
        return [(ticket, ticket()) for ticket in tickets]

    def share(self, value: Any) -> Any:
        return value

    def link(self, handle: Worker, timeout: float) -> Callable[..., Callable[[], Any]]:
        return lambda *call: partial(value_of, handle.call(*call))


@contextmanager
def local_pool(threads: int | None) -> Iterator[LocalPool]:
    """`threads` are torch's, which are the caller's again afterwards."""
    with ExitStack() as stack:
        if threads:
            import torch

            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        yield LocalPool()


def value_of(reply: Reply) -> Any:
    if reply.error is not None:
        raise reply.error
    return reply.value
