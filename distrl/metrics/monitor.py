"""Gathers what happens between two log points, and hands it to the loggers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from distrl.experience import EvalResult
from distrl.metrics.counters import Counters
from distrl.metrics.loggers import Logger
from distrl.tasks.task import Task

_BOTTLENECKS = {
    "learner": ("the learner", "a GPU, a smaller network or a lower replay.samples_per_step"),
    "actor": ("the actors", "more cores or nodes for actors"),
    "replay": ("the replay service", "more replay.shards"),
    "inference": ("the inference service", "more actors.envs or a smaller network"),
    "driver": ("the driver", "fewer actors with more actors.threads each"),
    "tabular": ("the tabular actor", "a faster core"),
}


class Monitor:
    """Turns a run's many small reports into one point for each tag at each log point."""

    def __init__(
        self, counters: Counters, task: Task, loggers: Sequence[Logger], say: Callable[[str], None]
    ) -> None:
        self._counters, self._task, self._loggers, self._say = counters, task, loggers, say
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._text_steps: dict[str, int] = {}
        self._histograms: dict[str, np.ndarray] = {}
        self._first_step = counters.steps
        self._logged, self._logged_steps = replace(counters.total), counters.steps
        self._busy_logged: dict[str, float] = {}
        self._busy: defaultdict[str, float] = defaultdict(float)  # since the warm-up, per role
        self._busy_span = 0.0
        self._was_warm = False
        self.latest: dict[str, float] = {}

    def record(self, values: Mapping[str, float]) -> None:
        """Notes values. Each tag's next point is the mean of those since its last."""
        for tag, value in values.items():
            self._sums[tag] += value
            self._counts[tag] += 1

    def record_histogram(self, tag: str, values: np.ndarray) -> None:
        """Notes the values that the tag's next histogram shows, in place of earlier ones."""
        self._histograms[tag] = values

    def record_text(self, tag: str, text: str) -> None:
        """Notes a text for the next log point."""
        self._texts[tag].append(text)

    def record_score(self, game: str, score: float) -> None:
        """Notes a training episode's score."""
        self._counters.add_score(game, score)
        self.record({f"score/{game}": score})

    def record_incident(self, kind: str, text: str) -> None:
        """Counts a restart, or a role's joining or leaving, and tells the user."""
        self._counters.incidents[kind] = self._counters.incidents.get(kind, 0) + 1
        self.record_text("incidents/log", text)
        self._say(text)

    def log_evaluation(self, step: int, scores: Mapping[str, float], result: EvalResult) -> None:
        """Logs an evaluation at the step of the weights that it played."""
        figures = {**scores, **self._task.metrics(scores), **result.metrics}
        values = {f"eval/{name}": value for name, value in figures.items()}
        if self._counters.offline:  # these are then the only scores
            values |= {f"score/{game}": score for game, score in scores.items()}
        for logger in self._loggers:
            logger.scalars(step, values)
            for game, q_values in result.values.items():
                logger.histogram(step, f"values/{game}", q_values)
            for game, clip in result.clips.items():
                logger.clip(step, f"play/{game}", clip)

    def log(self, gauges: Mapping[str, float], busy: Mapping[str, tuple[float, int]]) -> None:
        """Makes a log point. `busy` has each kind of role's busy seconds, and their number now."""
        counters, last = self._counters, self._logged
        self._log_texts(step := counters.steps)
        if not (steps := step - self._logged_steps):  # the axis must rise, so wait
            self.latest |= {"speed/steps_per_second": 0}
            return
        total = counters.total
        samples, seconds = total.samples - last.samples, max(total.seconds - last.seconds, 1e-9)
        values = {tag: self._sums[tag] / count for tag, count in self._counts.items()}
        values |= {"speed/steps_per_second": steps / seconds, "learner/updates": total.updates}
        values |= {"speed/samples_per_second": samples / seconds}
        values |= {} if counters.offline else {"replay/ratio": samples / steps}
        values |= {f"incidents/{kind}": n for kind, n in counters.incidents.items()}
        values |= {**gauges, **self._normalised(values), **self._waiting(busy, seconds)}
        for logger in self._loggers:
            logger.scalars(step, values)
            for tag, sample in self._histograms.items():
                logger.histogram(step, tag, sample)
        self.latest, self._logged, self._logged_steps = values, replace(total), step
        for gathered in (self._sums, self._counts, self._histograms):
            gathered.clear()

    def busiest(self) -> str | None:
        """The kind of role that has waited least since the warm-up."""
        return max(self._busy, key=self._busy.__getitem__, default=None)

    def bottleneck(self) -> str:
        """Names the busiest kind of role, and what would relieve it."""
        if (kind := self.busiest()) is None:
            return "The run was too short to name its bottleneck."
        shares = ", ".join(f"{k} {min(1, s / self._busy_span):.0%}" for k, s in self._busy.items())
        name, remedy = _BOTTLENECKS[kind]
        return f"The bottleneck is {name} (time busy: {shares}). To go faster, try {remedy}."

    def _log_texts(self, step: int) -> None:
        """A tag has one text at a step, so later ones wait for the next."""
        for tag in list(self._texts):
            if step > self._text_steps.get(tag, self._first_step):
                self._text_steps[tag], text = step, "\n".join(self._texts.pop(tag))
                for logger in self._loggers:
                    logger.text(step, tag, text)

    def _normalised(self, values: Mapping[str, float]) -> dict[str, float]:
        games = self._task.spec.games
        new = {game: values[f"score/{game}"] for game in games if f"score/{game}" in values}
        if found := self._task.normalised_scores(new):
            found |= self._task.metrics(self._counters.scores)
        return {f"human_normalised/{name}": value for name, value in found.items()}

    def _waiting(self, busy: Mapping[str, tuple[float, int]], seconds: float) -> dict[str, float]:
        each = {
            kind: (total - self._busy_logged.get(kind, 0)) / max(roles, 1)
            for kind, (total, roles) in busy.items()
        }
        self._busy_logged = {kind: total for kind, (total, _) in busy.items()}
        if self._was_warm:
            self._busy_span += seconds
            for kind, spent in each.items():
                self._busy[kind] += spent
        self._was_warm = self._counters.is_warm
        return {f"waiting/{k}": float(np.clip(1 - s / seconds, 0, 1)) for k, s in each.items()}
