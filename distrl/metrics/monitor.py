"""Gathers what happens between two log points, and writes it to TensorBoard."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from distrl.experience import EvalResult
from distrl.metrics.counters import Counters
from distrl.metrics.dashboard import overview
from distrl.storage.events import Events
from distrl.storage.points import Point
from distrl.tasks.atari.catalog import human_normalised, normalised_iqm

_BOTTLENECKS = {
    "learner": ("the learner", "a GPU, a smaller network or a lower replay.samples_per_step"),
    "actor": ("the actors", "more cores or nodes for actors"),
    "replay": ("the replay service", "more replay.shards"),
    "inference": ("the inference service", "more actors.envs or a smaller network"),
    "driver": ("the driver", "fewer actors with more actors.threads each"),
    "tabular": ("the tabular actor", "a faster core"),
}
_CLAMPED_SHARE = 0.01


class Monitor:
    def __init__(
        self, ledger: Counters, events: Events, games: Sequence[str], say: Callable[[str], None]
    ) -> None:
        self._ledger, self._events, self._games, self._say = ledger, events, games, say
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._spreads: dict[str, np.ndarray] = {}
        self._logged, self._logged_steps = replace(ledger.total), ledger.steps
        self._busy_logged: dict[str, float] = {}
        self._busy: defaultdict[str, float] = defaultdict(float)  # since the warm-up, per role
        self._busy_span = 0.0
        self._was_warm = self._warned = False
        self.latest: dict[str, float] = {}

    def record(self, values: Mapping[str, float]) -> None:
        """Each tag's point is the mean of what was recorded since the last."""
        for tag, value in values.items():
            self._sums[tag] += value
            self._counts[tag] += 1

    def spread(self, tag: str, values: np.ndarray) -> None:
        """The tag's next histogram shows the last that are given."""
        self._spreads[tag] = values

    def scored(self, game: str, score: float) -> None:
        self._ledger.add_score(game, score)
        self.record({f"score/{game}": score})

    def evaluated(self, step: int, scores: Mapping[str, float], trial: EvalResult) -> None:
        points: dict[str, Point] = {f"eval/{game}": score for game, score in scores.items()}
        if (iqm := normalised_iqm(scores)) is not None:
            points["eval/IQM"] = iqm
        if self._ledger.offline:  # these are then the only scores
            values = {f"score/{game}": score for game, score in scores.items()}
            points |= values | overview(values, self._games)
        points |= {f"values/{game}": values for game, values in trial.values.items()}
        self._events.write(step, points | {f"play/{g}": clip for g, clip in trial.clips.items()})

    def note(self, tag: str, text: str) -> None:
        self._texts[tag].append(text)

    def incident(self, kind: str, text: str) -> None:
        self._ledger.incidents[kind] = self._ledger.incidents.get(kind, 0) + 1
        self.note("incidents/log", text)
        self._say(text)

    def log(self, gauges: Mapping[str, float], busy: Mapping[str, tuple[float, int]]) -> None:
        """`busy` has each kind's busy seconds in all, and how many roles share them now."""
        total, last = self._ledger.total, self._logged
        if not (steps := self._ledger.steps - self._logged_steps):  # the axis must rise, so wait
            self.latest |= {"speed/steps_per_second": 0}
            self._write({})
            return
        samples, seconds = total.samples - last.samples, max(total.seconds - last.seconds, 1e-9)
        values = {tag: self._sums[tag] / count for tag, count in self._counts.items()}
        values |= {"speed/steps_per_second": steps / seconds, "learner/updates": total.updates}
        values |= {"speed/samples_per_second": samples / seconds}
        values |= {} if self._ledger.offline else {"replay/ratio": samples / steps}
        values |= {f"incidents/{kind}": n for kind, n in self._ledger.incidents.items()}
        values |= {**gauges, **self._normalised(values), **self._waiting(busy, seconds)}
        self._check_clamping(values.get("learner/clamped_share", 0))
        self._write({**values, **overview(values, self._games), **self._spreads})
        self.latest, self._logged, self._logged_steps = values, replace(total), self._ledger.steps
        for gathered in (self._sums, self._counts, self._spreads):
            gathered.clear()

    def _write(self, values: Mapping[str, Point]) -> None:
        """With each text that has no point at this step yet."""
        step = self._ledger.steps
        free = [tag for tag in self._texts if step and self._events.is_free(tag, step)]
        points: dict[str, Point] = {tag: "\n".join(self._texts.pop(tag)) for tag in free}
        if points or values:
            self._events.write(step, points | dict(values))

    def busiest(self) -> str | None:
        return max(self._busy, key=self._busy.__getitem__, default=None)

    def bottleneck(self) -> str:
        if (kind := self.busiest()) is None:
            return "The run was too short to name its bottleneck."
        shares = ", ".join(f"{k} {min(1, s / self._busy_span):.0%}" for k, s in self._busy.items())
        name, remedy = _BOTTLENECKS[kind]
        return f"The bottleneck is {name} (time busy: {shares}). To go faster, try {remedy}."

    def _normalised(self, values: Mapping[str, float]) -> dict[str, float]:
        new = {tag[6:]: value for tag, value in values.items() if tag.startswith("score/")}
        found = {f"human_normalised/{g}": value for g, value in human_normalised(new).items()}
        if found and (iqm := normalised_iqm(self._ledger.scores)) is not None:
            found["human_normalised/IQM"] = iqm
        return found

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
        self._was_warm = self._ledger.warm
        return {f"waiting/{k}": float(np.clip(1 - s / seconds, 0, 1)) for k, s in each.items()}

    def _check_clamping(self, share: float) -> None:
        if share > _CLAMPED_SHARE and not self._warned:
            self._warned = True
            self._say(
                f"{share:.1%} of targets lie outside head.v_min to head.v_max; widen the range."
            )
