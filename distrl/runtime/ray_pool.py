"""Roles as Ray actors."""

import ctypes
import os
import platform
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distrl.errors import PeerLostError
from distrl.runtime.machine import Machine
from distrl.runtime.placement import Node, by_preference, place
from distrl.runtime.pool import Lost, Needs, Reply, RoleId, Worker, fixed_plan, value_of

# M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX, set so that freed memory is kept and reused:
# faulting each update's tensors in afresh costs a third of its time.
_MALLOC_OPTIONS = {-1: 1 << 30, -3: 32 << 20, -8: 1}
# Idle OpenMP threads spin briefly and then sleep, so that a role with work gets the core.
_ENVIRONMENT = {"GOMP_SPINCOUNT": "3000"}


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


class RayShell(Worker):
    def __init__(self, environment: Mapping[str, str]) -> None:
        super().__init__()
        os.environ.update(environment)
        keep_freed_memory()

    def locate(self) -> tuple[str | None, str]:
        return ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address()


@cache
def _actor_class(kind: str) -> Any:
    """A class per kind, so that `ps` shows ray::Learner, ray::Actor and so on."""
    return ray.remote(type(kind.capitalize(), (RayShell,), {}))


@dataclass(frozen=True)
class _Link:
    handle: Any
    timeout: float

    def __call__(self, *call: Any) -> Callable[[], Any]:
        ticket = self.handle.call.remote(*call)

        def result() -> Any:
            try:
                return value_of(ray.get(ticket, timeout=self.timeout))
            except RayError as error:
                raise PeerLostError(_reason(error)) from None

        return result


class RayPool:
    """On a private Ray, roles reserve no cores: they share the machine by demand."""

    timed = True

    def __init__(self, private: bool, home: str | None = None) -> None:
        """`home` replaces the HOME that Ray's workers would have."""
        self._private = private
        self._environment = _ENVIRONMENT | ({"HOME": home} if home else {})
        self._learner_cpus = 0.0 if private else self.machine().cores - 1

    def machine(self) -> Machine:
        home = by_preference(_nodes())[0]
        return Machine(max(1, int(home.cpus)), int(home.memory), int(home.gpus), in_cluster=True)

    def plan(
        self, needs: Sequence[Needs], held: Mapping[RoleId, str | None], surplus: bool
    ) -> dict[RoleId, str | None]:
        if self._private:
            return fixed_plan(needs)
        return place(_nodes(), [self._reserved(each) for each in needs], held, surplus)

    def resources(self) -> str:
        def words(amounts: Mapping[str, float]) -> str:
            cpus, gpus, memory = (amounts.get(name, 0) for name in ("CPU", "GPU", "memory"))
            return f"{cpus:g} CPUs, {gpus:g} GPUs and {memory / 1e9:.1f} GB"

        total, free = words(ray.cluster_resources()), words(ray.available_resources())
        return f"the cluster has {total} on {len(_nodes())} node(s), with {free} still available"

    def spawn(self, needs: Needs, node: str | None) -> Any:
        needs = self._reserved(needs)
        # Only a hint, since other jobs may have filled the node.
        near = node and NodeAffinitySchedulingStrategy(node, soft=True, _spill_on_unavailable=True)
        options = {"num_cpus": needs.cpus, "num_gpus": needs.gpus, "memory": needs.memory}
        # Task events, one per call, would pile up in Ray's head.
        options |= {"max_concurrency": needs.callers, "enable_task_events": False}
        actor = _actor_class(needs.kind).options(**options, scheduling_strategy=near)
        return actor.remote(self._environment)

    def kill(self, handle: Any) -> None:
        ray.kill(handle)

    def submit(self, handle: Any, method: str, *args: Any) -> Any:
        return handle.call.remote(method, *args)

    def wait(self, tickets: list[Any], timeout: float) -> list[tuple[Any, Reply | Lost]]:
        if not tickets:
            time.sleep(timeout)
            return []
        # `wait` also fetches, so `get` cannot block on a node that has been cut off.
        ready, _ = ray.wait(tickets, num_returns=1 if timeout else len(tickets), timeout=timeout)
        return [(ticket, _outcome(ticket)) for ticket in ready]

    def share(self, value: Any) -> Any:
        return ray.put(value)

    def link(self, handle: Any, timeout: float) -> _Link:
        return _Link(handle, timeout)

    def _reserved(self, needs: Needs) -> Needs:
        if self._private:
            return replace(needs, cpus=0, memory=0)
        if needs.kind == "learner":  # a cluster of one small node still has room for an actor
            return replace(needs, cpus=min(needs.cpus, self._learner_cpus))
        return needs


def _nodes() -> list[Node]:
    here = ray.get_runtime_context().get_node_id()
    alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    return [
        Node(name, has.get("CPU", 0), has.get("GPU", 0), has.get("memory", 0), name == here)
        for name, has in alive.items()
    ]


def _outcome(ticket: Any) -> Reply | Lost:
    try:
        return ray.get(ticket)
    except RayError as error:
        return Lost(_reason(error))


def _reason(error: RayError) -> str:
    """Ray's message runs to a page; its last line has the cause, and then goes on."""
    last = (str(error).strip().splitlines() or [""])[-1]
    cause = re.split(" Some common causes| There are some| The task may| rpc_code", last)[0]
    return f"{type(error).__name__}: {cause.rpartition('RPC error: ')[2].strip()[:300]}"
