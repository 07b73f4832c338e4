"""The scripted controller whose noisy play is the pick-and-place data."""

from collections.abc import Mapping

import numpy as np

_GAIN = 12  # actions for each metre of the way; an action of 1 moves the gripper by up to 5 cm
_HOVER = np.array([0, 0, 0.06])  # above the block, where the fingers clear it
_NEAR = 0.02
_HOLDING_REACH, _HOLDING_GAPS = 0.04, (0.035, 0.06)  # the block is 0.05 wide
_NEW_AIM_PROBABILITY = 0.1  # at each step
_OPEN, _CLOSE = 1, -1


class Controller:
    """Hovers over the block, descends, grips, and carries it to the goal. It retries after a miss.

    It has two kinds of Gaussian noise. Its aim is off by an error that lasts about ten steps, and
    each action gets noise of its own. The second kind alone would average out under cloning.
    """

    def __init__(self, aim_noise: float, action_noise: float, rng: np.random.Generator) -> None:
        self._aim_noise, self._action_noise, self._rng = aim_noise, action_noise, rng
        self._error = rng.normal(0, aim_noise, 3)

    def act(self, obs: Mapping[str, np.ndarray]) -> np.ndarray:
        """The action for one of the env's own observations."""
        if self._rng.random() < _NEW_AIM_PROBABILITY:
            self._error = self._rng.normal(0, self._aim_noise, 3)
        way, fingers = self._plan(obs)
        action = np.append(np.clip(_GAIN * way, -1, 1), fingers)
        return action + self._rng.normal(0, self._action_noise, len(action))

    def _plan(self, obs: Mapping[str, np.ndarray]) -> tuple[np.ndarray, int]:
        """The way that the gripper should move, in metres, and what the fingers should do."""
        to_block, gap = obs["observation"][6:9], obs["observation"][9:11].sum()
        if np.linalg.norm(to_block) < _HOLDING_REACH and _HOLDING_GAPS[0] < gap < _HOLDING_GAPS[1]:
            return obs["desired_goal"] - obs["achieved_goal"] + self._error, _CLOSE
        way = to_block + self._error * [1, 1, 0]  # the table's height is no secret
        if np.linalg.norm(way[:2]) > _NEAR or gap < _HOLDING_GAPS[0]:
            return way + _HOVER, _OPEN
        return way, _CLOSE if abs(way[2]) < _NEAR else _OPEN
