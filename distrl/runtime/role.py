"""What the supervisor knows of a role."""

from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

from distrl.runtime.pool import Needs, RoleId

# Yields calls as (method, *args) and is sent their results; None means "ask me again later".
Setup = Generator[tuple[Any, ...] | None, Any, None]


@dataclass(frozen=True)
class Kind:
    needs: Needs
    setup: Callable[["Role"], Setup]  # from an empty shell to ready, at every start
    work: str  # the method whose success shows that a start was not in vain
    together: bool = False  # if one is lost, all restart


@dataclass
class Call:
    ticket: Any
    method: str
    then: Callable[[Any], object]
    lost: Callable[[], object]


@dataclass(eq=False)
class Role:
    """One life of one role."""

    kind: str
    index: int
    handle: Any
    node: str | None
    since: float  # when its oldest call came up
    address: str = ""  # known once it is placed
    ready: bool = False
    gone: bool = False
    version: int = 0  # of the weights that it was last sent
    busy_seconds: float = 0
    seconds: dict[str, float] = field(default_factory=dict)  # each method's last duration
    calls: deque[Call] = field(default_factory=deque)
    paused: Setup | None = None

    @property
    def id(self) -> RoleId:
        return self.kind, self.index

    def __str__(self) -> str:
        return f"{self.kind} {self.index}"
