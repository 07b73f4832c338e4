"""The replay service, from the driver."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import numpy as np

from distrl.experience import Arrays, Samples, Segments
from distrl.replay.sampler import Order, Sampler
from distrl.replay.shard import ShardStats, Table, ring_segments
from distrl.runtime.pool import Needs
from distrl.runtime.role import Kind, Role, Setup
from distrl.storage.replay_log import ReplayLog
from distrl.training.job import Context, Snapshot
from distrl.training.resolving import replay_bytes

_MOST_QUEUED = 64  # calls on a shard, past which actors wait


class ReplayService:
    """Shards, and sampling across them. A subclass says where their segments come from."""

    def __init__(self, context: Context) -> None:
        self._context, self._supervisor = context, context.supervisor
        config = context.config
        self._ring = ring_segments(config.replay, len(context.tasks.games))
        self._censuses: dict[int, ShardStats] = {}
        self._prioritised = config.replay.priority_exponent > 0
        memory = replay_bytes(config, context.tasks) // config.replay.shards
        self.kind = Kind(
            Needs("replay", config.replay.shards, memory=memory), self._setup, "sample"
        )

    @property
    def size(self) -> int:
        return sum(int(census.size.sum()) for census in self._censuses.values())

    @property
    def nbytes(self) -> int:
        return sum(census.nbytes for census in self._censuses.values())

    @property
    def stale_updates(self) -> int:
        return sum(census.stale_updates for census in self._censuses.values())

    def can_insert(self) -> bool:
        shards = self._supervisor.ready("replay")
        return bool(shards) and all(len(shard.calls) < _MOST_QUEUED for shard in shards)

    def can_sample(self) -> bool:
        return any(census.size.any() for census in self._live().values())

    def is_idle(self) -> bool:
        shards = self._supervisor.all_ready("replay")
        return bool(shards) and not any(shard.calls for shard in shards)

    def sample(
        self,
        sampler: Sampler,
        batches: int,
        then: Callable[[Order, Samples], None],
        lost: Callable[[], None],
    ) -> None:
        order, ready = sampler.order(self._live(), batches), self._ready()
        calls = {ready[s]: ("sample", order.game[rows]) for s, rows in order.by_shard().items()}
        self._supervisor.gather(calls, lambda got: then(order, sampler.assemble(order, got)), lost)

    def update_priorities(self, order: Order, keys: np.ndarray, errors: np.ndarray) -> None:
        if self._prioritised:
            ready = self._ready()
            for shard, rows in order.by_shard().items():
                if shard in ready:
                    self._change(ready[shard], "update_priorities", keys[rows], errors[rows])

    def priorities(
        self, then: Callable[[dict[str, Arrays]], None], lost: Callable[[], None]
    ) -> None:
        """As checkpoint parts, if they are worth keeping."""
        then({})

    def snapshot(self, parts: dict[str, Arrays]) -> Snapshot:
        return Snapshot(parts, [])

    def _setup(self, role: Role) -> Setup:
        raise NotImplementedError

    def _change(self, shard: Role, *call: object) -> None:
        self._supervisor.call(shard, *call, then=partial(self._censuses.__setitem__, shard.index))

    def _ready(self) -> dict[int, Role]:
        return {role.index: role for role in self._supervisor.ready("replay")}

    def _live(self) -> dict[int, ShardStats]:
        return {shard: self._censuses[shard] for shard in sorted(self._ready())}


class LoggedReplay(ReplayService):
    """Filled by actors. Everything is also on disk, from where a shard starts."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        directory, games = context.directory, len(context.tasks.games)
        shards = context.config.replay.shards
        saved = directory.resumed.state["replay"] if directory.resumed else [None] * shards
        self._logs = [
            ReplayLog(directory.store, directory.writer, f"replay/{s:03d}-", games, self._ring, log)
            for s, log in enumerate(saved)
        ]
        self._inserts = 0
        parts = directory.resumed.parts if directory.resumed else {}
        self._priorities = {
            name: parts[name] for name in parts if self._prioritised and "priorities" in name
        }

    def insert(self, segments: Segments) -> None:
        """Logs first: a shard that is down, or dies now, finds the segments when it returns."""
        ready = self._ready()
        turns = sorted(ready) or range(len(self._logs))
        shard = turns[self._inserts % len(turns)]
        self._inserts += 1
        numbers = self._logs[shard].append(segments)
        if shard in ready:
            self._change(ready[shard], "insert", numbers, segments)

    def priorities(
        self, then: Callable[[dict[str, Arrays]], None], lost: Callable[[], None]
    ) -> None:
        """A shard that is down keeps those that it last gave."""

        def keep(got: dict[int, Arrays]) -> None:
            self._priorities |= {f"priorities-{s}": deepcopy(part) for s, part in got.items()}
            then(dict(self._priorities))

        calls: dict[Role, tuple[str]] = dict.fromkeys(self._ready().values(), ("priorities",))
        if calls and self._prioritised:
            self._supervisor.gather(calls, keep, lost)
        else:
            keep({})

    def snapshot(self, parts: dict[str, Arrays]) -> Snapshot:
        return Snapshot(parts, [log.cut() for log in self._logs])

    def _setup(self, role: Role) -> Setup:
        context, part = self._context, f"priorities-{role.index}"
        seed = context.ledger.fresh_seed()
        yield "build", partial(Table, context.tasks, context.config.replay, seed)
        census = yield ("census",)
        log, say = self._logs[role.index], context.directory.log
        for numbered in log.replay(say):
            census = yield "insert", *numbered
        if part in self._priorities:
            files = log.files_written
            census = yield "load_priorities", self._priorities[part]
            for numbered in log.replay(say, after=files):  # what came in meanwhile
                census = yield "insert", *numbered
        self._censuses[role.index] = census
