"""A source of experience, the replay, the learner and the evaluator, as one job."""

from collections.abc import Callable
from typing import Any

from distrl.experience import Arrays
from distrl.runtime.role import Kind
from distrl.training.acting import Acting
from distrl.training.evaluating import Evaluating
from distrl.training.job import Context, Snapshot
from distrl.training.learning import Learning, Source
from distrl.training.pacing import Pace
from distrl.training.reading import Reading
from distrl.training.weight_store import WeightStore


class Pipeline:
    def __init__(self, context: Context, initial: Arrays) -> None:
        """`initial` are weights to start from; the rest are drawn at random."""
        self._context = context
        pace = Pace(context.config, context.supervisor.pool.timed)
        self._published = published = WeightStore(context)
        self._source: Source = (
            Reading(context) if context.config.offline else Acting(context, pace, published)
        )
        self._replay = self._source.replay
        self._learning = Learning(context, self._source, pace, published, initial)
        self._evaluating = Evaluating(context, published)
        if resumed := context.directory.resumed:
            resumed.parts.clear()  # a learner reads its own when it starts

    def kinds(self) -> list[Kind]:
        return [self._learning.kind(), self._replay.kind, *self._source.kinds()]

    def dispatch(self) -> None:
        self._learning.dispatch()
        self._source.dispatch()
        self._evaluating.dispatch()

    def is_settled(self) -> bool:
        acted = not self._source.steps_under_way
        return acted and self._learning.is_settled() and self._replay.is_idle()

    def wrap_up(self) -> bool:
        if wanted := self._evaluating.wants_last:
            if self._published.version < self._context.ledger.total.updates:
                self._learning.publish()
            self._evaluating.dispatch(last=True)
        return wanted

    def snapshot(self, then: Callable[[Snapshot], None], lost: Callable[[], None]) -> None:
        # The learner goes last: at its reply, the ledger counts exactly its updates.
        def with_priorities(parts: dict[str, Arrays]) -> None:
            self._learning.state(lambda state: then(self._replay.snapshot(parts | state)), lost)

        self._replay.priorities(with_priorities, lost)

    def gauges(self) -> dict[str, float]:
        replay = self._replay
        return {
            "replay/size": replay.size,
            "replay/bytes": replay.nbytes,
            "replay/bytes_per_transition": replay.nbytes / replay.size if replay.size else 0,
            "replay/stale_priority_updates": replay.stale_updates,
            "actors/count": len(self._context.supervisor.ready("actor")),
        }

    def summary(self) -> dict[str, Any]:
        gauges = self.gauges()
        sizes = {f"replay_{k}": gauges[f"replay/{k}"] for k in ("size", "bytes_per_transition")}
        return sizes | self._evaluating.summary()

    def closing_words(self) -> list[str]:
        return [self._context.monitor.bottleneck()]
