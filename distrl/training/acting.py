"""The pipeline's first half: keeps actors playing, and hands their segments to the replay."""

from functools import partial

import numpy as np

from distrl.agent.exploration import epsilons, ladder_rungs
from distrl.config.schema import settled
from distrl.experience import SEGMENT_STEPS, Rollout
from distrl.replay.limiter import Limiter
from distrl.roles.inference import InferenceClient
from distrl.runtime.pool import Needs
from distrl.runtime.role import Kind, Role, Setup
from distrl.training import build
from distrl.training.job import Context
from distrl.training.pacing import Pace
from distrl.training.replay_service import LoggedReplay
from distrl.training.weight_store import WeightStore

_ROUNDS_QUEUED = 2  # so that an actor never waits for the driver


class Acting:
    def __init__(self, context: Context, pace: Pace, published: WeightStore) -> None:
        self._context, self._supervisor, self._ledger = context, context.supervisor, context.ledger
        self._config = config = context.config
        self._pace, self._published = pace, published
        self.replay = LoggedReplay(context)
        # A resumed limiter starts level, so neither side owes a burst.
        warmup = max(0, config.replay.warmup - self._ledger.steps)
        self._limiter = Limiter(config.replay.samples_per_step, warmup)
        self._envs = settled(config.actors.envs)
        self._served = config.actors.inference == "service"
        self.steps_under_way = 0

    def kinds(self) -> list[Kind]:
        actors, cuda = self._config.actors, self._config.learner.device == "cuda"
        gpus = 0.01 * (actors.inference == "gpu")
        needs = Needs("actor", actors.count, settled(actors.threads), gpus, central=False)
        service = Kind(
            Needs("inference", 1, gpus=0.39 * cuda, callers=32), self._setup_service, "load"
        )
        return [service] * self._served + [Kind(needs, self._setup_actor, "collect")]

    def batches_allowed(self, samples_under_way: int) -> int:
        return self._limiter.batches_allowed(self._config.learner.batch_size, samples_under_way)

    def sampled(self, samples: int) -> None:
        self._limiter.sampled(samples)

    def dispatch(self) -> None:
        # Random play, for want of the trained weights, would pollute the replay.
        if self._ledger.is_spent or self._published.missing or not self.replay.can_insert():
            return
        actors = sorted(self._supervisor.ready("actor"), key=lambda role: role.index)
        # Idle ones first, and of those the longest idle, so that all get turns.
        turns = sorted(enumerate(actors), key=lambda item: (len(item[1].calls), item[1].since))
        for rank, actor in turns:
            left = self._ledger.steps_left - self.steps_under_way
            segments = int(min(self._pace.segments, np.ceil(left / (self._envs * SEGMENT_STEPS))))
            steps = segments * self._envs * SEGMENT_STEPS
            if steps <= 0 or not self._limiter.may_step(
                self.steps_under_way + steps, self._pace.window
            ):
                return
            if sum(call.method == "collect" for call in actor.calls) < _ROUNDS_QUEUED:
                self._collect(actor, segments, self._epsilons(rank, len(actors)))

    def _collect(self, actor: Role, segments: int, epsilon: np.ndarray) -> None:
        service = None
        if self._served and self._published.version:
            if (service := self._service()) is None:
                return
        elif actor.version < self._published.version:
            actor.version = self._published.version
            self._supervisor.call(actor, "load", self._published.shared)
        steps = segments * self._envs * SEGMENT_STEPS
        self.steps_under_way += steps
        then, lost = partial(self._collected, actor, steps), partial(self._release, steps)
        self._supervisor.call(actor, "collect", segments, epsilon, service, then=then, lost=lost)

    def _collected(self, actor: Role, steps: int, result: Rollout) -> None:
        self._release(steps)
        self._pace.collected(steps, actor.seconds["collect"], len(self._supervisor.ready("actor")))
        # The last round is cut to the budget.
        segments = result.segments[
            : int(np.ceil(min(steps, self._ledger.steps_left) / SEGMENT_STEPS))
        ]
        if len(segments):
            self.replay.insert(segments)
            self._limiter.stepped(len(segments) * SEGMENT_STEPS)
            self._ledger.add(env_steps=len(segments) * SEGMENT_STEPS)
            lag = self._ledger.total.updates - segments.version.mean()
            self._context.monitor.record({"actors/policy_lag": float(lag)})
        self._context.experienced(segments, result.episodes)

    def _release(self, steps: int) -> None:
        self.steps_under_way -= steps

    def _epsilons(self, rank: int, actors: int) -> np.ndarray:
        games, ledger = len(self._context.tasks.games), self._ledger
        rungs = ladder_rungs(self._envs // games, rank, actors)
        values = epsilons(
            self._config.explore, ledger.total.env_steps / games, ledger.progress, rungs
        )
        values = values if self._published.version else np.ones_like(values)
        self._context.monitor.record({"actors/epsilon": float(values.mean())})
        return values

    def _service(self) -> tuple[int, InferenceClient] | None:
        """Also keeps a call open on the service, by which its death or hang is noticed."""
        for role in self._supervisor.ready("inference"):
            if not role.calls:
                newer = self._published.shared if role.version < self._published.version else None
                loaded = partial(_set_version, role, self._published.version)
                self._supervisor.call(role, "load", newer, then=loaded)
            if role.version:
                link = self._supervisor.pool.link(role.handle, self._config.run.hang_seconds / 2)
                return role.version, InferenceClient(link)
        return None

    def _setup_actor(self, role: Role) -> Setup:
        actor = partial(build.actor, self._config, self._context.tasks, self._ledger.fresh_seed())
        yield "build", build.with_users_code(self._config, actor)

    def _setup_service(self, role: Role) -> Setup:
        service = partial(build.inference, self._config, self._context.tasks)
        yield "build", build.with_users_code(self._config, service)


def _set_version(role: Role, version: int, _: None) -> None:
    role.version = version
