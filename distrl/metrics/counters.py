"""A run's counters and budget, which carry over from launch to launch."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from distrl.config.schema import Run

RECENT_EPISODES = 20


@dataclass
class Counts:
    env_steps: int = 0
    updates: int = 0
    samples: int = 0
    seconds: float = 0


@dataclass
class _Anchor:
    """Where the schedules stood when the budget last changed."""

    budget: list[float | None] = field(default_factory=list)
    progress: float = 0
    spent: float = 0


class Counters:
    def __init__(
        self, config: Run, saved: dict[str, Any] | None, launched: float, offline: bool = False
    ) -> None:
        saved = saved or {}
        self._config, self.offline = config, offline
        self.evaluation: dict[str, Any] = saved.get("evaluation", {})  # the latest
        self.total = Counts(**saved.get("total", {}))
        self.timed = Counts(**saved.get("timed", {}))  # without start-up and warm-up
        self.recent: dict[str, list[float]] = saved.get("recent", {})
        self.incidents: dict[str, int] = saved.get("incidents", {})
        self.warm = False
        self._seeds = saved.get("seeds", 0)
        self._ticked = launched
        self._anchor = _Anchor(**saved.get("anchor", {}))
        if self._anchor.budget != (budget := [config.steps, config.minutes]):
            self._anchor = _Anchor(budget, saved.get("progress", 0), self._spent()[0])

    def add(self, env_steps: int = 0, updates: int = 0, samples: int = 0) -> None:
        """Also brings the seconds up to date."""
        now = time.monotonic()
        for counts in (self.total, self.timed) if self.warm else (self.total,):
            counts.env_steps += env_steps
            counts.updates += updates
            counts.samples += samples
            counts.seconds += now - self._ticked
        self._ticked = now

    def skip(self) -> None:
        """Leaves the time since the last `add` out of the run's."""
        self._ticked = time.monotonic()

    def add_score(self, game: str, score: float) -> None:
        self.recent[game] = [*self.recent.get(game, [])[1 - RECENT_EPISODES :], score]

    def fresh_seed(self) -> int:
        self._seeds += 1
        return int(np.random.SeedSequence([self._config.seed, self._seeds]).generate_state(1)[0])

    @property
    def steps(self) -> int:
        """What the budget and TensorBoard's axis count: agent steps, or offline, updates."""
        return self.total.updates if self.offline else self.total.env_steps

    @property
    def scores(self) -> dict[str, float]:
        if self.offline:
            return self.evaluation.get("scores", {})
        return {game: float(np.mean(s)) for game, s in sorted(self.recent.items()) if s}

    @property
    def steps_left(self) -> float:
        return (self._config.steps or np.inf) - self.steps

    @property
    def seconds_left(self) -> float:
        return 60 * (self._config.minutes or np.inf) - self.total.seconds

    @property
    def is_spent(self) -> bool:
        return self.steps_left <= 0 or self.seconds_left <= 0

    @property
    def progress(self) -> float:
        """From 0 to 1, for schedules. A raised budget slows it down but never turns it back."""
        (spent, budget), anchor = self._spent(), self._anchor
        if spent >= budget:
            return 1
        return anchor.progress + (1 - anchor.progress) * (spent - anchor.spent) / (
            budget - anchor.spent
        )

    def summary(self) -> dict[str, Any]:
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
        return {
            "total": asdict(self.total),
            "timed": asdict(self.timed),
            "recent": dict(self.recent),
            "incidents": dict(self.incidents),
            "evaluation": self.evaluation,
            "seeds": self._seeds,
            "anchor": asdict(self._anchor),
            "progress": self.progress,
        }

    def _spent(self) -> tuple[float, float]:
        """Of the budget that schedules follow, and that budget."""
        if self._config.steps:
            return self.steps, self._config.steps
        return self.total.seconds, 60 * (self._config.minutes or np.inf)
