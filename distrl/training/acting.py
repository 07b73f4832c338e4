"""Keeps actors playing, and hands their rollouts to the replay service."""

import asyncio
import math
from functools import partial

import numpy as np

from distrl.agent.exploration import epsilons, ladder_rungs
from distrl.errors import PeerLostError
from distrl.experience import SEGMENT_STEPS, Rollout
from distrl.replay.limiter import Limiter
from distrl.roles.actor import Actor, Assignment
from distrl.roles.inference import InferenceClient, InferenceService
from distrl.runtime.role import Role, Shared
from distrl.training import build, resources
from distrl.training.dealing import Dealer, Groups
from distrl.training.job import Context
from distrl.training.pacing import Pacing
from distrl.training.replay_service import LoggedReplay
from distrl.training.users_code import with_users_code
from distrl.training.weight_store import WeightStore

_SERVICE_CHECK_SECONDS = 0.5


class Acting:
    """The source of an online run's experience. It holds the replay ratio."""

    def __init__(
        self, context: Context, groups: Groups, pacing: Pacing, weights: WeightStore
    ) -> None:
        self._context, self._config, self._counters = context, context.config, context.counters
        self._groups, self._pacing, self._weights = groups, pacing, weights
        self._dealer = Dealer(groups)
        self.replay = LoggedReplay(context)
        # A resumed limiter starts level, so neither side owes a burst.
        warmup = max(0, self._config.replay.warmup - self._counters.steps)
        self._limiter = Limiter(self._config.replay.samples_per_step, warmup)
        self._steps_under_way = 0
        self._turn = asyncio.Lock()  # actors are granted steps in the order that they ask
        self._uses_service = self._config.actors.inference == "service"
        self._service: tuple[int, InferenceClient] | None = None

    def add_roles(self) -> None:
        """Adds the shards, any inference service, and the actors."""
        self.replay.add_roles()
        if self._uses_service:
            self._context.supervisor.add(resources.inference(self._config), self._serve_inference)
        self._context.supervisor.add(resources.actor(self._config), self._serve_actor)

    def is_idle(self) -> bool:
        """Whether every step that was granted has reached a shard."""
        return not self._steps_under_way and self.replay.is_idle()

    def updates_allowed(self) -> int:
        """How many updates the steps so far have earned."""
        return self._limiter.batches_allowed(self._config.learner.batch_size)

    def note_samples(self, samples: int) -> None:
        """Counts samples that the learner has trained on."""
        self._limiter.sampled(samples)

    async def _serve_actor(self, actor: Role[Actor]) -> None:
        context = self._context
        make = partial(build.actor, self._config, context.task, self._counters.fresh_seed())
        await actor.build(with_users_code(self._config, make))
        actor.is_ready = True
        version = 0
        try:
            while True:
                context.supervisor.conditions.check()
                async with self._turn:
                    await context.until(self._may_play)
                version = await self._play(actor, version)
        finally:
            self._dealer.remove(actor)

    def _may_play(self) -> bool:
        counters, weights = self._counters, self._weights
        if not self._context.may_work or counters.is_spent or not self.replay.has_room():
            return False
        # Random play, for want of the trained weights, would pollute the replay.
        if counters.total.updates and not weights.version:
            return False
        if self._uses_service and weights.version and self._service is None:
            return False
        left = counters.steps_left - self._steps_under_way
        steps = min(left, self._pacing.segments_per_env * self._groups.least_rollout_steps)
        return left > 0 and self._limiter.may_step(
            self._steps_under_way + int(steps), self._pacing.window
        )

    async def _play(self, actor: Role[Actor], version: int) -> int:
        """Has the actor play one rollout. Takes and returns the version of its weights."""
        left = (self._counters.steps_left - self._steps_under_way) / SEGMENT_STEPS
        per_env = self._pacing.segments_per_env
        groups, unopened = self._dealer.deal(actor, per_env)
        envs = self._groups.envs(groups)
        segments = math.ceil(min(left, per_env * envs))
        steps, dealt = segments * SEGMENT_STEPS, per_env
        self._steps_under_way += steps
        try:
            for group in unopened:
                await actor.call(Actor.open, group, self._groups.games[group])
            assignment = Assignment(groups, -(-segments // envs), self._epsilons(actor), segments)
            weights = None if self._uses_service else self._weights.newer_than(version)
            version, service = self._weights.version, self._service
            rollout = await actor.call_shared(Actor.collect, assignment, weights, service)
            dealt = 0
        except PeerLostError:  # the inference service; the actor keeps what it has played
            return version
        finally:
            self._steps_under_way -= steps
            self._dealer.take_back(groups, dealt)
        actor.has_worked = True
        actors = len(self._context.supervisor.ready("actor"))
        self._pacing.note_rollout(steps, actor.last_seconds(Actor.collect), actors)
        self._accept(rollout)
        return version

    def _accept(self, rollout: Shared[Rollout]) -> None:
        segments, episodes = rollout.value
        self.replay.add(rollout)
        self._limiter.stepped(len(segments) * SEGMENT_STEPS)
        self._counters.add(env_steps=len(segments) * SEGMENT_STEPS)
        lag = self._counters.total.updates - int(segments.version[-1])
        self._context.monitor.record({"actors/policy_lag": lag})
        self._context.note_play(segments, episodes)

    def _epsilons(self, actor: Role[Actor]) -> np.ndarray:
        """One for each env of a game, in each of the groups that are played at once."""
        groups, counters = self._groups, self._counters
        indices = sorted(role.index for role in self._context.supervisor.ready("actor"))
        envs = groups.envs_per_game
        # Two different groups each span the ladder; two copies of one group span it together.
        are_copies = groups.at_once > 1 and groups.games[0] == groups.games[1]
        count = envs * groups.at_once if are_copies else envs
        rungs = ladder_rungs(count, indices.index(actor.index), len(indices))
        steps_per_game = counters.total.env_steps / len(self._context.task.spec.games)
        values = epsilons(self._config.explore, steps_per_game, counters.progress, rungs)
        if not self._weights.version:
            values = np.ones_like(values)
        self._context.monitor.record({"actors/epsilon": float(values.mean())})
        return np.resize(values, (groups.at_once, envs))

    async def _serve_inference(self, service: Role[InferenceService]) -> None:
        context, weights = self._context, self._weights
        make = partial(build.inference, self._config, context.task)
        await service.build(with_users_code(self._config, make))
        service.is_ready = True
        timeout = self._config.run.hang_seconds / 2
        client, version = InferenceClient(service.link(InferenceService.q_values, timeout)), 0
        try:
            while True:
                # With no new weights it is called all the same, so that its loss is noticed.
                await context.until(partial(weights.newer_than, version), _SERVICE_CHECK_SECONDS)
                newer, version = weights.newer_than(version), weights.version
                await service.call(InferenceService.load, newer)
                if version:
                    self._service, service.has_worked = (version, client), True
        finally:
            self._service = None
