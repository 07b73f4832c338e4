"""FrozenLake's known model: exact dynamic programming, and a fast simulator."""

import random
from bisect import bisect
from itertools import accumulate
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv

ACTIONS, ARROWS = ("left", "down", "right", "up"), "←↓→↑"


class Lake:
    """A FrozenLake map's transition probabilities and rewards."""

    def __init__(self, env: FrozenLakeEnv, limit: int) -> None:
        self.limit = limit
        self.rows = [b"".join(row).decode() for row in env.desc]
        self.start = env.initial_state_distrib
        # By state and action: a list of (probability, next state, reward, terminated).
        self.outcomes = [list(by_action.values()) for by_action in env.P.values()]
        table = np.array(
            [
                (state, action, *outcome)
                for state, by_action in enumerate(self.outcomes)
                for action, outcomes in enumerate(by_action)
                for outcome in outcomes
            ]
        )
        state, action, self._probability, next_state, self._reward, terminated = table.T
        self._pair = (state * 4 + action).astype(int)
        self._next_state, self._goes_on = next_state.astype(int), 1 - terminated
        self._wins = np.where((env.desc.ravel() == b"G")[self._next_state], terminated, 0)

    @classmethod
    def of(cls, env: gymnasium.Env) -> Self | None:
        """The model, if `env` is Gymnasium's FrozenLake with nothing but a time limit around it."""
        inner, spec = env.unwrapped, env.spec
        if type(inner) is FrozenLakeEnv and spec and not spec.additional_wrappers:
            return cls(inner, spec.max_episode_steps) if spec.max_episode_steps else None
        return None

    @property
    def rewards(self) -> np.ndarray:
        """The reward of every possible outcome."""
        return self._reward

    def optimal_q(self, gamma: float) -> np.ndarray:
        """The optimal Q-values, as (states, 4), by value iteration."""
        q = np.zeros((len(self.start), 4))
        while True:
            q, previous = self._backup(self._reward, gamma * q.max(axis=1)), q
            if np.allclose(q, previous, rtol=1e-13, atol=0):
                return q

    def success_rate(self, q: np.ndarray) -> float:
        """The exact probability that the greedy policy reaches the goal within the step limit."""
        states, success = np.arange(len(q)), np.zeros(len(q))
        for _ in range(self.limit):
            success = self._backup(self._wins, success)[states, q.argmax(axis=1)]
        return float(self.start @ success)

    def _backup(self, reward: np.ndarray, value: np.ndarray) -> np.ndarray:
        returns = self._probability * (reward + self._goes_on * value[self._next_state])
        return np.bincount(self._pair, returns).reshape(-1, 4)


class LakeSimulator:
    """Plays as Gymnasium's env does, without its NumPy call per step: about ten times as fast."""

    def __init__(self, lake: Lake) -> None:
        self._limit = lake.limit
        self._starts = list(accumulate(lake.start.tolist()))
        self._moves = [
            [(list(accumulate(o[0] for o in outcomes))[:-1], outcomes) for outcomes in by_action]
            for by_action in lake.outcomes
        ]
        self._random = random.Random()
        self._state = self._steps = 0

    def reset(self, *, seed: int | None = None) -> tuple[int, Any]:
        """Starts an episode, as Gymnasium's `reset` does."""
        if seed is not None:
            self._random.seed(seed)
        self._state = bisect(self._starts, self._random.random() * self._starts[-1])
        self._steps = 0
        return self._state, None

    def step(self, action: int) -> tuple[int, float, bool, bool, Any]:
        """Takes an action, as Gymnasium's `step` does."""
        edges, outcomes = self._moves[self._state][action]
        _, self._state, reward, terminated = outcomes[bisect(edges, self._random.random())]
        self._steps += 1
        return self._state, reward, terminated, self._steps >= self._limit, None

    def close(self) -> None:
        """Does nothing, as the simulator holds no resources."""
