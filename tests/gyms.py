"""Gymnasium envs for tests, named as `tests.gyms:Name-v0` so that Ray's workers find them."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Faulty(gymnasium.Env):
    """Episodes of 10 steps, with a fault once it has taken `after` steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, fault="none", after=60):
        self.fault, self.after, self.steps = fault, after, 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.steps += 1
        fault = self.fault if self.steps > self.after else "none"
        if fault == "raise":
            raise OSError("the env broke")
        if fault == "slow":
            time.sleep(0.5)
        if fault == "exit":
            os._exit(1)
        observation = np.full(2, np.nan if fault == "observation" else action, np.float32)
        return observation, np.nan if fault == "reward" else 0.1, self.steps % 10 == 0, False, {}


class Shifted(gymnasium.Env):
    """States 5 and 6, and actions -1 and 0. Action -1 pays."""

    observation_space = spaces.Discrete(2, start=5)
    action_space = spaces.Discrete(2, start=-1)

    def reset(self, *, seed=None, options=None):
        return 5, {}

    def step(self, action):
        assert action in (-1, 0)
        return 6, float(action == -1), True, False, {}


gymnasium.register("Faulty-v0", Faulty)
gymnasium.register("Shifted-v0", Shifted)
