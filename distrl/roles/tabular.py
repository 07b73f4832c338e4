"""The tabular baseline's one role: it both plays and learns."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from distrl.agent.tabular import Legal, QTable
from distrl.config.schema import Replay, Tabular
from distrl.experience import Episode, Segments, end_bits
from distrl.replay.decoding import decode
from distrl.replay.logged import LoggedStep, segments_of
from distrl.tasks.generators import GlobalGenerators
from distrl.tasks.task import Task

_CACHED_FRAMES = 1 << 17  # unpacking a frame costs more than most envs' step


class TabularOutput(NamedTuple):
    """The table after one call, and what led to it."""

    q: np.ndarray  # (states, actions)
    updates: int
    episodes: list[Episode]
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
                self._frame = self._env.reset(seed=env_seed)[0]
            except BaseException:
                self._env.close()
                raise
        self._score, self._length = 0.0, 0
        self._read_bytes = lru_cache(_CACHED_FRAMES)(self._unpack)

    def play(self, steps: int, epsilon: float, progress: float, lookahead: int) -> TabularOutput:
        """Plays and learns. With a `lookahead` above 0, the steps also come back as segments."""
        with self._generators.in_use():
            return self._play(steps, epsilon, progress, lookahead)

    def _play(self, steps: int, epsilon: float, progress: float, lookahead: int) -> TabularOutput:
        table, env, read, lr = self._table, self._env, self._read, self._lr(progress)
        frame, score, length, episodes, log = self._frame, self._score, self._length, [], []
        state, legal = read(frame)
        for _ in range(steps):
            action = table.act(state, epsilon, legal)
            next_frame, raw, terminated, truncated, info = env.step(action)
            next_state, legal = read(next_frame)
            table.learn(state, action, reward := float(raw), next_state, terminated, lr, legal)
            if lookahead:
                ends = int(end_bits(terminated, truncated))
                log.append(
                    LoggedStep(np.array([frame]), action, reward, np.array(next_frame), ends)
                )
            frame, state, score, length = next_frame, next_state, score + reward, length + 1
            if terminated or truncated:
                episodes.append(Episode(0, score, length, info or {}))
                frame, score, length = env.reset()[0], 0.0, 0
                state, legal = read(frame)
        self._frame, self._score, self._length = frame, score, length
        segments = list(segments_of(self._layout, 0, lookahead, log))
        recorded = Segments.concatenate(segments) if segments else None
        return TabularOutput(np.array(table.rows), steps, episodes, recorded)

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
        for frame, action, reward, next_frame, terminated in rows:
            state, (next_state, legal) = self._read(frame)[0], self._read(next_frame)
            self._table.learn(state, action, reward, next_state, terminated, lr, legal)
        return TabularOutput(np.array(self._table.rows), min(most, len(at)), [])

    def close(self) -> None:
        """Closes the env."""
        with self._generators.in_use():
            self._env.close()

    def _read(self, frame: Any) -> tuple[int, Legal]:
        """A frame's state, and the actions that it allows."""
        return self._read_bytes(bytes(frame)) if self._layout.fields else (frame, None)

    def _unpack(self, frame: bytes) -> tuple[int, Legal]:
        frames = np.frombuffer(frame, np.uint8)[None]
        masks = self._layout.action_masks(frames)
        legal = None if masks is None else np.flatnonzero(masks).tolist()
        return int(self._layout.state_numbers(frames)[0]), legal

    def _lr(self, progress: float) -> float:
        config = self._config
        return config.lr * ((config.final_lr or config.lr) / config.lr) ** progress
