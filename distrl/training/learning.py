"""Keeps the learners training, and publishes their weights."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Protocol, cast

from distrl.errors import RoleLostError
from distrl.experience import Arrays, Delivery
from distrl.roles.learner import Learner
from distrl.roles.parallel import Meeting, ParallelLearner
from distrl.runtime.role import Role, Shared
from distrl.training import build, resources
from distrl.training.feeding import Feeding
from distrl.training.job import Context
from distrl.training.pacing import Pacing
from distrl.training.replay_service import ReplayService
from distrl.training.users_code import with_users_code
from distrl.training.weight_store import WeightStore

_PRIORITIES = "priorities-"
_CLAMPED_SHARE = 0.01


class ExperienceSource(Protocol):
    """What fills the replay: actors, or datasets."""

    @property
    def replay(self) -> ReplayService:
        """The replay that it fills."""

    def add_roles(self) -> None:
        """Adds its roles, and the replay's, to the supervisor."""

    def is_idle(self) -> bool:
        """Whether no experience is on its way to the replay."""

    def updates_allowed(self) -> int:
        """How many updates the learner may do now."""

    def note_samples(self, samples: int) -> None:
        """Counts samples that the learner has trained on."""


class Learning:
    """Drives the learners. The first one's coroutine runs the loop for all of them."""

    def __init__(
        self,
        context: Context,
        source: ExperienceSource,
        pacing: Pacing,
        weights: WeightStore,
        initial: Arrays,
    ) -> None:
        """`initial` are weights to start from; the rest are drawn at random."""
        self._context, self._supervisor, self._counters = (
            context,
            context.supervisor,
            context.counters,
        )
        self._source, self._pacing, self._weights, self._initial = source, pacing, weights, initial
        self._learners: list[Role[Learner]] = []  # once they are set up and their buffers filled
        self._feeding: Feeding | None = None
        self._is_training = self._has_warned = False
        self._meeting: tuple[Role[ParallelLearner], Meeting] | None = None  # its host, and where

    def add_roles(self) -> None:
        """Adds the learners."""
        context = self._context
        self._supervisor.add(resources.learner(context.config, context.machine), self._serve)

    @property
    def buffer_transitions(self) -> int:
        """How many transitions the learners' buffers hold."""
        return sum(buffer.transitions for buffer in self._feeding.buffers) if self._feeding else 0

    def is_settled(self) -> bool:
        """Whether no update is under way, and none is owed."""
        return not self._is_training and not self._source.updates_allowed()

    async def publish_latest(self) -> None:
        """Returns once the published weights are those of the last update."""
        await self._context.until(lambda: not self._is_training)
        while self._weights.version < self._counters.total.updates:
            await self._context.until(self._can_answer)
            try:
                await self._publish(self._learners[0])
            except RoleLostError:
                continue

    async def state(self) -> dict[str, Arrays]:
        """The learners' parts of a checkpoint. If one is lost meanwhile, its next life is asked."""
        config = self._context.config.replay
        while True:
            await self._context.until(self._can_answer)
            learners, parts = self._learners, {}
            try:
                if config.priority_exponent and self._source.replay.has_lasting_numbers:
                    for learner in learners:
                        name = f"{_PRIORITIES}{learner.index}"
                        parts[name] = await learner.call(Learner.priorities)
                # Last, so that the counters have just the updates that these weights have.
                return parts | await learners[0].call(Learner.state)
            except RoleLostError:
                continue

    def _can_answer(self) -> bool:
        return bool(self._learners) and not self._learners[0].is_gone

    async def _serve(self, learner: Role[Learner]) -> None:
        context, config = self._context, self._context.config
        make = partial(build.learner, config, context.task, self._counters.fresh_seed())
        await learner.build(with_users_code(config, make))
        if config.learner.precision is None:
            auto = context.launches[-1]["auto"]
            auto["learner.precision"] = await learner.call(Learner.precision)
        priorities = await self._restore(learner)
        if config.learner.count > 1:
            await self._meet(cast(Role[ParallelLearner], learner))
        learner.is_ready = True
        if learner.index == 0:
            await context.until(lambda: self._supervisor.all_ready("learner"))
            learners = self._supervisor.all_ready("learner")
            if self._counters.total.updates:
                await self._publish(learner)  # actors wait for these
            feeding = await self._fill_buffers(learners, priorities)
            del priorities
            self._learners, self._feeding = learners, feeding
            while True:
                await context.until(self._may_train)
                await self._train(learners, feeding)

    async def _restore(self, learner: Role[Learner]) -> list[Arrays]:
        """Loads the newest checkpoint, if there is one, and returns its priorities."""
        directory = self._context.directory
        notes: list[str] = []
        read = partial(directory.latest_parts, notes.append)
        parts = await self._supervisor.pool.in_background(read)
        for note in notes:
            directory.log(note)
        priorities = [parts.pop(name) for name in list(parts) if name.startswith(_PRIORITIES)]
        if parts:
            await learner.call(Learner.load_state, parts)
        # What the actors last got is seconds old, where a checkpoint may be minutes.
        if self._weights.latest:
            await learner.call(Learner.start_from, self._weights.latest.value.arrays)
        elif self._initial and not parts:
            await learner.call(Learner.start_from, self._initial)
        return priorities if self._context.config.replay.priority_exponent else []

    async def _meet(self, learner: Role[ParallelLearner]) -> None:
        until, count = self._context.until, self._context.config.learner.count
        await until(lambda: len(self._supervisor.placed("learner")) == count)
        if learner.index == 0:
            self._meeting = learner, await learner.call(ParallelLearner.host, learner.address)
        await until(lambda: self._meeting and not self._meeting[0].is_gone)
        assert self._meeting is not None
        await learner.call(ParallelLearner.join, learner.address, self._meeting[1], learner.index)

    async def _fill_buffers(
        self, learners: Sequence[Role[Learner]], priorities: list[Arrays]
    ) -> Feeding:
        await self._context.until(lambda: self._supervisor.all_ready("replay"))
        buffers = [await learner.call(Learner.add) for learner in learners]
        feeding = Feeding(self._context, self._source.replay, buffers)
        await self._add(learners, feeding, await self._catch_up(learners, feeding))
        for saved in priorities:
            for learner in learners:
                await learner.call(Learner.load_priorities, saved)
        return feeding

    def _may_train(self) -> bool:
        source = self._source
        has_data = source.replay.transitions > 0
        return self._context.may_work and has_data and source.updates_allowed() > 0

    async def _train(self, learners: Sequence[Role[Learner]], feeding: Feeding) -> None:
        """Does one call's worth of updates, on all learners at once."""
        counters, monitor = self._counters, self._context.monitor
        updates = min(self._source.updates_allowed(), self._pacing.updates)
        self._is_training = True
        try:
            deliveries = await self._catch_up(learners, feeding)
            calls = [
                learner.call(Learner.train, updates, counters.progress, *_references(own))
                for learner, own in zip(learners, deliveries, strict=True)
            ]
            outputs = await asyncio.gather(*calls) if len(calls) > 1 else [await calls[0]]
        finally:
            self._is_training = False
        samples = updates * self._context.config.learner.batch_size
        counters.add(updates=updates, samples=samples)
        counters.is_warm = True  # only now, since the first update may compile
        self._source.note_samples(samples)
        self._pacing.note_training(samples, learners[0].last_seconds(Learner.train))
        feeding.buffers = [output.buffer for output in outputs]
        feeding.note_samples(samples)
        for learner, output in zip(learners, outputs, strict=True):
            learner.has_worked = True
            monitor.record({f"learner/{name}": value for name, value in output.metrics.items()})
        for tag, values in outputs[0].histograms.items():
            monitor.record_histogram(f"learner/{tag}", values)
        self._check_clamping(outputs[0].metrics.get("clamped_share", 0))
        if self._pacing.weights_due:
            await self._publish(learners[0])

    def _check_clamping(self, share: float) -> None:
        """An automatic range holds every return, so this is about one that the user set."""
        is_users = not self._context.config.head.scale_rewards
        if is_users and share > _CLAMPED_SHARE and not self._has_warned:
            self._has_warned = True
            self._context.directory.log(
                f"{share:.1%} of targets lie outside head.v_min to head.v_max; widen the range."
            )

    async def _catch_up(
        self, learners: Sequence[Role[Learner]], feeding: Feeding
    ) -> list[list[Shared[Delivery]]]:
        """Adds segments to the buffers until one more delivery holds the rest, and returns that."""
        while True:
            deliveries = await feeding.fetch()
            if not any(delivery.value.has_more for own in deliveries for delivery in own):
                return deliveries
            await self._add(learners, feeding, deliveries)

    async def _add(
        self,
        learners: Sequence[Role[Learner]],
        feeding: Feeding,
        deliveries: list[list[Shared[Delivery]]],
    ) -> None:
        pairs = zip(learners, deliveries, strict=True)
        calls = [learner.call(Learner.add, *_references(own)) for learner, own in pairs]
        feeding.buffers = await asyncio.gather(*calls)

    async def _publish(self, learner: Role[Learner]) -> None:
        steps = self._counters.steps
        weights = await learner.call_shared(Learner.weights, self._counters.total.updates)
        self._weights.latest, self._weights.steps = weights, steps
        self._pacing.note_weights(sum(array.nbytes for array in weights.value.arrays.values()))


def _references(deliveries: list[Shared[Delivery]]) -> list[Delivery]:
    return [delivery.reference for delivery in deliveries]
