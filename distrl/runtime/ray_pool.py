"""Roles as Ray actors."""

import asyncio
import math
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, cast

import ray
from ray.exceptions import RayError
from ray.experimental import internal_kv
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distrl import heartbeat
from distrl.errors import PeerLostError
from distrl.runtime.allocator import keep_freed_memory
from distrl.runtime.machine import Machine
from distrl.runtime.placement import Node, by_preference, place
from distrl.runtime.pool import Lost, Placement, RoleSpec, fixed_plan
from distrl.runtime.worker import Reply, Worker, value_of

_HEARTBEAT_SECONDS = 1
# Idle OpenMP threads spin briefly and then sleep, so that a role with work gets the core.
_ENVIRONMENT = {"GOMP_SPINCOUNT": "3000"}


class RayWorker(Worker):
    """A worker in a Ray actor's process."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        super().__init__()
        os.environ.update(environment)
        keep_freed_memory()
        self._key = _heartbeat_key(ray.get_runtime_context().get_actor_id())
        self._next_report = math.inf
        heartbeat.listeners.append(self._report_heartbeat)

    def locate(self) -> tuple[str | None, str]:
        """This node's id and address."""
        return ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address()

    def call(self, method: str, *args: Any) -> Reply:
        """Runs a call. Only a long one reports heartbeats."""
        self._next_report = time.monotonic() + _HEARTBEAT_SECONDS
        return super().call(method, *args)

    def _report_heartbeat(self) -> None:
        # Through Ray's key-value store, since the role can answer no call while it is in this one.
        if (now := time.monotonic()) > self._next_report:
            self._next_report = now + _HEARTBEAT_SECONDS
            internal_kv._internal_kv_put(self._key, str(now))


def _heartbeat_key(actor_id: str | None) -> str:
    return f"distrl/heartbeat/{actor_id}"


@cache
def _actor_class(name: str) -> Any:
    """A class for each kind of role, so that `ps` shows ray::Learner, ray::Actor and so on."""
    return ray.remote(type(name.capitalize(), (RayWorker,), {}))


@dataclass(frozen=True)
class _Link:
    handle: Any
    method: str
    timeout: float

    def __call__(self, *args: Any) -> Callable[[], Any]:
        reference = self.handle.call.remote(self.method, *args)

        def result() -> Any:
            try:
                return value_of(ray.get(reference, timeout=self.timeout))
            except RayError as error:
                raise PeerLostError(_reason(error)) from None

        return result


class RayPool:
    """A `Pool` of Ray actors. On a private Ray they reserve no cores, and share them by demand."""

    timed = True

    def __init__(self, private: bool, home: str | None = None) -> None:
        """`home` replaces the HOME that Ray's workers would have."""
        self._private = private
        self._environment = _ENVIRONMENT | ({"HOME": home} if home else {})

    def machine(self) -> Machine:
        """The node that the first central role will get."""
        home = by_preference(_nodes())[0]
        return Machine(max(1, int(home.cpus)), int(home.memory), int(home.gpus), in_cluster=True)

    def plan(self, specs: Sequence[RoleSpec], held: Placement, surplus: bool) -> Placement:
        """Places the roles on the cluster's living nodes."""
        return fixed_plan(specs) if self._private else place(_nodes(), specs, held, surplus)

    def describe_resources(self) -> str:
        """What the cluster has, and how much of it is free."""

        def words(amounts: Mapping[str, float]) -> str:
            cpus, gpus, memory = (amounts.get(name, 0) for name in ("CPU", "GPU", "memory"))
            return f"{cpus:g} CPUs, {gpus:g} GPUs and {memory / 1e9:.1f} GB"

        total, free = words(ray.cluster_resources()), words(ray.available_resources())
        return f"the cluster has {total} on {len(_nodes())} node(s), with {free} still available"

    def spawn(self, spec: RoleSpec, node: str | None) -> Any:
        """Starts a Ray actor, on this node if it still has room."""
        needs = replace(spec.resources, cpus=0, memory=0) if self._private else spec.resources
        # Only a hint, since other jobs may have filled the node.
        near = node and NodeAffinitySchedulingStrategy(node, soft=True, _spill_on_unavailable=True)
        options = {"num_cpus": needs.cpus, "num_gpus": needs.gpus, "memory": needs.memory}
        # Task events, one per call, would pile up in Ray's head.
        options |= {"max_concurrency": spec.callers, "enable_task_events": False}
        actor = _actor_class(spec.name).options(**options, scheduling_strategy=near)
        return actor.remote(self._environment)

    def kill(self, handle: Any) -> None:
        """Kills the actor's process."""
        ray.kill(handle)
        internal_kv._internal_kv_del(_heartbeat_key(handle._actor_id.hex()))

    def submit(
        self, handle: Any, method: str, args: Sequence[Any], done: Callable[[Reply | Lost], None]
    ) -> None:
        """Starts a call. It is done once its result is in this node's object store."""
        loop, reference = asyncio.get_running_loop(), handle.call.remote(method, *args)

        def finished(future: Future[Reply]) -> None:  # on one of Ray's threads
            error = future.exception()
            outcome = (
                Lost(_reason(error)) if error else future.result()._replace(reference=reference)
            )
            with suppress(RuntimeError):  # the run is over, and its loop closed
                loop.call_soon_threadsafe(done, outcome)

        reference.future().add_done_callback(finished)

    def last_heartbeat(self, handle: Any) -> object:
        """What the worker last reported."""
        return internal_kv._internal_kv_get(_heartbeat_key(handle._actor_id.hex()))

    def share[T](self, value: T) -> T:
        """Puts the value in the object store."""
        return cast(T, ray.put(value))

    def link(self, handle: Any, method: str, timeout: float) -> _Link:
        """A callable that can be sent to another actor."""
        return _Link(handle, method, timeout)

    async def in_background[T](self, work: Callable[[], T]) -> T:
        """Does the work on another thread."""
        return await asyncio.to_thread(work)


def _nodes() -> list[Node]:
    here = ray.get_runtime_context().get_node_id()
    alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    return [
        Node(name, has.get("CPU", 0), has.get("GPU", 0), has.get("memory", 0), name == here)
        for name, has in alive.items()
    ]


def _reason(error: BaseException) -> str:
    """Ray's message runs to a page; its last line has the cause, and then goes on."""
    last = (str(error).strip().splitlines() or [""])[-1]
    cause = re.split(" Some common causes| There are some| The task may| rpc_code", last)[0]
    return f"{type(error).__name__}: {cause.rpartition('RPC error: ')[2].strip()[:300]}"
