"""The near end of a role: typed calls that are awaited."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Concatenate

from distrl.errors import RoleLostError
from distrl.runtime.pool import Lost, Pool, RoleId, RoleSpec
from distrl.runtime.waiting import Conditions
from distrl.runtime.worker import Reply, Worker


@dataclass(frozen=True)
class Shared[R]:
    """A result that can be handed to other roles without passing through the driver.

    On Ray, `value` is a view of the object store. It costs nothing until it is read, and it keeps
    a copy on the driver's node, so the loss of the node that made it loses nothing.
    """

    value: R
    reference: R  # to be used only as a top-level argument of a call


@dataclass
class _Call:
    method: str
    reply: asyncio.Future[Reply]
    outcome: Reply | Lost | None = None


class Role[Core]:
    """One life of one role, whose object is a `Core`. Calls run, and return, in order."""

    def __init__(
        self,
        spec: RoleSpec,
        index: int,
        node: str | None,
        pool: Pool,
        conditions: Conditions,
        on_death: Callable[["Role[Any]", str], None],
    ) -> None:
        self.spec, self.index, self.node = spec, index, node
        self.handle = pool.spawn(spec, node)
        self.address = ""  # known once it is placed
        self.is_ready = False  # set by its coroutine, once it is set up
        self.has_worked = False  # likewise; it shows that this start was not in vain
        self.is_gone = False
        self.busy_seconds = 0.0  # since it was ready
        self.waited = 0.0  # for its oldest open call, as the supervisor counts
        self.heartbeat: object = None  # the last that the supervisor saw
        self.seconds: dict[str, float] = {}  # how long each method took last
        self._pool, self._conditions, self._on_death = pool, conditions, on_death
        self._calls: deque[_Call] = deque()
        self._reported_busy = 0.0

    @property
    def id(self) -> RoleId:
        """The role's name and index, which its later lives share."""
        return self.spec.name, self.index

    @property
    def current_method(self) -> str | None:
        """The method of its oldest open call."""
        return self._calls[0].method if self._calls else None

    def __str__(self) -> str:
        return f"{self.spec.name} {self.index}"

    async def locate(self) -> None:
        """Waits until the role has a node."""
        self.node, self.address = (await self._call(Worker.locate, ())).value

    async def build(self, factory: Callable[[], Core]) -> None:
        """Has the role make its object, in its own process."""
        await self._call(Worker.build, (factory,))

    async def close(self) -> None:
        """Has the role's object free what it holds."""
        await self._call(Worker.close, ())

    async def call[**P, R](
        self, method: Callable[Concatenate[Core, P], R], *args: P.args, **_: P.kwargs
    ) -> R:
        """Runs a method of the role's object, with positional arguments.

        Raises `RoleLostError` if the role dies or hangs, and `RunError` if the method raises.
        """
        return (await self._call(method, args)).value

    async def call_shared[**P, R](
        self, method: Callable[Concatenate[Core, P], R], *args: P.args, **_: P.kwargs
    ) -> Shared[R]:
        """As `call`, for a large result that is meant for other roles."""
        reply = await self._call(method, args)
        return Shared(reply.value, reply.reference)

    def last_seconds(self, method: Callable[..., Any]) -> float:
        """How long the last call of this method took in the role."""
        return self.seconds[method.__name__]

    def link[**P, R](
        self, method: Callable[Concatenate[Core, P], R], timeout: float
    ) -> Callable[P, Callable[[], R]]:
        """A function with which another role starts this method directly."""
        return self._pool.link(self.handle, method.__name__, timeout)

    def end(self) -> None:
        """Kills the role, and fails its open calls."""
        self.is_gone, self.is_ready = True, False
        self._pool.kill(self.handle)
        while self._calls:
            if not (reply := self._calls.popleft().reply).done():
                reply.set_exception(RoleLostError(str(self)))

    async def _call(self, method: Callable[..., Any], args: tuple[Any, ...]) -> Reply:
        if self.is_gone:
            raise RoleLostError(str(self))
        call = _Call(method.__name__, asyncio.get_running_loop().create_future())
        self._calls.append(call)
        self._pool.submit(self.handle, call.method, args, partial(self._settle, call))
        self._conditions.check()
        reply = await call.reply
        if reply.error is not None:
            reply.error.args = (f"{self} failed: {reply.error}",)
            raise reply.error
        return reply

    def _settle(self, settled: _Call, outcome: Reply | Lost) -> None:
        settled.outcome = outcome
        while self._calls and (first := self._calls[0].outcome) is not None:
            if isinstance(first, Lost):
                self._on_death(self, f"died ({first.reason})")
                return
            call, self.waited = self._calls.popleft(), 0
            self.seconds[call.method] = first.seconds
            if self.is_ready:
                self.busy_seconds += first.busy_seconds - self._reported_busy
            self._reported_busy = first.busy_seconds
            if not call.reply.done():  # else its caller has been cancelled
                call.reply.set_result(first)
