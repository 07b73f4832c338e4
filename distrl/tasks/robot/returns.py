"""Monte Carlo returns, which frames hold for many discounts so that data suits any of them."""

from collections.abc import Collection

import numpy as np

DISCOUNTS = np.array([0, 0.5, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999])  # K
HORIZONS = 1 / (1 - DISCOUNTS)  # what a reward of 1 at every step adds up to


def returns_to_go(rewards: np.ndarray, after: np.ndarray | float) -> np.ndarray:
    """The (steps + 1, K) returns from each state of an episode. The last state is worth `after`."""
    returns = np.empty((len(rewards) + 1, len(DISCOUNTS)))
    returns[-1] = after
    for step in reversed(range(len(rewards))):
        returns[step] = rewards[step] + DISCOUNTS * returns[step + 1]
    return returns


def range_of_returns(
    rewards: Collection[float], terminal_rewards: Collection[float] = ()
) -> np.ndarray:
    """The (2, K) lowest and highest return of any episode that is made of these rewards.

    `terminal_rewards` are those of steps that terminate an episode, and so come only once. Every
    return is a weighted mean of such a reward, and of the others as if they went on for ever.
    """
    extremes = [reward * HORIZONS for reward in rewards]
    extremes += [np.full_like(HORIZONS, reward) for reward in terminal_rewards]
    return np.array([np.min(extremes, axis=0), np.max(extremes, axis=0)])


def discount_weights(gamma: float) -> np.ndarray:
    """The (K,) weights that interpolate stored returns to a discount, linearly in the horizon."""
    horizon = 1 / (1 - gamma)
    return np.array([np.interp(horizon, HORIZONS, unit) for unit in np.eye(len(DISCOUNTS))])
