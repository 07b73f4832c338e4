"""Undoes the wrap of a game's score counter, which ALE reports as a huge negative reward."""

from typing import Any

import numpy as np

# The score at which the digits that ALE reads return to 0, where that is not a million.
_PERIODS = {
    **dict.fromkeys(("frogger", "keystone_kapers", "king_kong", "tutankham"), 10_000),
    **dict.fromkeys(("carnival", "mr_do", "turmoil", "wizard_of_wor"), 100_000),
    "solaris": 10_000_000,
    "atlantis": 100_000_000,
}


def score_period(rom: str) -> int:
    """The score at which the game's counter wraps."""
    return _PERIODS.get(rom, 1_000_000)


def unwrapped(rewards: Any, period: int) -> np.ndarray:
    """The points that were really won. No game takes half of its counter's range in one step."""
    return np.where(rewards < -period // 2, rewards + period, rewards)
