"""The actor: plays many envs, and returns compressed segments."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from distrl.agent.exploration import Explorer
from distrl.experience import Episode, QNetworkCopy, QSource, Rollout, Segments, Weights
from distrl.replay.segments import SegmentBuilder
from distrl.tasks.generators import GlobalGenerators
from distrl.tasks.task import Task
from distrl.tasks.vector import MultiGameVectorEnv


class Assignment(NamedTuple):
    """What an actor is to play in one call."""

    groups: Sequence[int]
    segments_per_env: int
    epsilons: np.ndarray  # (groups, envs of each game)
    most_segments: int | None = None  # in all; a rollout is cut to the budget, or to a snapshot


class _Group:
    """One vector of envs, with the segments that are being made of its steps."""

    def __init__(
        self, envs: MultiGameVectorEnv, builder: SegmentBuilder, explorer: Explorer
    ) -> None:
        self.envs, self.builder, self.explorer = envs, builder, explorer
        # Kept between calls, so that a rollout cut short by a lost peer loses nothing.
        self.segments: list[Segments] = []


class Actor:
    """The role that plays. Games come in groups, and it plays the groups that it is assigned.

    A group's envs step as one vector, and wait in mid-episode while other groups are played. Given
    two groups, it steps one while a GPU finds the other's actions.
    """

    def __init__(
        self,
        task: Task,
        envs_per_game: int,
        lookahead: int,
        repeat: float,
        threads: int,
        network: QNetworkCopy | None,
        seed: int,
    ) -> None:
        self._task, self._envs_per_game, self._threads = task, envs_per_game, threads
        self._lookahead, self._repeat = lookahead, repeat
        self._network, self._version = network, 0
        self._rng = np.random.default_rng(seed)
        self._generators, self._opened = GlobalGenerators(seed), ExitStack()
        self._groups: dict[int, _Group] = {}
        self._episodes: list[Episode] = []

    def open(self, group: int, games: Sequence[int]) -> None:
        """Makes the envs of a group of games."""
        spec = self._task.spec
        with self._generators.in_use():
            envs = MultiGameVectorEnv(
                self._task, games, self._envs_per_game, self._rng, self._threads
            )
        self._opened.callback(envs.close)
        builder = SegmentBuilder(spec.observation, self._lookahead, envs.game, envs.observations)
        explorer = Explorer(np.array(spec.actions)[envs.game], self._repeat, self._rng)
        self._groups[group] = _Group(envs, builder, explorer)

    def collect(
        self,
        assignment: Assignment,
        weights: Weights | None = None,
        service: tuple[int, QSource] | None = None,
    ) -> Rollout:
        """Loads any new `weights`, and plays the assignment.

        `service` is a weights' version and where to ask for Q-values, in place of our network.
        """
        if weights is not None and self._network is not None:
            self._network.load(weights.arrays)
            self._version = weights.version
        version, source = service or (self._version, self._network)
        groups, count = [self._groups[g] for g in assignment.groups], assignment.segments_per_env
        epsilons = {
            group: np.resize(row, len(group.envs.game))
            for group, row in zip(groups, assignment.epsilons, strict=True)
        }
        is_random = assignment.epsilons.min() >= 1

        def ask(envs: MultiGameVectorEnv) -> Callable[[], np.ndarray]:
            if source is None or is_random:
                return lambda: np.zeros((len(envs.game), 1))
            return source.submit(envs.observations, envs.game)

        asked = {group: ask(group.envs) for group in groups if len(group.segments) < count}
        with self._generators.in_use():
            while asked:
                group = next(iter(asked))  # whichever asked first
                self._step(group, asked.pop(group)().argmax(axis=1), epsilons[group], version)
                if len(group.segments) < count:
                    asked[group] = ask(group.envs)

        parts = [group.segments.pop(0) for _ in range(count) for group in groups]
        episodes, self._episodes = self._episodes, []
        segments, most = Segments.concatenate(parts), assignment.most_segments
        if most is not None and most < len(segments):  # at random, or the last games would lose out
            segments = segments[np.sort(self._rng.choice(len(segments), most, replace=False))]
        return Rollout(segments, episodes)

    def close(self) -> None:
        """Closes every env."""
        self._groups.clear()
        with self._generators.in_use():
            self._opened.close()

    def _step(self, group: _Group, greedy: np.ndarray, epsilons: np.ndarray, version: int) -> None:
        legal = self._task.spec.observation.action_masks(group.envs.observations[:, -1])
        actions = group.explorer.act(greedy, epsilons, legal)
        step, episodes = group.envs.step(actions)
        self._episodes += episodes.values()
        if (segments := group.builder.add(actions, step, version)) is not None:
            group.segments.append(segments)
