"""The tabular baseline's one role: it both plays and learns."""

from typing import NamedTuple

import numpy as np

from distrl.agent.tabular import QTable
from distrl.config.schema import Env, Tabular
from distrl.experience import PADDING, SEGMENT_STEPS, TERMINATED, TRUNCATED, Segments, TaskSpec
from distrl.replay import codec
from distrl.replay.logged import Move, segments_of
from distrl.replay.segments import frame_counts, frame_positions
from distrl.tasks.gym import envs as gym
from distrl.tasks.gym.lake import Lake, LakeSimulator


class Practice(NamedTuple):
    q: np.ndarray  # (states, actions)
    scores: list[float]
    recorded: Segments | None


class TabularActor:
    def __init__(
        self, tasks: TaskSpec, env: Env, config: Tabular, q: np.ndarray, seed: int
    ) -> None:
        self._tasks, self._config = tasks, config
        table_seed, env_seed = np.random.default_rng(seed).integers(2**31, size=2).tolist()
        self._table = QTable(q.tolist(), config.gamma, table_seed)
        made = gym.make(tasks.games[0], env)
        lake = Lake.of(made)
        self._env = LakeSimulator(lake) if lake else made
        self._state = self._env.reset(seed=env_seed)[0]
        self._score = 0.0

    def practise(self, steps: int, epsilon: float, progress: float, lookahead: int) -> Practice:
        """With a `lookahead`, the steps also come back as segments."""
        table, env, lr = self._table, self._env, self._lr(progress)
        state, score, scores, moves = self._state, self._score, [], []
        for _ in range(steps):
            action = table.act(state, epsilon)
            following, raw, terminated, truncated, _ = env.step(action)
            table.learn(state, action, reward := float(raw), following, terminated, lr)
            if lookahead:
                ends = TERMINATED * terminated | TRUNCATED * truncated
                moves.append(Move(np.array([state]), action, reward, np.array(following), ends))
            state, score = following, score + reward
            if terminated or truncated:
                scores.append(score)
                state, score = env.reset()[0], 0.0
        self._state, self._score = state, score
        segments = list(segments_of(self._tasks, 0, lookahead, moves))
        return Practice(
            np.array(table.rows), scores, Segments.concatenate(segments) if moves else None
        )

    def study(self, segments: Segments, most: int, progress: float) -> tuple[np.ndarray, int]:
        """Learns from at most `most` logged transitions. Returns the table, and how many."""
        positions = frame_positions(segments.ends, 1)
        counts = frame_counts(positions, 1)
        codec.decode(segments.frames.joined, states := self._tasks.frames(counts.sum()))
        real = np.nonzero((segments.ends[:, :SEGMENT_STEPS] & PADDING) == 0)
        at = (counts.cumsum() - counts)[real[0]] + positions[real]
        over = segments.ends[real] & TERMINATED
        columns = states[at], segments.actions[real], segments.rewards[real], states[at + 1], over
        lr = self._lr(progress)
        rows = zip(*(column[:most].tolist() for column in columns), strict=True)
        for state, action, reward, following, terminated in rows:
            self._table.learn(state, action, reward, following, terminated, lr)
        return np.array(self._table.rows), min(most, len(at))

    def _lr(self, progress: float) -> float:
        config = self._config
        return config.lr * ((config.final_lr or config.lr) / config.lr) ** progress
