"""Offline, the pipeline's first half: datasets fill the replay, which shuffles them further."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from distrl.datasets.stream import Stream
from distrl.experience import SEGMENT_STEPS, Numbered
from distrl.replay.segments import numbered
from distrl.replay.shard import Table
from distrl.runtime.role import Kind, Role, Setup
from distrl.training.job import Context
from distrl.training.replay_service import ReplayService


class DatasetReplay(ReplayService):
    """Each shard reads its own files: once if they fit, and else round and round."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._endless: dict[int, Iterator[Numbered]] = {}  # by shard
        self._turn = 0

    def refresh(self) -> int:
        """Replaces some of the oldest transitions, if any are left out. Returns how many."""
        ready = self._ready()
        if not (shards := sorted(self._endless.keys() & ready.keys())) or not self.can_insert():
            return 0
        shard, self._turn = shards[self._turn % len(shards)], self._turn + 1
        numbers, segments = next(self._endless[shard])
        self._change(ready[shard], "insert", numbers, segments)
        return len(segments) * SEGMENT_STEPS

    def _setup(self, role: Role) -> Setup:
        context, config = self._context, self._context.config
        seed, shards = context.ledger.fresh_seed(), config.replay.shards
        stream = Stream(context.datasets, context.tasks, config, seed, role.index, shards)
        unclipped = config.replay.model_copy(update={"clip_rewards": False})  # the stream clips
        yield "build", partial(Table, context.tasks, unclipped, seed)
        census = yield ("census",)
        counts = np.zeros(len(stream.segments), np.int64)
        slices = ((numbered(segments, counts), segments) for segments in stream.slices())
        while (counts < np.minimum(stream.segments, self._ring)).any():
            census = yield "insert", *next(slices)
        if (stream.segments > self._ring).any():
            self._endless[role.index] = slices
        self._censuses[role.index] = census


class Reading:
    """Follows the learner: one transition is read for every `replay.samples_per_step` samples."""

    steps_under_way = 0

    def __init__(self, context: Context) -> None:
        self._config, self._ledger = context.config, context.ledger
        self._supervisor = context.supervisor
        self.replay = DatasetReplay(context)
        self._owed = 0.0  # transitions

    def kinds(self) -> list[Kind]:
        return []

    def dispatch(self) -> None:
        while self._owed > 0 and (read := self.replay.refresh()):
            self._owed -= read

    def batches_allowed(self, samples_under_way: int) -> int:
        # Without all shards, part of the data would be missing.
        if self._ledger.is_spent or not self._supervisor.all_ready("replay"):
            return 0
        under_way = samples_under_way // self._config.learner.batch_size
        return int(min(self._ledger.steps_left - under_way, 1 << 30))

    def sampled(self, samples: int) -> None:
        self._owed += samples / self._config.replay.samples_per_step
