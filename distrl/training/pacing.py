"""Sizes calls from measured speeds: long enough to hide Ray's overhead, but no longer."""

import math
import time
from collections.abc import Callable

from distrl.config.schema import Replay
from distrl.replay.limiter import least_window

_CALL_SECONDS = 0.4
_ROLLOUTS_PER_SECOND = 100  # over all actors; the driver handles each
_MOST_SAMPLES, _MOST_SEGMENTS = 1_000_000, 128
_WEIGHT_BYTES_PER_SECOND = 10e6


class Pacing:
    """The sizes of the next calls. Unless `timed`, they are fixed, and a run is reproducible."""

    def __init__(
        self,
        config: Replay,
        batch_size: int,
        least_rollout_steps: int,
        timed: bool,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._ratio, self._window = config.samples_per_step, config.window
        self._batch_size, self._least_rollout = batch_size, least_rollout_steps
        self._timed, self._clock = timed, clock
        self._learner_speed = 0.0  # samples per busy second
        self._actor_speed = 0.0  # steps per busy second
        self._actors = 1
        self._publish_at = -math.inf

    def note_training(self, samples: int, seconds: float) -> None:
        """Notes how long a call to the learner took."""
        if self._timed:
            self._learner_speed = samples / seconds

    def note_rollout(self, steps: int, seconds: float, actors: int) -> None:
        """Notes how long a call to one of this many actors took."""
        if self._timed:
            speed = steps / seconds  # smoothed, since actors differ
            self._actor_speed += (speed - self._actor_speed) * (0.2 if self._actor_speed else 1)
            self._actors = max(1, actors)

    def note_weights(self, nbytes: int) -> None:
        """Notes that weights of this size have been published."""
        if self._timed:
            self._publish_at = self._clock() + nbytes / _WEIGHT_BYTES_PER_SECOND

    @property
    def weights_due(self) -> bool:
        """Whether new weights would keep within their share of the network."""
        return self._clock() >= self._publish_at

    @property
    def updates(self) -> int:
        """The most updates in a call to the learner."""
        if not self._timed:
            return math.ceil(self._least_rollout * self._ratio / self._batch_size)
        samples = min(self._learner_speed * _CALL_SECONDS, _MOST_SAMPLES)
        return max(1, int(samples // self._batch_size))

    @property
    def segments_per_env(self) -> int:
        """The segments from each env in a call to an actor."""
        capacity = self._learner_speed / self._ratio  # in steps/s
        run_speed = min(capacity, self._actor_speed * self._actors)
        steps = max(
            min(self._actor_speed, capacity) * _CALL_SECONDS, run_speed / _ROLLOUTS_PER_SECOND
        )
        if self._window is not None:
            steps = min(steps, (self._window - self._batch_size) / self._ratio)
        return min(max(1, int(steps // self._least_rollout)), _MOST_SEGMENTS)

    @property
    def window(self) -> float:
        """The samples that the learner may owe: what it gets through during a rollout or two."""
        steps = self.segments_per_env * self._least_rollout
        seconds = 2 * steps / (self._actor_speed or math.inf) + 3 * _CALL_SECONDS
        least = least_window(self._ratio, steps, self._batch_size)
        return self._window or least + self._learner_speed * seconds
