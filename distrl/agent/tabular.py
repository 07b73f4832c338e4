"""Tabular Q-learning (Watkins 1989)."""

import random
from collections.abc import Sequence


class QTable:
    """A table of Q-values, in plain lists: a step touches a few numbers, where NumPy's overhead
    would dominate.
    """

    def __init__(self, rows: Sequence[Sequence[float]], gamma: float, seed: int) -> None:
        self.rows = [list(row) for row in rows]
        self._gamma = gamma
        self._random = random.Random(seed).random

    def act(self, state: int, epsilon: float) -> int:
        """An epsilon-greedy action, with ties broken at random."""
        row = self.rows[state]
        if self._random() < epsilon:
            return int(self._random() * len(row))
        best = max(row)
        if row.count(best) == 1:
            return row.index(best)
        # Always taking the first tie would pin an untrained agent to one wall.
        ties = [action for action, value in enumerate(row) if value == best]
        return ties[int(self._random() * len(ties))]

    def learn(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, lr: float
    ) -> None:
        """Moves Q(s, a) towards r + gamma * max Q(s', .). After truncation it still bootstraps."""
        target = reward if terminated else reward + self._gamma * max(self.rows[next_state])
        row = self.rows[state]
        row[action] += lr * (target - row[action])
