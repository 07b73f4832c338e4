"""Monte Carlo returns, which frames hold for many discounts so that data suits any of them."""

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


def discount_weights(gamma: float) -> np.ndarray:
    """The (K,) weights that interpolate stored returns to this discount, linearly in the horizon."""
    horizon = 1 / (1 - min(gamma, DISCOUNTS[-1]))
    return np.array([np.interp(horizon, HORIZONS, unit) for unit in np.eye(len(DISCOUNTS))])
