"""The pipeline's second half: keeps the learners fed, and returns priorities and weights."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from distrl.config.schema import settled
from distrl.experience import Arrays, LearnerOutput, Samples
from distrl.replay.sampler import Order, Sampler
from distrl.runtime.pool import Needs
from distrl.runtime.role import Kind, Role, Setup
from distrl.training import build
from distrl.training.job import Context
from distrl.training.pacing import Pace
from distrl.training.replay_service import ReplayService
from distrl.training.weight_store import WeightStore

_FRAMES_PER_MEAN = 256


class Source(Protocol):
    """What fills the replay: actors, or datasets."""

    steps_under_way: int

    @property
    def replay(self) -> ReplayService: ...

    def kinds(self) -> list[Kind]: ...

    def dispatch(self) -> None: ...

    def batches_allowed(self, samples_under_way: int) -> int: ...

    def sampled(self, samples: int) -> None: ...


class Learning:
    def __init__(
        self, context: Context, source: Source, pace: Pace, published: WeightStore, initial: Arrays
    ) -> None:
        self._context, self._supervisor, self._ledger = context, context.supervisor, context.ledger
        self._source, self._replay = source, source.replay
        self._pace, self._published = pace, published
        self._initial = initial
        self._config = config = context.config.learner
        self._sampler = Sampler(
            config.batch_size,
            settled(config.games_per_batch),
            context.config.replay.importance_exponent,
            self._ledger.fresh_seed(),
        )
        # One call runs and one waits. A GPU's calls are so large that a third is on its way.
        self._depth = 3 if config.device == "cuda" else 2
        self._under_way: list[int] = []  # each open call's samples
        self._needs_means = self._measuring = self._publishing = False
        self._meeting: tuple[Role, object] | None = None  # its host, and where

    def kind(self) -> Kind:
        config, shared = self._config, self._context.config.actors.inference != "cpu"
        gpus = (config.device == "cuda") * (0.6 if shared else 1)
        needs = Needs("learner", config.count, settled(config.threads), gpus)
        return Kind(needs, self._setup, "train", together=config.count > 1)

    def is_settled(self) -> bool:
        return not self._under_way and not self._batches_allowed()

    def dispatch(self) -> None:
        if self._published.missing:
            self.publish()
        while self._supervisor.all_ready("learner") and self._replay.can_sample():
            batches = min(self._batches_allowed(), self._pace.batches)
            if not batches or len(self._under_way) >= self._depth or self._measuring:
                return
            if self._needs_means:
                self._measure_frames()
                return
            self._under_way.append(size := batches * self._config.batch_size)
            self._replay.sample(
                self._sampler, batches, self._train, partial(self._under_way.remove, size)
            )

    def state(self, then: Callable[[dict[str, Arrays]], None], lost: Callable[[], None]) -> None:
        calls = dict.fromkeys(self._supervisor.all_ready("learner")[:1], ("state",))
        self._supervisor.gather(calls, lambda got: then(got[0]), lost)

    def _batches_allowed(self) -> int:
        return self._source.batches_allowed(sum(self._under_way))

    def _train(self, order: Order, samples: Samples) -> None:
        learners = [] if self._needs_means else self._supervisor.all_ready("learner")
        calls = {
            role: ("train", samples[role.index :: len(learners)], self._ledger.progress)
            for role in learners
        }
        then = partial(self._trained, learners, order, samples.key.copy())
        self._supervisor.gather(calls, then, partial(self._under_way.remove, len(samples)))
        if calls and self._pace.weights_due:
            self.publish()

    def _trained(
        self,
        learners: list[Role],
        order: Order,
        keys: np.ndarray,
        lessons: dict[int, LearnerOutput],
    ) -> None:
        self._under_way.remove(len(keys))
        self._source.sampled(len(keys))
        self._ledger.add(updates=len(keys) // self._config.batch_size, samples=len(keys))
        self._ledger.warm = True  # only now, since the first update may compile
        self._pace.trained(len(keys), learners[0].seconds["train"])
        errors = np.stack([lesson.errors for lesson in lessons.values()], axis=1).ravel()
        self._replay.update_priorities(order, keys, errors)
        for lesson in lessons.values():
            self._context.monitor.record({f"learner/{k}": v for k, v in lesson.metrics.items()})
        self._context.monitor.spread("learner/q_values", lessons[0].values)
        self._context.monitor.spread("learner/td_errors", errors)

    def publish(self) -> None:
        def close(arrays: Arrays | None = None) -> None:
            self._publishing = False
            if arrays is not None:
                self._published.set(arrays)
                self._pace.published(sum(array.nbytes for array in arrays.values()))

        if not self._publishing and (learners := self._supervisor.all_ready("learner")):
            self._publishing = True
            self._supervisor.call(learners[0], "weights", then=close, lost=close)

    def _measure_frames(self) -> None:
        def close(_: Order | None = None, samples: Samples | None = None) -> None:
            self._measuring = False
            for role in self._supervisor.all_ready("learner") if samples else []:
                self._supervisor.call(role, "measure_frames", samples)
                self._needs_means = False

        games, self._measuring = len(self._context.tasks.games), True
        sampler = Sampler(games * _FRAMES_PER_MEAN, games, 0, self._ledger.fresh_seed())
        self._replay.sample(sampler, 1, close, close)

    def _setup(self, role: Role) -> Setup:
        context = self._context
        self._needs_means = context.config.network.center and context.tasks.kind == "atari"
        learner = partial(build.learner, context.config, context.tasks)
        yield "build", build.with_users_code(context.config, learner)
        if saved := context.directory.latest("weights", "target", "optimiser"):
            yield "load_state", saved
        # What the actors last got is seconds old, where a checkpoint may be minutes.
        if weights := self._published.arrays or ({} if saved else self._initial):
            yield "start_from", weights
        del saved, weights
        if self._config.count > 1:
            while len(self._supervisor.placed("learner")) < self._config.count:
                yield None
            if role.index == 0:
                self._meeting = role, (yield "host", role.address)
            while self._meeting is None or self._meeting[0].gone:
                yield None
            yield "join", role.address, self._meeting[1], role.index
