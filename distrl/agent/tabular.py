"""Tabular Q-learning (Watkins 1989)."""

import random
from collections.abc import Sequence

import numpy as np

from distrl.tasks.spec import ObservationSpec

Legal = Sequence[int] | None  # the actions that may be taken; None stands for all


def look_up(table: np.ndarray, layout: ObservationSpec, observations: np.ndarray) -> np.ndarray:
    """The (B, A) Q-values of (B, 1, *frame) observations, which are -inf if illegal."""
    values = table[layout.state_numbers(observations[:, 0])]
    legal = layout.action_masks(observations[:, 0])
    return values if legal is None else np.where(legal, values, -np.inf)


class QTable:
    """A table of Q-values, in plain lists: a step touches a few numbers, where NumPy's overhead
    would dominate.
    """

    def __init__(self, rows: Sequence[Sequence[float]], gamma: float, seed: int) -> None:
        self.rows = [list(row) for row in rows]
        self._gamma = gamma
        self._random = random.Random(seed).random

    def act(self, state: int, epsilon: float, legal: Legal = None) -> int:
        """An epsilon-greedy action among the legal ones, with ties broken at random."""
        row = self.rows[state]
        if legal is None:
            return self._choose(row, epsilon)
        return legal[self._choose([row[action] for action in legal], epsilon)]

    def learn(
        self,
        state: int,
        action: int,
        reward: float,
        next_state: int,
        terminated: bool,
        lr: float,
        next_legal: Legal = None,
    ) -> None:
        """Moves Q(s, a) towards r + gamma * max Q(s', a'), over the legal a'.

        After truncation it still bootstraps.
        """
        target = reward
        if not terminated:
            values = self.rows[next_state]
            target += self._gamma * max([values[a] for a in next_legal] if next_legal else values)
        row = self.rows[state]
        row[action] += lr * (target - row[action])

    def _choose(self, values: list[float], epsilon: float) -> int:
        if self._random() < epsilon:
            return int(self._random() * len(values))
        best = max(values)
        if values.count(best) == 1:
            return values.index(best)
        # Always taking the first tie would pin an untrained agent to one wall.
        ties = [index for index, value in enumerate(values) if value == best]
        return ties[int(self._random() * len(ties))]
