"""The replay service: shards that hold compressed segments, and the files that they start from."""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from distrl.experience import Rollout
from distrl.replay.shard import Shard, ShardStats, ring_segments
from distrl.runtime.role import Role, Shared
from distrl.storage.replay_log import ReplayLog
from distrl.storage.tensors import DamagedError
from distrl.training import resources
from distrl.training.job import Context, Snapshot

_MOST_WAITING = 64  # rollouts for one shard, past which actors wait


class ReplayService(ABC):
    """Keeps the shards alive. A subclass says where their segments come from."""

    has_lasting_numbers = False  # whether a segment keeps its number when its shard restarts

    def __init__(self, context: Context) -> None:
        self._context, self._supervisor = context, context.supervisor
        self._games = len(context.task.spec.games)
        self._ring = ring_segments(context.config.replay, self._games)
        self._stats: dict[int, ShardStats] = {}

    def add_roles(self) -> None:
        """Adds the shards to the supervisor."""
        spec = resources.replay(self._context.config, self._context.task)
        self._supervisor.add(spec, self._serve)

    @property
    def transitions(self) -> int:
        """How many transitions the shards hold."""
        return sum(stats.transitions for stats in self._stats.values())

    @property
    def nbytes(self) -> int:
        """How much memory they take."""
        return sum(stats.nbytes for stats in self._stats.values())

    def snapshot(self) -> Snapshot:
        """The replay's part of a checkpoint."""
        return Snapshot({}, [])

    @abstractmethod
    async def _fill(self, shard: Role[Shard]) -> None:
        """Gives a new shard its segments."""

    @abstractmethod
    async def _top_up(self, shard: Role[Shard]) -> None:
        """Waits for more segments, and gives them to the shard."""

    async def _serve(self, shard: Role[Shard]) -> None:
        config, seed = self._context.config.replay, self._context.counters.fresh_seed()
        await shard.build(partial(Shard, self._games, config, shard.index, seed))
        await self._fill(shard)
        shard.is_ready = True
        while True:
            await self._top_up(shard)
            shard.has_worked = True

    async def _insert(
        self, shard: Role[Shard], numbers: list[np.ndarray], *rollouts: Rollout
    ) -> None:
        self._stats[shard.index] = await shard.call(Shard.insert, numbers, *rollouts)


class LoggedReplay(ReplayService):
    """The replay of an online run. Every segment is also on disk, from where a shard starts."""

    has_lasting_numbers = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        directory, shards = context.directory, context.config.replay.shards
        saved = directory.resumed.state["replay"] if directory.resumed else [None] * shards
        store, writer = directory.store, directory.writer
        self._logs = [
            ReplayLog(store, writer, f"replay/{shard:03d}-", self._games, self._ring, state)
            for shard, state in enumerate(saved)
        ]
        self._waiting: list[list[tuple[np.ndarray, Shared[Rollout]]]] = [[] for _ in saved]
        self._rollouts = 0

    def add(self, rollout: Shared[Rollout]) -> None:
        """Logs a rollout, and queues it for a shard. If that is down, it finds it in its log."""
        ready = sorted(shard.index for shard in self._supervisor.ready("replay"))
        turns = ready or range(len(self._logs))
        index, self._rollouts = turns[self._rollouts % len(turns)], self._rollouts + 1
        numbers = self._logs[index].append(rollout.value.segments)
        if ready:
            self._waiting[index].append((numbers, rollout))

    def has_room(self) -> bool:
        """Whether a shard is up, and none has fallen behind."""
        shards = self._supervisor.ready("replay")
        return bool(shards) and all(len(self._waiting[s.index]) < _MOST_WAITING for s in shards)

    def is_idle(self) -> bool:
        """Whether every shard is up, and has all of its segments."""
        return not any(self._waiting) and bool(self._supervisor.all_ready("replay"))

    def snapshot(self) -> Snapshot:
        """The files that hold the replay as it is now."""
        return Snapshot({}, [log.cut() for log in self._logs])

    async def _fill(self, shard: Role[Shard]) -> None:
        self._waiting[shard.index] = []
        for read in self._logs[shard.index].readers():
            try:
                numbers, segments = await self._supervisor.pool.in_background(read)
            except DamagedError as error:
                self._context.directory.log(f"{error}; the replay goes on without its transitions.")
            else:
                await self._insert(shard, [numbers], Rollout(segments))

    async def _top_up(self, shard: Role[Shard]) -> None:
        waiting = self._waiting[shard.index]
        await self._context.until(lambda: waiting)
        numbers, rollouts = zip(*waiting, strict=True)
        await self._insert(shard, list(numbers), *(rollout.reference for rollout in rollouts))
        del waiting[: len(rollouts)]
