"""Where roles live. The supervisor sees this interface, with Ray or this process behind it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from distrl.runtime.worker import Reply

RoleId = tuple[str, int]  # name, index
Placement = dict[RoleId, str | None]  # each role's node, or None if it has none


@dataclass(frozen=True)
class Resources:
    """What one role reserves on a cluster."""

    cpus: float = 0
    gpus: float = 0
    memory: int = 0


@dataclass(frozen=True)
class RoleSpec:
    """One kind of role: how many there are, what each needs, and what their loss means."""

    name: str
    count: int | None  # None: as many as fit
    resources: Resources = Resources()
    central: bool = True  # the run needs all of these, near one another; else any number will do
    optional: bool = False  # the run neither waits for these nor fails with them
    together: bool = False  # if one is lost, all restart
    callers: int = 1  # calls that may run at once


class Lost(NamedTuple):
    """What came of a call whose role has died."""

    reason: str


class Pool(Protocol):
    """Starts workers, and carries calls to them."""

    timed: bool
    """Whether the sizes of calls may follow the clock. If not, a run is reproducible."""

    def plan(self, specs: Sequence[RoleSpec], held: Placement, surplus: bool) -> Placement:
        """The roles that should exist now. With `surplus`, also those that no node has room for."""

    def describe_resources(self) -> str:
        """What there is to place roles on, in words."""

    def spawn(self, spec: RoleSpec, node: str | None) -> Any:
        """Starts a `Worker`, and returns a handle on it."""

    def kill(self, handle: Any) -> None:
        """Ends a worker."""

    def submit(
        self, handle: Any, method: str, args: Sequence[Any], done: Callable[[Reply | Lost], None]
    ) -> None:
        """Starts a call. `done` later gets its outcome, on the event loop."""

    def last_heartbeat(self, handle: Any) -> object:
        """A value that changes while the worker is in a long call that makes progress."""

    def share[T](self, value: T) -> T:
        """A reference that stands for `value` as an argument, so that no call copies it."""

    def link(self, handle: Any, method: str, timeout: float) -> Callable[..., Callable[[], Any]]:
        """A function with which another role starts this method. Its result waits for the value."""

    async def in_background[T](self, work: Callable[[], T]) -> T:
        """Does slow work in the driver's process, without holding up calls if that is allowed."""


def fixed_plan(specs: Sequence[RoleSpec]) -> Placement:
    """Every role, on no node in particular."""
    return {(spec.name, index): None for spec in specs for index in range(spec.count or 1)}
