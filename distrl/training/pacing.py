"""Sizes calls from measured speeds: long enough to hide Ray's overhead, but no longer."""

import math
import time

from distrl.config.schema import Config, settled
from distrl.experience import SEGMENT_STEPS
from distrl.replay.limiter import least_window

_CALL_SECONDS = 0.4
_ROUNDS_PER_SECOND = 100  # over all actors; the driver handles each
_MOST_SAMPLES, _MOST_SEGMENTS = 65_536, 64
_WEIGHT_BYTES_PER_SECOND = 10e6


class Pace:
    """Without `timed`, sizes are fixed, so that a run is reproducible."""

    def __init__(self, config: Config, timed: bool) -> None:
        self._timed = timed
        self._ratio, self._batch = config.replay.samples_per_step, config.learner.batch_size
        self._window = config.replay.window
        self._least_round = settled(config.actors.envs) * SEGMENT_STEPS
        self._learner_speed = 0.0  # samples per busy second
        self._actor_speed = 0.0  # steps per busy second
        self._actors = 1
        self._publish_at = 0.0

    def trained(self, samples: int, seconds: float) -> None:
        if self._timed:
            self._learner_speed = samples / seconds

    def collected(self, steps: int, seconds: float, actors: int) -> None:
        if self._timed:
            speed = steps / seconds  # smoothed, since actors differ
            self._actor_speed += (speed - self._actor_speed) * (0.2 if self._actor_speed else 1)
            self._actors = max(1, actors)

    def published(self, nbytes: int) -> None:
        self._publish_at = time.monotonic() + self._timed * nbytes / _WEIGHT_BYTES_PER_SECOND

    @property
    def weights_due(self) -> bool:
        return time.monotonic() >= self._publish_at

    @property
    def batches(self) -> int:
        """In a call to the learner."""
        if not self._timed:
            return math.ceil(self._least_round * self._ratio / self._batch)
        return max(1, int(min(self._learner_speed * _CALL_SECONDS, _MOST_SAMPLES) // self._batch))

    @property
    def segments(self) -> int:
        """From each env, in a call to an actor."""
        capacity = self._learner_speed / self._ratio  # in steps/s
        run_speed = min(capacity, self._actor_speed * self._actors)
        steps = max(
            min(self._actor_speed, capacity) * _CALL_SECONDS, run_speed / _ROUNDS_PER_SECOND
        )
        if self._window is not None:
            steps = min(steps, (self._window - self._batch) / self._ratio)
        return min(max(1, int(steps // self._least_round)), _MOST_SEGMENTS)

    @property
    def window(self) -> float:
        """What the learner gets through during a round and its own queue (Little's law)."""
        steps = self.segments * self._least_round
        seconds = 2 * steps / (self._actor_speed or math.inf) + 3 * _CALL_SECONDS
        least = least_window(self._ratio, steps, self._batch)
        return self._window or least + self._learner_speed * seconds
