"""Small envs that are unusual in one way each."""

import os
import random

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

SPACES = {
    "state": spaces.Discrete(3, start=4),
    "grid": spaces.Box(0, 1, (2, 3), np.float64),
    "choices": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, -1], [0, 5]]),
    "pair": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Discrete(2)]),
    "nested": spaces.Dict(
        [
            ("z", spaces.Tuple([spaces.Discrete(2, start=1), spaces.Box(0, 1, ())])),
            ("a", spaces.MultiBinary(3)),
        ]
    ),
}
opened = []  # the envs that have not been closed


class Plain(gymnasium.Env):
    """Episodes of `length` steps that pay 1 each. Step `bad_at` (0 is the reset) gives `bad`."""

    action_space, observation_space = spaces.Discrete(2), spaces.Discrete(2)
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    bad_at, bad = None, {}

    def __init__(self, length=5, vector=False, render_mode=None):
        self.length = length
        if vector:
            self.observation_space = spaces.Box(-np.inf, np.inf, (), np.float64)
        opened.append(self)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.given("obs", 0), {}

    def step(self, action):
        self.t += 1
        return self.given("obs", 1), self.given("reward", 1), self.t == self.length, False, {}

    def given(self, what, usual):
        return self.bad.get(what, usual) if self.t == self.bad_at else usual

    def render(self):
        return np.zeros((64, 64, 3), np.uint8)

    def close(self):
        opened.remove(self)


class Spaced(gymnasium.Env):
    """Random observations of one of `SPACES`. The action -1 pays."""

    def __init__(self, space, first=-1):
        self.observation_space, self.action_space = SPACES[space], spaces.Discrete(3, start=first)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action == -1), True, False, {}


class Noisy(Plain):
    """Rewards from all three global generators."""

    def given(self, what, usual):
        if what == "obs":
            return usual
        return random.random() + np.random.random() + torch.rand(()).item()


class Prize(Plain):
    """A prize that is drawn once, from `source`, and observations from a generator of its own."""

    def __init__(self, source):
        super().__init__(length=20)
        self.rng = np.random.default_rng()
        self.prize = {
            "random": random.random,
            "numpy": np.random.random,
            "torch": lambda: torch.rand(()).item(),
            "own": self.rng.random,
            "np_random": lambda: self.np_random.random(),
            "system": lambda: int.from_bytes(os.urandom(6)),
            "first reset": lambda: None,
        }[source]()

    def given(self, what, usual):
        self.prize = self.prize or self.np_random.random()
        return self.prize if what == "reward" else int(self.rng.integers(2))


class Centred(gymnasium.RewardWrapper):
    total = 0

    def reward(self, reward):
        self.total += reward
        return reward / self.total


def wrapped(kind):
    env = Plain(vector=True)
    if kind == "frozen":
        env = gymnasium.wrappers.NormalizeObservation(env)
        env.update_running_mean = False
        return env
    if kind == "FrameStackObservation":
        return gymnasium.wrappers.FrameStackObservation(env, 3)
    return Centred(env) if kind == "Centred" else getattr(gymnasium.wrappers, kind)(env)


class Screen(Plain):
    """A picture that is blank, or noise."""

    observation_space = spaces.Box(0, 1, (64, 64))

    def __init__(self, noise):
        super().__init__()
        self.noise = noise

    def given(self, what, usual):
        return self.noise * self.np_random.random((64, 64)) if what == "obs" else usual


class Mission(Plain):
    observation_space = spaces.Dict(image=spaces.Box(0, 1, (2,)), mission=spaces.Space())
