"""A source of experience, the replay, the learners and the evaluator, as one job."""

from typing import Any

from distrl.experience import Arrays
from distrl.training.acting import Acting
from distrl.training.dealing import Groups
from distrl.training.evaluating import Evaluating
from distrl.training.job import Context, Snapshot
from distrl.training.learning import ExperienceSource, Learning
from distrl.training.pacing import Pacing
from distrl.training.reading import Reading
from distrl.training.weight_store import WeightStore


class Pipeline:
    """The `Job` that trains a network."""

    def __init__(self, context: Context, initial: Arrays) -> None:
        """`initial` are weights to start from; the rest are drawn at random."""
        self._context, config, supervisor = context, context.config, context.supervisor
        groups, weights = Groups.of(config.actors, len(context.task.spec.games)), WeightStore()
        pacing = Pacing(
            config.replay,
            config.learner.batch_size,
            groups.least_rollout_steps,
            supervisor.pool.timed,
        )
        self._source: ExperienceSource = (
            Reading(context) if config.offline else Acting(context, groups, pacing, weights)
        )
        self._learning = Learning(context, self._source, pacing, weights, initial)
        self._evaluating = Evaluating(context, weights)
        if resumed := context.directory.resumed:
            resumed.parts.clear()  # a learner reads its own when it starts
        self._learning.add_roles()
        self._source.add_roles()
        supervisor.spawn(self._evaluating.start_when_due())

    def is_settled(self) -> bool:
        """Whether all experience has reached the replay, and has been trained on."""
        return self._source.is_idle() and self._learning.is_settled()

    def wants_final_evaluation(self) -> bool:
        """Whether the final weights are still to be played."""
        return self._evaluating.wants_final()

    async def evaluate_final_weights(self) -> None:
        """Publishes the final weights, and waits for the evaluator to play them."""
        await self._learning.publish_latest()
        await self._evaluating.evaluate_final()

    async def snapshot(self) -> Snapshot:
        """The learners' state, and the replay's files."""
        parts = await self._learning.state()
        return self._source.replay.snapshot()._replace(parts=parts)

    def gauges(self) -> dict[str, float]:
        """The sizes of the replay and the buffers, and the number of actors."""
        replay = self._source.replay
        return {
            "replay/size": replay.transitions,
            "replay/bytes": replay.nbytes,
            "replay/bytes_per_transition": replay.nbytes / max(1, replay.transitions),
            "replay/buffer_size": self._learning.buffer_transitions,
            "actors/count": len(self._context.supervisor.ready("actor")),
        }

    def summary(self) -> dict[str, Any]:
        """The replay's size, and the evaluations."""
        gauges = self.gauges()
        sizes = {f"replay_{k}": gauges[f"replay/{k}"] for k in ("size", "bytes_per_transition")}
        return sizes | self._evaluating.summary()

    def closing_words(self) -> list[str]:
        """The bottleneck."""
        return [self._context.monitor.bottleneck()]
