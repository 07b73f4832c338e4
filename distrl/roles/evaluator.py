"""The evaluator: plays fixed weights for whole games, in envs of its own."""

import time
from collections.abc import Callable, Collection

import numpy as np

from distrl.agent.exploration import explore
from distrl.config.schema import Env
from distrl.experience import EvalResult, QNetworkCopy, TaskSpec, Weights
from distrl.tasks.film import to_gif
from distrl.tasks.vector import MultiGameVectorEnv

QFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]  # observations, games to (B, A)

_ENVS = 32  # shared out over the games, with at least one each
_CLIP_STEPS, _VALUE_EVERY = 225, 8
_CALL_SECONDS = 0.5


def epsilon_for(tasks: TaskSpec) -> float:
    return 0.001 if tasks.kind == "atari" else 0  # enough to get an agent unstuck


class Evaluation:
    """Each env plays a fixed number of games: the first N to finish would be the short ones."""

    def __init__(
        self,
        tasks: TaskSpec,
        config: Env,
        q_values: QFunction,
        episodes: int,
        seed: int,
        threads: int = 1,
        filmed: Collection[int] = (),
    ) -> None:
        """The start of one game is filmed, for each index in `filmed`."""
        self._tasks, self._q_values, self._rng = tasks, q_values, np.random.default_rng(seed)
        games, each = len(tasks.games), min(episodes, -(-_ENVS // len(tasks.games)))
        self.films: dict[int, list[np.ndarray]] = {game * each: [] for game in filmed}  # by env
        # An entry for each env, so that finished ones can retire and cost nothing.
        entries = np.arange(games).repeat(each).tolist()
        self.envs = MultiGameVectorEnv(tasks, config, entries, 1, self._rng, threads, self.films)
        self._left = np.tile([len(range(index, episodes, each)) for index in range(each)], games)
        self._steps = 0
        self.scores: dict[str, list[float]] = {game: [] for game in tasks.games}
        self.values: dict[str, list[float]] = {game: [] for game in tasks.games}

    def step(self) -> bool:
        """Returns whether any game is left."""
        tasks, envs, playing = self._tasks, self.envs, np.flatnonzero(self._left)
        game, actions = envs.game[playing], np.zeros(len(self._left), int)
        q = self._q_values(envs.observations[playing], game)
        self._observe(game, q.max(axis=1))
        choices = np.array(tasks.actions)[game]
        actions[playing] = explore(q.argmax(axis=1), epsilon_for(tasks), choices, self._rng)
        for env, episode in envs.step(actions)[1].items():
            self.scores[tasks.games[episode.game]].append(episode.score)
            self._left[env] -= 1
            if not self._left[env]:
                envs.retire(env)
        return bool(self._left.any())

    def finish(self) -> dict[str, list[float]]:
        """Raw scores by game."""
        while self.step():
            pass
        return self.scores

    def _observe(self, games: np.ndarray, values: np.ndarray) -> None:
        if self._steps % _VALUE_EVERY == 0:
            for game, value in zip(games.tolist(), values.tolist(), strict=True):
                self.values[self._tasks.games[game]].append(value)
        for env, film in self.films.items():
            if self._left[env] and self._steps < _CLIP_STEPS:
                film.append(self.envs.picture(env))
        self._steps += 1


class Evaluator:
    """Works in short calls, so that a long game does not look like a hang."""

    def __init__(self, tasks: TaskSpec, config: Env, network: QNetworkCopy) -> None:
        self._tasks, self._config, self._network = tasks, config, network

    def begin(self, weights: Weights, episodes: int, seed: int, filmed: Collection[int]) -> None:
        self._cpu_seconds = 0.0
        self._network.load(weights.arrays)
        self._evaluation = Evaluation(
            self._tasks, self._config, self._q_values, episodes, seed, filmed=filmed
        )

    def play(self) -> EvalResult | None:
        """None until the evaluation is over."""
        evaluation, deadline = self._evaluation, time.monotonic() + _CALL_SECONDS
        self._cpu_seconds -= time.process_time()
        while (left := evaluation.step()) and time.monotonic() < deadline:
            pass
        self._cpu_seconds += time.process_time()
        if left:
            return None
        del self._evaluation
        games = [self._tasks.games[game] for game in evaluation.envs.game]
        clips = {games[env]: to_gif(film) for env, film in evaluation.films.items()}
        values = {game: np.array(each) for game, each in evaluation.values.items()}
        return EvalResult(evaluation.scores, values, clips, self._cpu_seconds)

    def _q_values(self, observations: np.ndarray, game: np.ndarray) -> np.ndarray:
        return self._network.submit(observations, game)()
