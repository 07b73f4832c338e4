"""Envs of several games, stepped as one vector."""

from collections.abc import Collection, Sequence

import numpy as np

from distrl.config.schema import Env
from distrl.experience import RESET, Episode, Step, TaskSpec
from distrl.tasks.atari import catalog
from distrl.tasks.atari.emulator import Emulator
from distrl.tasks.atari.vector_env import AtariEnvs
from distrl.tasks.gym.envs import GymEnvs

Envs = AtariEnvs | Emulator | GymEnvs


class MultiGameVectorEnv:
    """`each` envs for every entry of `games`. Ended episodes restart within the same step."""

    def __init__(
        self,
        tasks: TaskSpec,
        config: Env,
        games: Sequence[int],
        each: int,
        rng: np.random.Generator,
        threads: int = 1,
        filmed: Collection[int] = (),
    ) -> None:
        """The entries in `filmed` can show a `picture`."""
        self.game = np.repeat(games, each)
        self._at_once = min(-(-threads // each), len(games))
        self._parts: list[tuple[Envs, slice]] = []
        self.observations = tasks.frames(len(self.game), tasks.history)
        start = 0
        for index, game in enumerate(games):
            # A seed per env: from a single one ALE counts up, and actors would share streams.
            seeds = rng.integers(2**31 - 1, size=each)
            for envs in _made(tasks, tasks.games[game], config, seeds, threads, index in filmed):
                rows = slice(start, start := start + len(envs.first_observations))
                self.observations[rows] = envs.first_observations
                self._parts.append((envs, rows))
        self._frames = tasks.frames(len(self.game))
        self._scores = np.zeros(len(self.game))

    def picture(self, env: int) -> np.ndarray:
        """(height, width, 3) uint8."""
        envs = next(envs for envs, rows in self._parts if rows.start == env)
        assert not isinstance(envs, AtariEnvs), "this env is not filmed"
        return envs.picture()

    def retire(self, env: int) -> None:
        """Stops stepping this env, which must be its entry's only one."""
        self._parts = [(e, rows) for e, rows in self._parts if rows.start != env]

    def step(self, actions: np.ndarray) -> tuple[Step, dict[int, Episode]]:
        """The step, whose arrays the next one reuses, and the episodes that it ended, by env."""
        count = len(self.game)
        step = Step(self._frames, np.zeros(count), np.zeros(count, np.uint8), self.observations)
        # Each game has its own threads, so only `_at_once` of them may be under way.
        for index in range(-self._at_once, len(self._parts)):
            if index >= 0:
                envs, rows = self._parts[index]
                for whole, part in zip(step, envs.receive(), strict=True):
                    whole[rows] = part
            if index + self._at_once < len(self._parts):
                envs, rows = self._parts[index + self._at_once]
                envs.send(actions[rows])
        self._scores += step.rewards
        ended = np.flatnonzero(step.ends & RESET).tolist()
        episodes = {env: Episode(int(self.game[env]), float(self._scores[env])) for env in ended}
        self._scores[ended] = 0
        return step, episodes


def _made(
    tasks: TaskSpec, game: str, config: Env, seeds: np.ndarray, threads: int, filmed: bool
) -> list[Envs]:
    if tasks.kind != "atari":
        return [GymEnvs(game, config, seeds, **{"render_mode": "rgb_array"} if filmed else {})]
    if filmed or catalog.variant(game):
        return [Emulator(game, config, seed) for seed in seeds.tolist()]
    return [AtariEnvs(game, config, seeds, min(len(seeds), threads))]
