"""The tabular baseline's one role: it both plays and learns."""

from typing import NamedTuple

import numpy as np

from distrl.agent.tabular import QTable
from distrl.config.schema import Replay, Tabular
from distrl.experience import Segments, end_bits
from distrl.replay.decoding import decode
from distrl.replay.logged import LoggedStep, segments_of
from distrl.tasks.generators import GlobalGenerators
from distrl.tasks.task import Task


class TabularOutput(NamedTuple):
    """The table after one call, and what led to it."""

    q: np.ndarray  # (states, actions)
    updates: int
    scores: list[float]
    recorded: Segments | None = None


class TabularActor:
    """The role that holds a Q-table, and updates it after every step."""

    def __init__(self, task: Task, config: Tabular, q: np.ndarray, seed: int) -> None:
        self._layout, self._config = task.spec.observation, config
        table_seed, env_seed = np.random.default_rng(seed).integers(2**31, size=2).tolist()
        self._table = QTable(q.tolist(), config.gamma, table_seed)
        self._generators = GlobalGenerators(seed)
        with self._generators.in_use():
            self._env = task.make_single_env(env_seed)
            try:
                self._state = self._env.reset(seed=env_seed)[0]
            except BaseException:
                self._env.close()
                raise
        self._score = 0.0

    def play(self, steps: int, epsilon: float, progress: float, lookahead: int) -> TabularOutput:
        """Plays and learns. With a `lookahead` above 0, the steps also come back as segments."""
        with self._generators.in_use():
            return self._play(steps, epsilon, progress, lookahead)

    def _play(self, steps: int, epsilon: float, progress: float, lookahead: int) -> TabularOutput:
        table, env, lr = self._table, self._env, self._lr(progress)
        state, score, scores, log = self._state, self._score, [], []
        for _ in range(steps):
            action = table.act(state, epsilon)
            next_state, raw, terminated, truncated, _ = env.step(action)
            table.learn(state, action, reward := float(raw), next_state, terminated, lr)
            if lookahead:
                ends = int(end_bits(terminated, truncated))
                log.append(
                    LoggedStep(np.array([state]), action, reward, np.array(next_state), ends)
                )
            state, score = next_state, score + reward
            if terminated or truncated:
                scores.append(score)
                state, score = env.reset()[0], 0.0
        self._state, self._score = state, score
        segments = list(segments_of(self._layout, 0, lookahead, log))
        recorded = Segments.concatenate(segments) if segments else None
        return TabularOutput(np.array(table.rows), steps, scores, recorded)

    def learn_from(self, segments: Segments, most: int, progress: float) -> TabularOutput:
        """Learns from at most `most` logged transitions."""
        decoded = decode(segments, self._layout, Replay(n_step=1))
        at = (decoded.bounds[:-1, None] + decoded.positions[:, :-1])[decoded.is_real]
        actions, rewards, discounts = (
            decoded.columns[name][decoded.is_real] for name in ("action", "reward", "discount")
        )
        columns = decoded.frames[at], actions, rewards, decoded.frames[at + 1], discounts == 0
        lr = self._lr(progress)
        rows = zip(*(column[:most].tolist() for column in columns), strict=True)
        for state, action, reward, next_state, terminated in rows:
            self._table.learn(state, action, reward, next_state, terminated, lr)
        return TabularOutput(np.array(self._table.rows), min(most, len(at)), [])

    def close(self) -> None:
        """Closes the env."""
        with self._generators.in_use():
            self._env.close()

    def _lr(self, progress: float) -> float:
        config = self._config
        return config.lr * ((config.final_lr or config.lr) / config.lr) ** progress
