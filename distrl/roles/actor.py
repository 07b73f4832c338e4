"""The actor: plays many envs, and returns compressed segments."""

from collections.abc import Callable

import numpy as np

from distrl.agent.exploration import Explorer
from distrl.config.schema import Env
from distrl.experience import Episode, QNetworkCopy, QSource, Rollout, Segments, TaskSpec, Weights
from distrl.replay.segments import SegmentBuilder
from distrl.tasks.vector import MultiGameVectorEnv


class Actor:
    """Plays every game equally. With two `teams`, one steps while the other's actions are found."""

    def __init__(
        self,
        tasks: TaskSpec,
        config: Env,
        lookahead: int,
        repeat: float,
        envs_per_game: int,
        teams: int,
        threads: int,
        network: QNetworkCopy | None,
        seed: int,
    ) -> None:
        self._rng = np.random.default_rng(seed)
        self._network = network
        self._version = 0
        games, each = range(len(tasks.games)), envs_per_game // teams
        self._teams = [
            MultiGameVectorEnv(tasks, config, games, each, self._rng, threads) for _ in range(teams)
        ]
        self._builders = [
            SegmentBuilder(tasks, lookahead, t.game, t.observations) for t in self._teams
        ]
        self._games = len(games)
        counts = np.array(tasks.actions)[self._teams[0].game]
        self._explorers = [Explorer(counts, repeat, self._rng) for _ in self._teams]
        # Kept between calls, so that a round cut short by a lost peer loses nothing.
        self._segments: list[list[Segments]] = [[] for _ in self._teams]
        self._episodes: list[Episode] = []

    def load(self, weights: Weights) -> None:
        assert self._network is not None
        self._network.load(weights.arrays)
        self._version = weights.version

    def collect(
        self, segments: int, epsilons: np.ndarray, service: tuple[int, QSource] | None = None
    ) -> Rollout:
        """Plays until each env has `segments` more. `epsilons` has one for each env of a game.

        `service` is a weights' version and where to ask for Q-values, in place of our network.
        """
        version, source = service or (self._version, self._network)
        by_team = [np.tile(row, self._games) for row in epsilons.reshape(len(self._teams), -1)]

        def ask(mix: MultiGameVectorEnv) -> Callable[[], np.ndarray]:
            if source is None or epsilons.min() >= 1:
                return lambda: np.zeros((len(mix.game), 1))
            return source.submit(mix.observations, mix.game)

        asked = {
            t: ask(mix) for t, mix in enumerate(self._teams) if len(self._segments[t]) < segments
        }
        while asked:
            team = next(iter(asked))  # whichever asked first
            self._step(team, asked.pop(team)().argmax(axis=1), by_team[team], version)
            if len(self._segments[team]) < segments:
                asked[team] = ask(self._teams[team])

        parts = [part for held in self._segments for part in held[:segments]]
        result = Rollout(Segments.concatenate(parts), self._episodes)
        self._segments, self._episodes = [held[segments:] for held in self._segments], []
        return result

    def _step(self, team: int, greedy: np.ndarray, epsilons: np.ndarray, version: int) -> None:
        actions = self._explorers[team].act(greedy, epsilons)
        step, episodes = self._teams[team].step(actions)
        self._episodes += episodes.values()
        if (segments := self._builders[team].add(actions, step, version)) is not None:
            self._segments[team].append(segments)
