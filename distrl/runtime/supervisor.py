"""Starts every role, runs a coroutine for each, and replaces those that die or hang."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

from distrl.errors import PeerLostError, RoleLostError, RunError
from distrl.runtime.pool import Pool, RoleId, RoleSpec
from distrl.runtime.role import Role
from distrl.runtime.waiting import Conditions

Serve = Callable[[Role[Any]], Awaitable[None]]

_TICK_SECONDS, _PLAN_SECONDS, _CLOSE_SECONDS = 0.1, 2, 2
_LONGEST_TICK_SECONDS = 1  # no role is late because the driver itself was held up
_FIRST_CALL_PATIENCE = 10  # times the usual: first calls import, load and compile
_FRUITLESS_STARTS = 5
_RESTARTS, _RESTARTS_SECONDS = 30, 600


class Timeouts(NamedTuple):
    """How long the supervisor waits, in seconds."""

    hang: float  # for a call, beyond three times what it took last
    placement: float  # for a node with room


class Supervisor:
    """Keeps the roles that were added alive, and holds the first error that ends the run."""

    def __init__(self, pool: Pool, timeouts: Timeouts, report: Callable[[str, str], None]) -> None:
        """`report` is told of each incident: its kind (restarts, joins, leaves), and in words."""
        self.pool, self._timeouts, self._report = pool, timeouts, report
        self.conditions = Conditions()
        self.waits_for_resources = False
        self._failure: BaseException | None = None
        self._specs: dict[str, tuple[RoleSpec, Serve]] = {}
        self._roles: defaultdict[str, dict[int, Role[Any]]] = defaultdict(dict)
        self._serving: dict[Role[Any], asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._planned: set[RoleId] = set()
        self._plan_at = 0.0
        self._launching = True
        self._earlier_busy: defaultdict[str, float] = defaultdict(float)  # of ended lives, by name
        self._fruitless: Counter[RoleId] = Counter()
        self._losses: defaultdict[RoleId, deque[float]] = defaultdict(
            lambda: deque(maxlen=_RESTARTS)
        )

    def add(self, spec: RoleSpec, serve: Serve) -> None:
        """Adds a kind of role. Earlier kinds get the first choice of nodes.

        `serve` sets a role up and keeps it at work. It runs anew for each of the role's lives, and
        is cancelled when that life ends.
        """
        self._specs[spec.name] = spec, serve
        self._planned.add((spec.name, 0))
        self._plan_at = 0

    def start(self) -> None:
        """Starts the roles, and begins to watch them."""
        self._reconcile()
        self.spawn(self._watch())

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs a coroutine in the background. If it raises, so will `raise_failure`."""
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    @property
    def has_failed(self) -> bool:
        """Whether `raise_failure` would raise."""
        return self._failure is not None

    def raise_failure(self) -> None:
        """Raises the first error of a role or a background coroutine, once."""
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    async def close(self) -> None:
        """Ends every coroutine, gives the roles a moment to close, and kills them."""
        for task in self._tasks:
            task.cancel()
        closing = [asyncio.create_task(role.close()) for role in self._all() if role.is_ready]
        if closing:
            await asyncio.wait(closing, timeout=_CLOSE_SECONDS)
        self._specs.clear()
        for role in self._all():
            self._remove(role)
        await asyncio.gather(*closing, *self._tasks, return_exceptions=True)

    def has(self, name: str) -> bool:
        """Whether this kind of role was added, and has not been given up."""
        return name in self._specs

    @property
    def required(self) -> list[str]:
        """The names of the kinds that the run cannot do without."""
        return [name for name, (spec, _) in self._specs.items() if not spec.optional]

    def ready(self, name: str) -> list[Role[Any]]:
        """The roles of this kind that are set up."""
        return [role for role in self._roles[name].values() if role.is_ready]

    def placed(self, name: str) -> list[Role[Any]]:
        """The roles of this kind that have a node."""
        return [role for role in self._roles[name].values() if role.address]

    def all_ready(self, name: str) -> list[Role[Any]]:
        """Every role of this kind by index, or none while one is not set up."""
        roles = sorted(self.ready(name), key=lambda role: role.index)
        return roles if len(roles) == self._specs[name][0].count else []

    def busy_seconds(self, name: str) -> float:
        """The time that roles of this kind have spent in calls, set-up aside."""
        return self._earlier_busy[name] + sum(r.busy_seconds for r in self._roles[name].values())

    def heartbeats(self) -> list[object]:
        """A value that changes while any required role makes progress within a long call."""
        roles = [role for role in self._all() if not role.spec.optional]
        return [self.pool.last_heartbeat(role.handle) for role in roles]

    def describe(self) -> str:
        """What the roles are doing, in words."""

        def state(role: Role[Any]) -> str:
            if not role.address:
                return "waits for resources"
            return f"is in {role.current_method}()" if role.current_method else "is idle"

        counts = Counter(f"{role.spec.name} {state(role)}" for role in self._all())
        return "; ".join(f"{count} x {text}" for text, count in counts.items())

    def _all(self) -> list[Role[Any]]:
        return [role for roles in self._roles.values() for role in roles.values()]

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            self._failure = self._failure or task.exception()
        self.conditions.check()

    async def _watch(self) -> None:
        ticked = time.monotonic()
        while True:
            await self.conditions.until(lambda: not self._plan_at, _TICK_SECONDS)
            if (now := time.monotonic()) >= self._plan_at:
                self._reconcile()
            self._check_deadlines(min(now - ticked, _LONGEST_TICK_SECONDS))
            ticked = now

    async def _serve(self, role: Role[Any], serve: Serve) -> None:
        try:
            await role.locate()
            self._note_placements()
            if self._launching:
                self._plan_at = 0
            await serve(role)
        except RoleLostError as error:  # a role that this one cannot go on without
            self._lose(role, f"was cut off ({error} was lost)")
        except PeerLostError as error:
            self._lose(role, f"was cut off ({error})")
        except RunError as error:
            # It would only raise again, so a restart would hide the cause.
            if not role.spec.optional:
                raise
            self._give_up(role, str(error))

    def _reconcile(self) -> None:
        """Starts and ends roles until they are what the pool's nodes have room for."""
        roles = self._all()
        # Roles with no room wait for any, so they must not be asked for before the central ones.
        central = [role.address for role in roles if role.spec.central]
        surplus = self._launching and bool(central) and all(central)
        specs = [spec for spec, _ in self._specs.values()]
        plan = self.pool.plan(specs, {role.id: role.node for role in roles}, surplus)
        for role in roles:
            # One that still waits has found room, or must make way for a central role.
            movable = not (role.address and role.spec.central)
            if role.id not in plan or (movable and plan[role.id] not in (None, role.node)):
                self._remove(role)
        if not self._launching:
            self._report_changes("leaves", self._planned - plan.keys())
            self._report_changes("joins", plan.keys() - self._planned)
        self._planned = set(plan)
        for (name, index), node in plan.items():
            if index not in self._roles[name]:
                spec, serve = self._specs[name]
                role = Role(spec, index, node, self.pool, self.conditions, self._lose)
                self._roles[name][index] = role
                self._serving[role] = self.spawn(self._serve(role, serve))
        self._note_placements()
        if surplus and not self.waits_for_resources:
            self._launching = False
        self._plan_at = time.monotonic() + _PLAN_SECONDS

    def _report_changes(self, event: str, ids: set[RoleId]) -> None:
        for name, index in sorted(ids):
            self._report(event, f"The cluster's nodes changed: {name} {index} {event}.")

    def _note_placements(self) -> None:
        self.waits_for_resources = any(not r.address and self._is_needed(r) for r in self._all())

    def _is_needed(self, role: Role[Any]) -> bool:
        """Whether the run must wait for this role to be placed."""
        if role.spec.optional:
            return False
        if role.node and not self._launching:  # Ray takes a minute to give up on a silent node
            return False
        was_asked_for = self._launching and role.spec.count is not None
        return role.spec.central or was_asked_for or not self.placed(role.spec.name)

    def _check_deadlines(self, seconds: float) -> None:
        for role in self._all():
            if role.current_method is None:
                continue
            role.waited += seconds
            if not role.address:
                if role.waited > self._timeouts.placement and self._is_needed(role):
                    self._failure = self._failure or RunError(self._unplaced(role))
            elif role.waited > self._patience(role.seconds.get(role.current_method)):
                heartbeat = self.pool.last_heartbeat(role.handle)
                if heartbeat == role.heartbeat:
                    self._lose(role, f"hung in {role.current_method}() for {role.waited:.0f} s")
                role.heartbeat, role.waited = heartbeat, 0

    def _patience(self, last_seconds: float | None) -> float:
        if last_seconds is None:
            return self._timeouts.hang * _FIRST_CALL_PATIENCE
        return self._timeouts.hang + 3 * last_seconds

    def _unplaced(self, role: Role[Any]) -> str:
        specs = [spec for spec, _ in self._specs.values()]
        cpus, gpus, memory = (
            sum((spec.count or 1) * getattr(spec.resources, name) for spec in specs)
            for name in ("cpus", "gpus", "memory")
        )
        return (
            f"{role} could not be placed in {self._timeouts.placement:g} s. The run needs "
            f"{cpus:g} CPUs, {gpus:g} GPUs and {memory / 1e9:.1f} GB; "
            f"{self.pool.describe_resources()}. "
            "Ask for less, or raise run.placement_seconds if the cluster autoscales."
        )

    def _lose(self, role: Role[Any], how: str) -> None:
        if role.is_gone:
            return
        self._remove(role)
        if not self.has(role.spec.name):
            return
        losses = self._losses[role.id]
        losses.append(time.monotonic())
        self._fruitless[role.id] = 1 if role.has_worked else self._fruitless[role.id] + 1
        too_often = len(losses) == _RESTARTS and losses[-1] - losses[0] < _RESTARTS_SECONDS
        if self._fruitless[role.id] > _FRUITLESS_STARTS or too_often:
            cause = f"{role} keeps crashing; the last time, it {how}"
            if role.spec.optional:
                self._give_up(role, cause)
            else:
                self._failure = self._failure or RunError(cause)
        else:
            self._report("restarts", f"{str(role).capitalize()} {how}; restarting it.")
        self._plan_at = 0
        self.conditions.check()

    def _give_up(self, role: Role[Any], cause: str) -> None:
        self._remove(role)
        del self._specs[role.spec.name]
        self._planned.discard(role.id)
        self._report("leaves", f"{cause[:1].upper()}{cause[1:]}; the run goes on without it.")

    def _remove(self, role: Role[Any]) -> None:
        if role.is_gone:
            return
        roles = self._roles[role.spec.name]
        for each in list(roles.values()) if role.spec.together else [role]:
            del roles[each.index]
            self._earlier_busy[each.spec.name] += each.busy_seconds
            self._serving.pop(each).cancel()
            each.end()
