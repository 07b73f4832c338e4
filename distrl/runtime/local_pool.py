"""Roles as plain objects in the driver's process, called in turn and so reproducibly."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from distrl.runtime.pool import Lost, Placement, RoleSpec, fixed_plan
from distrl.runtime.pulse import PULSE
from distrl.runtime.worker import Reply, Worker, value_of
from distrl.threads import torch_threads


class LocalPool:
    """A `Pool` that runs calls on the event loop, in the order that they were made."""

    timed = False

    def plan(self, specs: Sequence[RoleSpec], held: Placement, surplus: bool) -> Placement:
        """Every role fits."""
        return fixed_plan(specs)

    def describe_resources(self) -> str:
        """There is only this process."""
        return "this process"

    def spawn(self, spec: RoleSpec, node: str | None) -> Worker:
        """The handle is the worker itself."""
        return Worker()

    def kill(self, handle: Worker) -> None:
        """Closes the worker, since no process ends to free what it holds."""
        with PULSE.calling((id(handle), "close")):
            handle.call("close")

    def submit(
        self, handle: Worker, method: str, args: Sequence[Any], done: Callable[[Reply | Lost], None]
    ) -> None:
        """Queues the call behind everything that is ready to run."""

        def run() -> None:
            with PULSE.calling((id(handle), method)):
                reply = handle.call(method, *args)
            done(reply._replace(reference=reply.value))

        asyncio.get_running_loop().call_soon(run)

    def last_heartbeat(self, handle: Worker) -> None:
        """No call is ever seen under way."""

    def share[T](self, value: T) -> T:
        """Within one process, a value is its own reference."""
        return value

    def link(self, handle: Worker, method: str, timeout: float) -> Callable[..., Callable[[], Any]]:
        """Calls the worker at once."""
        return lambda *args: partial(value_of, handle.call(method, *args))

    async def in_background[T](self, work: Callable[[], T]) -> T:
        """Does the work at once: a thread's timing would change the order of later calls."""
        return work()


@contextmanager
def local_pool(threads: int | None) -> Iterator[LocalPool]:
    """A pool whose roles use this many of torch's threads. The caller's number is restored."""
    with torch_threads(threads) if threads else nullcontext():
        yield LocalPool()
