"""The supervisor against a pool whose workers and nodes the test controls."""

import asyncio

import pytest

from distrl.errors import RoleLostError, RunError
from distrl.runtime import supervisor as module
from distrl.runtime.local_pool import LocalPool
from distrl.runtime.pool import Lost, RoleSpec, fixed_plan
from distrl.runtime.supervisor import Supervisor, Timeouts
from distrl.runtime.worker import Reply


class Core:
    def echo(self, value):
        return value

    def fail(self):
        raise ValueError("broken")

    def hold(self):
        """The pool keeps this call until the test settles it."""


class FakePool(LocalPool):
    def __init__(self):
        self.held, self.killed, self.heartbeat = [], [], None
        self.unplaceable, self.missing = set(), set()

    def plan(self, specs, held, surplus):
        return {role: None for role in fixed_plan(specs) if role not in self.missing}

    def spawn(self, spec, node):
        worker = super().spawn(spec, node)
        worker.name = spec.name
        return worker

    def kill(self, handle):
        self.killed.append(handle)

    def submit(self, handle, method, args, done):
        if method == "hold":
            self.held.append(done)
        elif handle.name not in self.unplaceable:
            super().submit(handle, method, args, done)

    def last_heartbeat(self, handle):
        return self.heartbeat and self.heartbeat()


class Rig:
    """A supervisor whose roles are set up, and then run `work`."""

    def __init__(self, *specs, work=None, hang=60, pool=None):
        self.pool, self.lives, self.incidents, self.work = pool or FakePool(), [], [], work
        timeouts = Timeouts(hang, placement=0.1)
        self.supervisor = Supervisor(self.pool, timeouts, lambda *i: self.incidents.append(i))
        for spec in specs or [RoleSpec("a", 1)]:
            self.supervisor.add(spec, self.serve)
        self.supervisor.start()

    async def serve(self, role):
        await role.build(Core)
        role.is_ready = True
        self.lives.append(role)
        if self.work:
            await self.work(role)

    async def until(self, condition):
        await self.supervisor.conditions.until(
            lambda: condition() or self.supervisor.has_failed, 20
        )
        self.supervisor.raise_failure()
        assert condition()


def scenario(test):
    def run():
        asyncio.run(test())

    return run


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(module, "_TICK_SECONDS", 0.005)
    monkeypatch.setattr(module, "_PLAN_SECONDS", 0.01)


async def hold(role):
    await role.call(Core.hold)


@scenario
async def test_replies_come_back_in_the_order_of_their_calls():
    rig, returned = Rig(), []
    await rig.until(lambda: rig.lives)

    async def call(*call):
        returned.append(await rig.lives[0].call(*call))

    calls = asyncio.gather(call(Core.hold), call(Core.echo, "second"))
    await asyncio.sleep(0.02)
    assert not returned and rig.supervisor.describe() == "1 x a is in hold()"
    rig.pool.held[0](Reply("first"))
    await calls
    assert returned == ["first", "second"]


@scenario
async def test_a_death_fails_open_calls_cancels_the_coroutine_and_starts_a_new_life():
    ended = []

    async def work(role):
        try:
            await hold(role)
        finally:
            ended.append(role)

    rig = Rig(work=work)
    await rig.until(lambda: rig.pool.held)
    queued = asyncio.create_task(rig.lives[0].call(Core.echo, 1))
    await asyncio.sleep(0)
    rig.pool.held[0](Lost("a test"))
    with pytest.raises(RoleLostError):
        await queued
    await rig.until(lambda: len(rig.lives) == 2)
    assert ended == rig.lives[:1] and rig.pool.killed == [rig.lives[0].handle]
    assert rig.incidents == [("restarts", "A 0 died (a test); restarting it.")]
    assert rig.supervisor.ready("a") == rig.lives[1:]


@scenario
async def test_roles_that_work_together_restart_together():
    rig = Rig(RoleSpec("a", 2, together=True), RoleSpec("b", 1), work=hold)
    await rig.until(lambda: len(rig.pool.held) == 3)
    rig.pool.held[1](Lost("a test"))
    await rig.until(lambda: len(rig.lives) == 5)
    assert [role.is_gone for role in rig.lives] == [True, True, False, False, False]


@scenario
async def test_a_call_is_hung_only_once_its_heartbeats_stop():
    rig, beats = Rig(work=hold, hang=0.005), iter(range(1, 6))
    rig.pool.heartbeat = lambda: next(beats, 5)
    await rig.until(lambda: rig.incidents)
    assert "hung in hold()" in rig.incidents[0][1] and next(beats, None) is None


@scenario
async def test_only_starts_that_did_no_work_count_as_a_crash_loop():
    async def work(role):
        role.has_worked = len(rig.lives) <= 10
        asyncio.get_running_loop().call_soon(lambda: rig.pool.held[-1](Lost("a test")))
        await hold(role)

    rig = Rig(work=work)
    with pytest.raises(RunError, match=r"a 0 keeps crashing; the last time, it died \(a test\)"):
        await rig.until(lambda: False)
    assert len(rig.lives) == 10 + 5


@scenario
async def test_an_exception_ends_the_run_unless_its_role_is_optional():
    rig = Rig(RoleSpec("a", 1, optional=True), work=lambda role: role.call(Core.fail))
    await rig.until(lambda: not rig.supervisor.has("a"))
    assert "ValueError: broken; the run goes on without it" in rig.incidents[0][1]
    rig.supervisor.add(RoleSpec("b", 1), rig.serve)
    with pytest.raises(RunError, match="b 0 failed: ValueError: broken"):
        await rig.until(lambda: False)
    assert len(rig.lives) == 2


@scenario
async def test_a_role_with_no_room_holds_the_run_and_then_fails_it():
    (pool := FakePool()).unplaceable.add("b")
    rig = Rig(RoleSpec("a", 1), RoleSpec("b", 1), pool=pool)
    with pytest.raises(RunError, match=r"b 0 could not be placed in 0\.1 s"):
        await rig.until(lambda: False)
    assert rig.supervisor.waits_for_resources


@scenario
async def test_roles_follow_the_nodes():
    rig = Rig(RoleSpec("a", 1), RoleSpec("b", 2, central=False))
    await rig.until(lambda: len(rig.lives) == 3)
    await asyncio.sleep(0.05)
    rig.pool.missing.add(("b", 1))
    await rig.until(lambda: len(rig.supervisor.ready("b")) == 1)
    rig.pool.missing.clear()
    await rig.until(lambda: rig.supervisor.all_ready("b"))
    assert [kind for kind, _ in rig.incidents] == ["leaves", "joins"]
    await rig.supervisor.close()
    assert len(rig.pool.killed) == 4
