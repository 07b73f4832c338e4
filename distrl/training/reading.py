"""The source of an offline run's experience: datasets stream through the replay service."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from distrl.datasets.stream import Stream
from distrl.experience import SEGMENT_STEPS, Numbered, Rollout
from distrl.replay.segments import numbered
from distrl.replay.shard import Shard
from distrl.runtime.role import Role
from distrl.training.job import Context
from distrl.training.replay_service import ReplayService

_MOST_SEGMENTS = 4096  # in one call


class DatasetReplay(ReplayService):
    """Each shard reads its own files: once if they fit, and else round and round."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.segments_owed = 0.0
        self._endless: dict[int, Iterator[Numbered]] = {}  # by shard, for data that does not fit

    async def _fill(self, shard: Role[Shard]) -> None:
        context, config = self._context, self._context.config
        seed, shards = context.counters.fresh_seed(), config.replay.shards
        stream = Stream(context.datasets, context.task.spec, config, seed, shard.index, shards)
        counts = np.zeros(len(stream.segments), np.int64)
        slices = ((numbered(segments.game, counts), segments) for segments in stream.slices())
        while (missing := np.minimum(stream.segments, self._ring) - counts).max() > 0:
            await self._read(shard, slices, int(missing.clip(0).sum()))
        if (stream.segments > self._ring).any():
            self._endless[shard.index] = slices

    async def _top_up(self, shard: Role[Shard]) -> None:
        await self._context.until(lambda: self.segments_owed > 0 and shard.index in self._endless)
        wanted = min(self.segments_owed / len(self._endless), _MOST_SEGMENTS)
        read = await self._read(shard, self._endless[shard.index], wanted)
        self.segments_owed -= read

    async def _read(self, shard: Role[Shard], slices: Iterator[Numbered], segments: float) -> int:
        """Gives the shard about this many segments, and returns how many."""
        take = partial(_take, slices, min(segments, _MOST_SEGMENTS))
        numbers, parts = zip(*await self._supervisor.pool.in_background(take), strict=True)
        await self._insert(shard, list(numbers), *map(Rollout, parts))
        return sum(map(len, parts))


def _take(slices: Iterator[Numbered], segments: float) -> list[Numbered]:
    taken: list[Numbered] = []
    while segments > 0:
        taken.append(next(slices))
        segments -= len(taken[-1][1])
    return taken


class Reading:
    """Follows the learner: one transition is read for every `replay.samples_per_step` samples."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.replay = DatasetReplay(context)

    def add_roles(self) -> None:
        """Adds the shards."""
        self.replay.add_roles()

    def is_idle(self) -> bool:
        """No reading is worth waiting for at the end."""
        return True

    def updates_allowed(self) -> int:
        """The rest of the budget, but none while a shard and its part of the data are missing."""
        counters = self._context.counters
        if counters.is_spent or not self._context.supervisor.all_ready("replay"):
            return 0
        return int(min(counters.steps_left, 1 << 30))

    def note_samples(self, samples: int) -> None:
        """Counts samples that the learner has trained on."""
        ratio = self._context.config.replay.samples_per_step
        self.replay.segments_owed += samples / ratio / SEGMENT_STEPS
