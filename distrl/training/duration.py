"""Tells the user early on if a run is going to take more than a day."""

from dataclasses import replace

from distrl import plugins
from distrl.config.schema import Config, settled
from distrl.metrics.counters import Counts
from distrl.tasks.spec import TaskSpec
from distrl.training.job import Context

_DAY_SECONDS = 86_400
_TIMED_SECONDS = 15
_FEW_SAMPLES = 1e6  # even the largest network gets through these in hours
_FORWARDS_PER_SAMPLE = 4  # what an update costs, with its three forward passes and one backward
_TIMED_OBSERVATIONS, _LEAST_TIMED_SECONDS = 16, 1e-3  # a quicker call is mostly overhead


def samples_per_step(config: Config) -> float:
    """The samples that the learner trains on for each step that the budget counts."""
    if config.run.agent == "tabular":
        return 1
    return config.learner.batch_size if config.offline else config.replay.samples_per_step


def rough_seconds_per_sample(config: Config, spec: TaskSpec) -> float | None:
    """What a sample costs learners on a CPU, within a factor of about 2, from a forward pass.

    It is None if that says little: for a table, a GPU, a tiny network, or the user's own.
    """
    learner, network = config.learner, config.network
    if learner.device != "cpu" or config.run.agent == "tabular":
        return None
    if plugins.is_path(settled(network.kind)) or plugins.is_path(config.head.kind):
        return None
    from distrl.agent.greedy import cpu_seconds  # a table needs no torch

    if (
        seconds := cpu_seconds(spec, network, config.head, learner.precision)
    ) < _LEAST_TIMED_SECONDS:
        return None
    cores = settled(learner.threads) * learner.count
    return seconds / _TIMED_OBSERVATIONS * _FORWARDS_PER_SAMPLE / cores


class LongRunNotice:
    """Says once, as soon as it can be known, that the run needs more than a day."""

    def __init__(self, context: Context) -> None:
        self._context, self._counters = context, context.counters
        self._is_decided = False
        self._first_warm: Counts | None = None

    def check_before_start(self) -> None:
        """Judges by the network's size, since a long run's warm-up alone may take minutes."""
        if self._counters.seconds_left > _DAY_SECONDS and self._samples_left() > _FEW_SAMPLES:
            seconds = rough_seconds_per_sample(self._context.config, self._context.task.spec)
            self._is_decided = seconds is not None and self._say_if_long(seconds, "roughly")

    def check_speed(self) -> None:
        """Judges by the speed of the first seconds of training, once they are over."""
        if self._is_decided or not self._counters.is_warm:
            return
        now = self._counters.total
        first = self._first_warm = self._first_warm or replace(now)
        seconds, samples = now.seconds - first.seconds, now.samples - first.samples
        if seconds >= _TIMED_SECONDS and samples:
            self._is_decided = True
            self._say_if_long(seconds / samples, "about")

    def _samples_left(self) -> float:
        return self._counters.steps_to_finish * samples_per_step(self._context.config)

    def _say_if_long(self, seconds_per_sample: float, qualifier: str) -> bool:
        seconds = min(self._samples_left() * seconds_per_sample, self._counters.seconds_left)
        if is_long := seconds > _DAY_SECONDS:
            self._context.directory.log(
                f"This run will take {qualifier} {seconds / _DAY_SECONDS:,.1f} days here. "
                "run.steps or run.minutes sets a smaller budget, and `distrl plan` says what "
                "would make it faster."
            )
        return is_long
