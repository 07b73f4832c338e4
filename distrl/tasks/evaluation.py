"""The evaluation protocol: whole games with fixed weights, in envs of their own."""

import math
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from distrl.errors import RunError
from distrl.experience import QFunction
from distrl.tasks.film import Film
from distrl.tasks.generators import GlobalGenerators
from distrl.tasks.task import Task
from distrl.tasks.vector import MultiGameVectorEnv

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


class Quota(NamedTuple):
    """How many episodes of one game an evaluation plays, and in how many envs at once."""

    game: int
    episodes: int
    envs: int


class Evaluation:
    """An evaluation in progress.

    It starts a fixed number of episodes and plays each to its end. Taking the first to finish
    instead would favour the short ones.
    """

    def __init__(
        self,
        task: Task,
        q_values: QFunction,
        episodes: int | Sequence[Quota],
        seed: int,
        filmed: Collection[int] = (),
        epsilon: float | None = None,
    ) -> None:
        """`episodes` is a number for every game, or quotas for some games, in their order.

        The start of one episode is filmed for each game in `filmed`. Without an `epsilon`, the
        task's is used.
        """
        names = task.spec.games
        if isinstance(episodes, int):
            envs = min(episodes, math.ceil(_ENVS / len(names)))
            episodes = [Quota(game, episodes, envs) for game in range(len(names))]
        self._task, self._q_values, self._rng = task, q_values, np.random.default_rng(seed)
        self._epsilon = task.evaluation_epsilon if epsilon is None else epsilon
        # An entry for each env, so that finished ones can retire and cost nothing.
        entries = [quota.game for quota in episodes for _ in range(quota.envs)]
        self.films: dict[int, Film] = {entries.index(game): Film() for game in filmed}  # by env
        self._generators = GlobalGenerators(seed)
        with self._generators.in_use():
            # One thread: ALE's threaded envs draw other sticky actions from the same seed.
            self.envs = MultiGameVectorEnv(task, entries, 1, self._rng, 1, self.films)
        self._unstarted = {quota.game: quota.episodes - quota.envs for quota in episodes}
        self._is_playing = np.ones(len(entries), bool)
        self._turns, self._lengths = 0, np.zeros(len(entries), int)
        self._alone_since = math.inf
        self.steps = 0  # over all envs
        self.scores: dict[str, list[float]] = {names[quota.game]: [] for quota in episodes}
        self.values: dict[str, list[float]] = {game: [] for game in self.scores}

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
        envs, alone = self.envs, self._long_episode()
        playing = np.flatnonzero(self._is_playing) if alone is None else np.array([alone])
        game, actions = envs.game[playing], np.zeros(len(envs.game), int)
        q = self._q_values(envs.observations[playing], game)
        self._observe(game, q.max(axis=1))
        actions[playing] = self._actions(q, game)
        self._lengths[playing] += 1
        self.steps += len(playing)
        for env, episode in envs.step(actions, alone)[1].items():
            self._lengths[env], self._alone_since = 0, math.inf
            self.scores[self._task.spec.games[episode.game]].append(episode.score)
            if self._unstarted[episode.game]:
                self._unstarted[episode.game] -= 1
            else:
                self._is_playing[env] = False
                envs.retire(env)
        return bool(self._is_playing.any())

    def _actions(self, q: np.ndarray, game: np.ndarray) -> np.ndarray:
        """Epsilon-greedy among the legal actions, which are those whose value is not -inf."""
        choices = np.array(self._task.spec.actions)[game]
        actions = epsilon_greedy(q.argmax(axis=1), self._epsilon, choices, self._rng)
        for row in np.flatnonzero(q[np.arange(len(q)), actions] == -np.inf):
            if len(legal := np.flatnonzero(q[row, : choices[row]] > -np.inf)):
                actions[row] = self._rng.choice(legal)
        return actions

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
        if self._turns % _VALUE_EVERY == 0:
            for game, value in zip(games.tolist(), values.tolist(), strict=True):
                self.values[self._task.spec.games[game]].append(value)
        for env, film in self.films.items():
            if self._is_playing[env] and self._turns < _CLIP_STEPS:
                film.append(self.envs.picture(env))
        self._turns += 1
