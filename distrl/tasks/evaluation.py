"""The evaluation protocol: whole games with fixed weights, in envs of their own."""

import math
import time
from collections.abc import Callable, Collection

import numpy as np

from distrl.errors import RunError
from distrl.tasks.film import Film
from distrl.tasks.generators import GlobalGenerators
from distrl.tasks.task import Task
from distrl.tasks.vector import MultiGameVectorEnv

QFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]  # observations, games to (B, A)

_ENVS = 32  # shared out over the games, with at least one each
_CLIP_STEPS, _VALUE_EVERY = 225, 8
# Where nothing caps episodes, a long one plays on alone, to find out soon if it never ends.
_LONG_STEPS = 50_000
_MOST_STEPS, _MOST_SECONDS_ALONE = 1_000_000, 600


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
        self.films: dict[int, Film] = {game * each: Film() for game in filmed}  # by env
        # An entry for each env, so that finished ones can retire and cost nothing.
        entries = np.arange(games).repeat(each).tolist()
        self._generators = GlobalGenerators(seed)
        with self._generators.in_use():
            self.envs = MultiGameVectorEnv(task, entries, 1, self._rng, threads, self.films)
        self._left = np.tile([len(range(index, episodes, each)) for index in range(each)], games)
        self._steps, self._lengths = 0, np.zeros(len(entries), int)
        self._alone_since = math.inf
        self.scores: dict[str, list[float]] = {game: [] for game in spec.games}
        self.values: dict[str, list[float]] = {game: [] for game in spec.games}

    def play(self, seconds: float) -> bool:
        """Plays for about this long, and returns whether any game is left.

        The envs are closed once none is, or if this fails.
        """
        deadline = time.monotonic() + seconds
        try:
            with self._generators.in_use():
                while (is_left := self._step()) and time.monotonic() < deadline:
                    pass
        except BaseException:
            self.close()
            raise
        return is_left

    def finish(self) -> dict[str, list[float]]:
        """Plays to the end, and returns the raw scores by game."""
        self.play(math.inf)
        return self.scores

    def close(self) -> None:
        """Closes the envs that still play."""
        with self._generators.in_use():
            self.envs.close()

    def _step(self) -> bool:
        spec, envs, alone = self._task.spec, self.envs, self._long_episode()
        playing = np.flatnonzero(self._left) if alone is None else np.array([alone])
        game, actions = envs.game[playing], np.zeros(len(self._left), int)
        q = self._q_values(envs.observations[playing], game)
        self._observe(game, q.max(axis=1))
        choices = np.array(spec.actions)[game]
        actions[playing] = epsilon_greedy(
            q.argmax(axis=1), self._task.evaluation_epsilon, choices, self._rng
        )
        self._lengths[playing] += 1
        for env, episode in envs.step(actions, alone)[1].items():
            self._lengths[env], self._alone_since = 0, math.inf
            self.scores[spec.games[episode.game]].append(episode.score)
            self._left[env] -= 1
            if not self._left[env]:
                envs.retire(env)
        return bool(self._left.any())

    def _long_episode(self) -> int | None:
        """The env that is to play on alone, if any. Raises `RunError` if it seems endless."""
        env = int(self._lengths.argmax())
        if self._task.caps_episodes or (steps := self._lengths[env]) < _LONG_STEPS:
            return None
        self._alone_since = min(self._alone_since, now := time.monotonic())
        if steps >= _MOST_STEPS or now - self._alone_since > _MOST_SECONDS_ALONE:
            raise RunError(
                f"an episode of {self._task.spec.games[self.envs.game[env]]} has not ended after "
                f"{steps:,} steps, so it has no score; to score N steps, give the env a time limit "
                "or train with env.max_frames set to 4 times N"
            )
        return env

    def _observe(self, games: np.ndarray, values: np.ndarray) -> None:
        if self._steps % _VALUE_EVERY == 0:
            for game, value in zip(games.tolist(), values.tolist(), strict=True):
                self.values[self._task.spec.games[game]].append(value)
        for env, film in self.films.items():
            if self._left[env] and self._steps < _CLIP_STEPS:
                film.append(self.envs.picture(env))
        self._steps += 1
