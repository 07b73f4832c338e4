"""Lets coroutines wait for conditions on the state that they share."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any


class Conditions:
    """Wakes each waiting coroutine when its condition comes true.

    State only changes while some coroutine runs, so conditions are checked whenever one is about
    to pause: in `until`, and in every call to a role. Unlike with `asyncio.Condition`, a check
    wakes nobody in vain, so timers cannot change the order in which the others run.
    """

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], Callable[[], object]] = {}

    def check(self) -> None:
        """Wakes those whose condition holds, in the order that they began to wait."""
        for woken, condition in self._waiting.items():
            if not woken.done() and condition():
                woken.set_result(None)

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        """Returns once the condition holds, or after `timeout` seconds."""
        self.check()
        loop = asyncio.get_running_loop()
        deadline = None if timeout is None else loop.time() + timeout
        while not condition() and (deadline is None or loop.time() < deadline):
            self._waiting[woken := loop.create_future()] = condition
            timer = None if deadline is None else loop.call_at(deadline, _wake, woken)
            try:
                await woken
            finally:
                del self._waiting[woken]
                if timer:
                    timer.cancel()


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)


def run_to_end[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine on an event loop of its own, even in a notebook, which has one."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1, "driver") as thread:
            return thread.submit(asyncio.run, coroutine).result()
    return asyncio.run(coroutine)
