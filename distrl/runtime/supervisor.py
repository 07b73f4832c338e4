"""Starts every role, carries their calls, and replaces those that die or hang."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from distrl.config.schema import Run
from distrl.errors import PeerLostError, RunError
from distrl.runtime.pool import Lost, Pool, Reply, RoleId
from distrl.runtime.role import Call, Kind, Role, Setup

_PLAN_SECONDS, _AWAY_SECONDS = 2, 1
_FIRST_CALL_PATIENCE = 10  # times run.hang_seconds: first calls import, load and compile
_FRUITLESS_STARTS = 5
_RESTARTS, _RESTARTS_SECONDS = 30, 600


def _nothing(*_: Any) -> None:
    pass


class Supervisor:
    def __init__(self, pool: Pool, config: Run, report: Callable[[str, str], None]) -> None:
        """`report` is told of each incident: its kind (restarts, joins, leaves), and in words."""
        self.pool = pool
        self.busy_seconds: defaultdict[str, float] = defaultdict(float)  # by kind
        self._waited = 0.0
        self._born = self._last_wait = time.monotonic()
        self._config = config
        self._report = report
        self._kinds: dict[str, Kind] = {}
        self._roles: dict[RoleId, Role] = {}
        self._planned: set[RoleId] = set()
        self._plan_at = 0.0
        self._launching = True
        self._fruitless: Counter[RoleId] = Counter()
        self._losses: defaultdict[RoleId, deque[float]] = defaultdict(
            lambda: deque(maxlen=_RESTARTS)
        )

    @property
    def own_seconds(self) -> float:
        """The driver's time outside `wait`."""
        return time.monotonic() - self._born - self._waited

    def start(self, kinds: Sequence[Kind]) -> None:
        self._kinds = {kind.needs.kind: kind for kind in kinds}
        self._reconcile()

    def add(self, kind: Kind) -> None:
        """A kind of one role, which starts in mid-run."""
        self._kinds[kind.needs.kind] = kind
        self._planned.add((kind.needs.kind, 0))
        self._plan_at = 0

    def has(self, kind: str) -> bool:
        return kind in self._kinds

    def close(self) -> None:
        while self._roles:
            self.pool.kill(self._roles.popitem()[1].handle)

    def ready(self, kind: str) -> list[Role]:
        return [role for role in self._roles.values() if role.kind == kind and role.ready]

    def placed(self, kind: str) -> list[Role]:
        return [role for role in self._roles.values() if role.kind == kind and role.address]

    @property
    def waits_for_resources(self) -> bool:
        return any(not role.address and self._is_needed(role) for role in self._roles.values())

    def all_ready(self, kind: str) -> list[Role]:
        """Every role of the kind by index, or none while one is missing."""
        roles = sorted(self.ready(kind), key=lambda role: role.index)
        return roles if len(roles) == self._kinds[kind].needs.count else []

    def call(
        self,
        role: Role,
        *call: Any,
        then: Callable[[Any], object] = _nothing,
        lost: Callable[[], object] = _nothing,
    ) -> None:
        """`call` is a method and its arguments. Exactly one of `then` and `lost` follows."""
        if not role.calls:
            role.since = time.monotonic()
        role.calls.append(Call(self.pool.submit(role.handle, *call), call[0], then, lost))

    def gather(
        self,
        calls: dict[Role, tuple[Any, ...]],
        then: Callable[[dict[int, Any]], object],
        lost: Callable[[], object] = _nothing,
    ) -> None:
        """`then` gets the results by role index, unless a call is lost or there are none."""
        results: dict[int, Any] = {}
        open_calls = len(calls)

        def close(index: int | None = None, value: Any = None) -> None:
            nonlocal open_calls
            open_calls -= 1
            if index is not None:
                results[index] = value
            if len(results) == len(calls):
                then(dict(sorted(results.items())))
            elif not open_calls:
                lost()

        for role, call in calls.items():
            self.call(role, *call, then=partial(close, role.index), lost=close)
        if not calls:
            lost()

    def poll(self, timeout: float) -> None:
        """Waits for replies and handles all that are in, each role's in order."""
        if time.monotonic() >= self._plan_at:
            self._reconcile()
        for role in list(self._roles.values()):
            if role.paused:
                self._advance(role, role.paused)
        while True:
            oldest = {role.calls[0].ticket: role for role in self._roles.values() if role.calls}
            outcomes = self._wait(list(oldest), timeout)
            for ticket, outcome in outcomes:
                if oldest[ticket].calls:  # else it was lost along with a peer
                    self._settle(oldest[ticket], outcome)
            if not outcomes:
                return self._check_deadlines()
            timeout = 0

    def describe(self) -> str:
        def state(role: Role) -> str:
            if not role.address:
                return "waits for resources"
            return f"is in {role.calls[0].method}()" if role.calls else "is idle"

        counts = Counter(f"{role.kind} {state(role)}" for role in self._roles.values())
        return "; ".join(f"{count} x {text}" for text, count in counts.items())

    def _wait(self, tickets: list[Any], timeout: float) -> list[tuple[Any, Reply | Lost]]:
        started = time.monotonic()
        if (away := started - self._last_wait) > _AWAY_SECONDS:
            for role in self._roles.values():  # no role is late because the driver was held up
                role.since = min(role.since + away, started)
        outcomes = self.pool.wait(tickets, timeout)
        self._last_wait = time.monotonic()
        self._waited += self._last_wait - started
        return outcomes

    def _settle(self, role: Role, outcome: Reply | Lost) -> None:
        if isinstance(outcome, Lost):
            return self._lose(role, f"died ({outcome.reason})")
        if isinstance(outcome.error, PeerLostError):
            if self._kinds[role.kind].together:
                return self._lose(role, f"was cut off ({outcome.error})")
        elif outcome.error is not None:
            # It would only raise again, so a restart would hide the cause.
            if self._kinds[role.kind].needs.optional:
                return self._give_up(role, f"failed: {outcome.error}")
            role.calls.popleft().lost()
            outcome.error.args = (f"{role} failed: {outcome.error}",)
            raise outcome.error
        call, role.since = role.calls.popleft(), time.monotonic()
        if role.ready:
            self.busy_seconds[role.kind] += outcome.busy_seconds - role.busy_seconds
        if call.method == self._kinds[role.kind].work:
            self._fruitless[role.id] = 0
        role.busy_seconds, role.seconds[call.method] = outcome.busy_seconds, outcome.seconds
        call.lost() if outcome.error else call.then(outcome.value)
        return None

    def _reconcile(self) -> None:
        roles = list(self._roles.values())
        # Actors with no room wait for any, so they must not be asked for before the learner is.
        central = [role.address for role in roles if self._kinds[role.kind].needs.central]
        surplus = self._launching and bool(central) and all(central)
        needs = [kind.needs for kind in self._kinds.values()]
        plan = self.pool.plan(needs, {role.id: role.node for role in roles}, surplus)
        for role in roles:
            # One that still waits has found room, or an actor must make way.
            movable = not (role.address and self._kinds[role.kind].needs.central)
            if role.id not in plan or (movable and plan[role.id] not in (None, role.node)):
                self._remove(role)
        if not self._launching:
            self._report_changes("leaves", self._planned - plan.keys())
            self._report_changes("joins", plan.keys() - self._planned)
        self._planned = set(plan)
        for (kind, index), node in plan.items():
            if (kind, index) not in self._roles:
                handle = self.pool.spawn(self._kinds[kind].needs, node)
                role = self._roles[kind, index] = Role(kind, index, handle, node, time.monotonic())
                self._advance(role, self._setup(role))
        self._launching &= not surplus or self.waits_for_resources
        self._plan_at = time.monotonic() + _PLAN_SECONDS

    def _report_changes(self, event: str, ids: set[RoleId]) -> None:
        for kind, index in sorted(ids):
            self._report(event, f"The cluster's nodes changed: {kind} {index} {event}.")

    def _setup(self, role: Role) -> Setup:
        role.node, role.address = yield ("locate",)
        if self._launching:
            self._plan_at = 0
        yield from self._kinds[role.kind].setup(role)
        role.ready = True

    def _advance(self, role: Role, setup: Setup, result: Any = None) -> None:
        role.paused = None
        try:
            call = setup.send(result)
        except StopIteration:
            return
        if call is None:
            role.paused = setup
        else:
            self.call(role, *call, then=lambda value: self._advance(role, setup, value))

    def _check_deadlines(self) -> None:
        for role in list(self._roles.values()):
            if not role.calls:
                continue
            waited, method = time.monotonic() - role.since, role.calls[0].method
            if not role.address:
                if waited > self._config.placement_seconds and self._is_needed(role):
                    raise RunError(self._unplaced(role))
            elif waited > self._patience(role.seconds.get(method)):
                self._lose(role, f"hung in {method}() for {waited:.0f} s")

    def _patience(self, last_seconds: float | None) -> float:
        if last_seconds is None:
            return self._config.hang_seconds * _FIRST_CALL_PATIENCE
        return self._config.hang_seconds + 3 * last_seconds

    def _is_needed(self, role: Role) -> bool:
        if role.node and not self._launching:  # Ray takes a minute to give up on a silent node
            return False
        needs = self._kinds[role.kind].needs
        alone = not self.placed(role.kind)
        counted = self._launching and needs.count is not None
        return (needs.central or alone or counted) and not needs.optional

    def _unplaced(self, role: Role) -> str:
        all_needs = [kind.needs for kind in self._kinds.values()]
        cpus, gpus, memory = (
            sum((needs.count or 1) * getattr(needs, name) for needs in all_needs)
            for name in ("cpus", "gpus", "memory")
        )
        return (
            f"{role} could not be placed in {self._config.placement_seconds:g} s. The run needs "
            f"{cpus:g} CPUs, {gpus:g} GPUs and {memory / 1e9:.1f} GB; {self.pool.resources()}. "
            "Ask for less, or raise run.placement_seconds if the cluster autoscales."
        )

    def _lose(self, role: Role, how: str) -> None:
        self._remove(role)
        self._plan_at = 0
        losses = self._losses[role.id]
        losses.append(time.monotonic())
        self._fruitless[role.id] += 1
        if self._fruitless[role.id] > _FRUITLESS_STARTS or (
            len(losses) == _RESTARTS and losses[-1] - losses[0] < _RESTARTS_SECONDS
        ):
            cause = f"keeps crashing; the last time, it {how}"
            if self._kinds[role.kind].needs.optional:
                return self._give_up(role, cause)
            raise RunError(f"{role} {cause}")
        return self._report("restarts", f"{str(role).capitalize()} {how}; restarting it.")

    def _give_up(self, role: Role, cause: str) -> None:
        if not role.gone:
            self._remove(role)
        del self._kinds[role.kind]
        self._planned.remove(role.id)
        self._report("leaves", f"{str(role).capitalize()} {cause}; the run goes on without it.")

    def _remove(self, role: Role) -> None:
        together = self._kinds[role.kind].together
        gone = [r for r in self._roles.values() if r is role or (together and r.kind == role.kind)]
        for each in gone:
            del self._roles[each.id]
            self.pool.kill(each.handle)
            each.gone, each.paused = True, None
        for each in gone:
            while each.calls:
                each.calls.popleft().lost()
