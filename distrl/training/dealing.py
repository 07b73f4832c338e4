"""Deals games to actors, so that vectors stay wide and every game gets the same share of steps."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np

from distrl.config.schema import Actors, settled
from distrl.experience import SEGMENT_STEPS

# An actor opens another group only if that lags by this much. Making an env takes as long as
# about 200 of its steps, so a smaller lag is not worth it.
_LEAST_LAG_SEGMENTS, _LEAST_LAG_SHARE, _LEAST_LAG_ROLLOUTS = 64, 0.01, 4


def groups_at_once(config: Actors) -> int:
    """An actor plays two groups in turns if its network runs elsewhere, so that it never waits."""
    return 1 if config.inference == "cpu" else 2


@dataclass(frozen=True)
class Groups:
    """The run's games, divided into groups that each fill one of an actor's vectors."""

    games: list[list[int]]  # by group
    envs_per_game: int
    at_once: int

    @classmethod
    def of(cls, config: Actors, games: int) -> Self:
        """The division that the `actors` settings give."""
        at_once, envs_per_game = groups_at_once(config), settled(config.envs_per_game)
        games_per_group = math.ceil(settled(config.envs) / at_once / envs_per_game)
        parts = np.array_split(range(games), math.ceil(games / games_per_group))
        copies = at_once if len(parts) < at_once else 1
        return cls([part.tolist() for part in parts] * copies, envs_per_game, at_once)

    def envs(self, groups: list[int]) -> int:
        """How many envs these groups have."""
        return self.envs_per_game * sum(len(self.games[group]) for group in groups)

    @property
    def least_rollout_steps(self) -> int:
        """The steps of one segment from each env of the largest groups that are played at once."""
        return SEGMENT_STEPS * self.envs_per_game * len(self.games[0]) * self.at_once


class Dealer:
    """Gives each actor the groups that are furthest behind, preferring those that it has open.

    All games have equally many envs in a group, so groups that have played equally many segments
    from each env have given their games equal shares.
    """

    def __init__(self, groups: Groups) -> None:
        self._at_once = groups.at_once
        self.played = np.zeros(len(groups.games))  # segments from each env, or under way
        self._open: dict[Hashable, list[int]] = {}
        self._holders = np.zeros(len(groups.games), int)

    def deal(self, actor: Hashable, segments_per_env: int) -> tuple[list[int], list[int]]:
        """Returns the groups that the actor is to play, and those that it must open first."""
        own = self._open.setdefault(actor, [])
        lag = max(
            _LEAST_LAG_SEGMENTS,
            _LEAST_LAG_SHARE * self.played.max(),
            _LEAST_LAG_ROLLOUTS * segments_per_env,
        )
        reluctance = np.where(self._holders > 0, lag, 0.5)  # a tie goes to an open group
        reluctance[own] = 0
        groups = np.argsort(self.played + reluctance, kind="stable")[: self._at_once].tolist()
        new = [group for group in groups if group not in own]
        own += new
        self._holders[new] += 1
        self.played[groups] += segments_per_env
        return groups, new

    def take_back(self, groups: list[int], segments_per_env: int) -> None:
        """Undoes the count of a deal whose rollout was lost."""
        self.played[groups] -= segments_per_env

    def remove(self, actor: Hashable) -> None:
        """Forgets an actor that is gone, so that others take its groups over."""
        self._holders[self._open.pop(actor, [])] -= 1
