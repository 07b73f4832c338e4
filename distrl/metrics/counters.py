"""A run's counters and budget, which carry over from launch to launch."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from distrl.config.schema import Run

RECENT_EPISODES = 20


@dataclass
class Counts:
    """How much work has been done, and in how long."""

    env_steps: int = 0
    updates: int = 0
    samples: int = 0
    seconds: float = 0


class Counters:
    """What a run has done so far, and how much of its budget that is."""

    def __init__(
        self,
        config: Run,
        saved: dict[str, Any] | None,
        clock: Callable[[], float],
        offline: bool = False,
    ) -> None:
        """`clock` gives the seconds since this launch began."""
        saved = saved or {}
        self._config, self._clock, self.offline = config, clock, offline
        self.evaluation: dict[str, Any] = saved.get("evaluation", {})  # the latest
        self.best_evaluation: dict[str, Any] | None = None  # which is saved with its weights
        self.total = Counts(**saved.get("total", {}))
        self.timed = Counts(**saved.get("timed", {}))  # without start-up and warm-up
        self.recent: dict[str, list[float]] = saved.get("recent", {})
        self.incidents: dict[str, int] = saved.get("incidents", {})
        self.is_warm = False  # whether this launch's first update is over
        self.pause_at = math.inf  # the step at which training waits for a snapshot to be taken
        self._seeds = saved.get("seeds", 0)
        self._counted_until = 0.0

    def add(self, env_steps: int = 0, updates: int = 0, samples: int = 0) -> None:
        """Counts work, and the time since the last call."""
        now = self._clock()
        for counts in (self.total, self.timed) if self.is_warm else (self.total,):
            counts.env_steps += env_steps
            counts.updates += updates
            counts.samples += samples
            counts.seconds += now - self._counted_until
        self._counted_until = now

    def skip(self) -> None:
        """Leaves the time since the last `add` out of the run's."""
        self._counted_until = self._clock()

    def add_score(self, game: str, score: float) -> None:
        """Notes a training episode's score."""
        self.recent[game] = [*self.recent.get(game, [])[1 - RECENT_EPISODES :], score]

    def fresh_seed(self) -> int:
        """A seed that no earlier role of this run has had."""
        self._seeds += 1
        return int(np.random.SeedSequence([self._config.seed, self._seeds]).generate_state(1)[0])

    @property
    def steps(self) -> int:
        """What the budget and TensorBoard's axis count: agent steps, or offline, updates."""
        return self.total.updates if self.offline else self.total.env_steps

    @property
    def scores(self) -> dict[str, float]:
        """Each game's mean recent training score, or offline, its latest evaluation's."""
        if self.offline:
            return self.evaluation.get("scores", {})
        return {game: float(np.mean(s)) for game, s in sorted(self.recent.items()) if s}

    @property
    def steps_to_finish(self) -> float:
        """The steps that the budget has left. Infinite if it is in minutes alone."""
        return (self._config.steps or math.inf) - self.steps

    @property
    def steps_left(self) -> float:
        """The steps that may be taken before the run ends, or pauses for a snapshot."""
        return min(self.steps_to_finish, self.pause_at - self.steps)

    @property
    def seconds_left(self) -> float:
        """Infinite if the budget is in steps alone."""
        return 60 * (self._config.minutes or math.inf) - self.total.seconds

    @property
    def is_spent(self) -> bool:
        """Whether no step may be taken now: a budget has run out, or the run is pausing."""
        return self.steps_left <= 0 or self.seconds_left <= 0

    @property
    def progress(self) -> float:
        """The share of the budget that is spent, for schedules: of the steps, else the minutes."""
        if self._config.steps:
            return min(1, self.steps / self._config.steps)
        return self.share

    @property
    def share(self) -> float:
        """The spent share of whichever budget is nearer its end."""
        of_steps = self.steps / (self._config.steps or math.inf)
        return min(1, max(of_steps, self.total.seconds / 60 / (self._config.minutes or math.inf)))

    def summary(self) -> dict[str, Any]:
        """The counters' part of summary.json."""
        # A short run may end in its warm-up.
        acted, learned = (
            self.timed if n else self.total for n in (self.timed.env_steps, self.timed.samples)
        )
        return asdict(self.total) | {
            "steps_per_second": acted.env_steps / max(acted.seconds, 1e-9),
            "samples_per_second": learned.samples / max(learned.seconds, 1e-9),
            "scores": self.scores,
            "restarts": self.incidents.get("restarts", 0),
        }

    def state(self) -> dict[str, Any]:
        """What a checkpoint keeps."""
        return {
            "total": asdict(self.total),
            "timed": asdict(self.timed),
            "recent": dict(self.recent),
            "incidents": dict(self.incidents),
            "evaluation": self.evaluation,
            "seeds": self._seeds,
        }
