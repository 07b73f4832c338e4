"""Moves segments from the shards to the learners' buffers, by reference."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from distrl.errors import RoleLostError
from distrl.experience import SEGMENT_STEPS, Delivery
from distrl.replay.buffer import BufferStats
from distrl.replay.shard import Request, Shard
from distrl.runtime.role import Role, Shared
from distrl.training.job import Context
from distrl.training.replay_service import ReplayService

_MOST_BYTES = 4e8  # that a learner decodes at once
_MOST_SEGMENTS = 32_768
_SAMPLES_PER_OLD_TRANSITION = 4


class Feeding:
    """Gives each learner its share of every new segment, once.

    Where the replay holds more than the buffers do, it adds old segments drawn at random, so that
    the whole replay rolls through them.
    """

    def __init__(
        self, context: Context, replay: ReplayService, buffers: Sequence[BufferStats]
    ) -> None:
        self._supervisor, self._replay = context.supervisor, replay
        self.buffers = list(buffers)
        config, spec = context.config.replay, context.task.spec
        self._cursors = np.zeros((len(buffers), config.shards, len(spec.games)), np.int64)
        frames = SEGMENT_STEPS + spec.observation.history + config.n_step
        segments = min(_MOST_BYTES / frames / spec.observation.frame_bytes, _MOST_SEGMENTS)
        self._most = max(1, int(segments / config.shards))
        self._shards: dict[int, Role[Shard]] = {}
        self._old_owed = 0.0  # segments

    def note_samples(self, samples: int) -> None:
        """Earns old segments, in proportion to the share of the replay that is in no buffer."""
        if any(buffer.is_full for buffer in self.buffers):
            held = sum(buffer.transitions for buffer in self.buffers)
            missing = max(0, 1 - held / max(1, self._replay.transitions))
            self._old_owed += missing * samples / _SAMPLES_PER_OLD_TRANSITION / SEGMENT_STEPS

    async def fetch(self) -> list[list[Shared[Delivery]]]:
        """Asks the shards that are up for each learner's next segments."""
        learners, shards, _ = self._cursors.shape
        old = int(self._old_owed / learners / shards)
        self._old_owed -= old * learners * shards
        deliveries: list[list[Shared[Delivery]]] = [[] for _ in range(learners)]
        for shard in sorted(self._supervisor.ready("replay"), key=lambda role: role.index):
            is_new_life = self._shards.get(shard.index, shard) is not shard
            self._shards[shard.index] = shard
            if is_new_life and not self._replay.has_lasting_numbers:
                self._cursors[:, shard.index] = 0
            for rank, buffer in enumerate(self.buffers):
                cursor = self._cursors[rank, shard.index]
                newest = math.ceil(buffer.slots * learners / shards)
                request = Request(cursor, newest, self._most, min(old, self._most), rank, learners)
                with suppress(RoleLostError):  # its next life goes on
                    delivery = await shard.call_shared(Shard.read, request)
                    cursor[:] = delivery.value.cursor
                    deliveries[rank].append(delivery)
        return deliveries
