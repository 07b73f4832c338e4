"""Wrappers for tests, written as a user would write them for Gymnasium's Atari."""

import gymnasium
import numpy as np


class Inverted(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self._reused = np.zeros(env.observation_space.shape, np.uint8)

    def observation(self, observation):
        return np.subtract(255, observation, out=self._reused)


class Bonus(gymnasium.RewardWrapper, gymnasium.utils.RecordConstructorArgs):
    def __init__(self, env, points=0.5):
        gymnasium.utils.RecordConstructorArgs.__init__(self, points=points)
        gymnasium.RewardWrapper.__init__(self, env)
        self.points = points

    def reward(self, reward):
        return reward + self.points


class Free(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 0.0


class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env, factor=1):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return reward * self.factor


class NoIdling(gymnasium.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        assert env.unwrapped.get_action_meanings()[0] == "NOOP"
        self.action_space = gymnasium.spaces.Discrete(env.action_space.n - 1)

    def action(self, action):
        return action + 1


class OneLife(gymnasium.Wrapper):
    def step(self, action):
        lives = self.unwrapped.ale.lives()
        frame, reward, terminated, truncated, info = self.env.step(action)
        return frame, reward, terminated or info["lives"] < lives, truncated, info


def floats(env):
    return gymnasium.wrappers.TransformObservation(env, lambda frame: frame / 255, None)


def sliders(env):
    return gymnasium.wrappers.TransformAction(env, int, gymnasium.spaces.Box(0, 1))
