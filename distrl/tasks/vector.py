"""Envs of several games, stepped as one vector."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack

import numpy as np

from distrl import heartbeat
from distrl.experience import RESET, Episode, Step
from distrl.tasks.task import Envs, Task


class MultiGameVectorEnv:
    """`envs_per_game` envs for every entry of `games`. Ended episodes restart within the step."""

    def __init__(
        self,
        task: Task,
        games: Sequence[int],
        envs_per_game: int,
        rng: np.random.Generator,
        threads: int = 1,
        filmed: Collection[int] = (),
    ) -> None:
        """`filmed` lists the places in `games` whose envs can show a `picture`."""
        layout = task.spec.observation
        self.game = np.repeat(games, envs_per_game)
        self.observations = layout.frames(len(self.game), layout.history)
        self._frames = layout.frames(len(self.game))
        self._scores, self._lengths = np.zeros(len(self.game)), np.zeros(len(self.game), int)
        # Each part has threads of its own. One part more than fills the cores keeps them busy
        # while this thread copies results.
        self._parts_at_once = -(-threads // envs_per_game) + 1
        self._parts: list[tuple[Envs, slice]] = []
        start = 0
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            for index, game in enumerate(games):
                # A seed per env: from a single one ALE counts up, and actors would share streams.
                seeds = rng.integers(2**31 - 1, size=envs_per_game)
                for envs in task.make_envs(game, seeds, threads, index in filmed):
                    rows = slice(start, start := start + len(envs.first_observations))
                    self._parts.append((envs, rows))
                    self.observations[rows] = envs.first_observations
                heartbeat.beat()
            on_failure.pop_all()

    def step(self, actions: np.ndarray, only: int | None = None) -> tuple[Step, dict[int, Episode]]:
        """Returns the step, whose arrays the next one reuses, and the ended episodes by env.

        Given `only`, an env that is its entry's only one, the others wait.
        """
        count, ahead, parts = len(self.game), self._parts_at_once, self._parts
        if only is not None:
            parts = [(envs, rows) for envs, rows in parts if rows.start == only]
        step = Step(self._frames, np.zeros(count), np.zeros(count, np.uint8), self.observations)
        frames, rewards, ends, observations, _ = step
        infos: dict[int, Mapping[str, float]] = {}
        for envs, rows in parts[:ahead]:
            envs.send(actions[rows])
        for index, (envs, rows) in enumerate(parts):
            result = envs.receive()
            if index + ahead < len(parts):
                next_envs, next_rows = parts[index + ahead]
                next_envs.send(actions[next_rows])
            frames[rows], rewards[rows], ends[rows], observations[rows], own = result
            if own:
                infos |= {rows.start + env: info for env, info in own.items()}
        self._scores += step.rewards
        self._lengths[slice(None) if only is None else only] += 1
        episodes = {}
        for env in np.flatnonzero(step.ends & RESET).tolist():
            score, length = float(self._scores[env]), int(self._lengths[env])
            episodes[env] = Episode(int(self.game[env]), score, length, infos.get(env, {}))
            self._scores[env] = self._lengths[env] = 0
        return step, episodes

    def picture(self, env: int) -> np.ndarray:
        """A filmed env's screen, as (height, width, 3) uint8."""
        return next(envs for envs, rows in self._parts if rows.start == env).picture()

    def retire(self, env: int) -> None:
        """Closes this env and steps it no more. It must be its entry's only one."""
        index = [rows.start for _, rows in self._parts].index(env)
        self._parts.pop(index)[0].close()

    def close(self) -> None:
        """Closes every env."""
        with ExitStack() as stack:  # which goes on past one that fails
            while self._parts:
                stack.callback(self._parts.pop()[0].close)
