"""The evaluation protocol: whole games with fixed weights, in envs of their own."""

from collections.abc import Callable, Collection

import numpy as np

from distrl.tasks.task import Task
from distrl.tasks.vector import MultiGameVectorEnv

QFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]  # observations, games to (B, A)

_ENVS = 32  # shared out over the games, with at least one each
_CLIP_STEPS, _VALUE_EVERY = 225, 8


def epsilon_greedy(
    greedy: np.ndarray, epsilon: np.ndarray | float, actions: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """With probability epsilon, replaces each action by a random one below that env's `actions`."""
    return np.where(rng.random(len(greedy)) < epsilon, rng.integers(actions), greedy)


class Evaluation:
    """An evaluation in progress, of `episodes` whole games of each game.

    Each env plays a fixed number of them, because the first to finish would be the short ones.
    """

    def __init__(
        self,
        task: Task,
        q_values: QFunction,
        episodes: int,
        seed: int,
        threads: int = 1,
        filmed: Collection[int] = (),
    ) -> None:
        """The start of one game is filmed, for each index in `filmed`."""
        spec = task.spec
        self._task, self._q_values, self._rng = task, q_values, np.random.default_rng(seed)
        games, each = len(spec.games), min(episodes, -(-_ENVS // len(spec.games)))
        self.films: dict[int, list[np.ndarray]] = {game * each: [] for game in filmed}  # by env
        # An entry for each env, so that finished ones can retire and cost nothing.
        entries = np.arange(games).repeat(each).tolist()
        self.envs = MultiGameVectorEnv(task, entries, 1, self._rng, threads, self.films)
        self._left = np.tile([len(range(index, episodes, each)) for index in range(each)], games)
        self._steps = 0
        self.scores: dict[str, list[float]] = {game: [] for game in spec.games}
        self.values: dict[str, list[float]] = {game: [] for game in spec.games}

    def step(self) -> bool:
        """Takes one step in each env that still plays, and returns whether any does."""
        spec, envs, playing = self._task.spec, self.envs, np.flatnonzero(self._left)
        game, actions = envs.game[playing], np.zeros(len(self._left), int)
        q = self._q_values(envs.observations[playing], game)
        self._observe(game, q.max(axis=1))
        choices = np.array(spec.actions)[game]
        actions[playing] = epsilon_greedy(
            q.argmax(axis=1), self._task.evaluation_epsilon, choices, self._rng
        )
        for env, episode in envs.step(actions)[1].items():
            self.scores[spec.games[episode.game]].append(episode.score)
            self._left[env] -= 1
            if not self._left[env]:
                envs.retire(env)
        return bool(self._left.any())

    def finish(self) -> dict[str, list[float]]:
        """Plays to the end, and returns the raw scores by game."""
        while self.step():
            pass
        return self.scores

    def _observe(self, games: np.ndarray, values: np.ndarray) -> None:
        if self._steps % _VALUE_EVERY == 0:
            for game, value in zip(games.tolist(), values.tolist(), strict=True):
                self.values[self._task.spec.games[game]].append(value)
        for env, film in self.films.items():
            if self._left[env] and self._steps < _CLIP_STEPS:
                film.append(self.envs.picture(env))
        self._steps += 1
