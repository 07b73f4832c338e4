"""Envs whose right action is hidden in an image or a part, or whose actions are not all legal."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Spot(gymnasium.Env):
    """An image with one bright pixel. Action 0 pays if it is in the top row, and 1 if the bottom.

    With `parts`, the image comes in a dict, and a large number's sign decides which row is which.
    """

    action_space = spaces.Discrete(2)
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, shape=(6, 6, 1), dtype="uint8", rows=0, parts=False, render_mode=None):
        self.bright, self.rows, self.parts = {"uint8": 255, "bool": 1}.get(dtype, 1e4), rows, parts
        self.observation_space = self.image = spaces.Box(0, self.bright, tuple(shape), dtype)
        if parts:
            rest = spaces.Tuple([spaces.Box(0, 1e6, (1,)), spaces.Discrete(3, start=1)])
            self.observation_space = spaces.Dict(image=self.image, rest=rest)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        row, flip = self.np_random.integers(2, size=2)
        image = np.zeros(self.image.shape, self.image.dtype)
        np.moveaxis(image, self.rows, 0)[-row].flat[-1] = self.bright
        self.right, self.obs = row, image
        if self.parts:
            self.right = row ^ flip
            self.obs = {"image": image, "rest": (np.float32([5e5 + 1e3 * flip]), 1 + row)}
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.right), True, False, {}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Gates(gymnasium.Env):
    """Two steps. Action k pays k + 1, but each state forbids some, and taking one is an error.

    State 0 allows actions 1 and 3, and state 1 only 0 and 1, so the best score is 4 + 2.
    `where` says how the mask is given.
    """

    action_space = spaces.Discrete(4)
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    MASKS = np.int8([[0, 1, 0, 1], [1, 1, 0, 0], [0, 0, 0, 0]])

    def __init__(self, where="info", render_mode=None):
        self.where, self.observation_space = where, spaces.Discrete(3)
        if where == "obs":
            self.observation_space = spaces.Dict(
                action_mask=spaces.MultiBinary(4), state=spaces.Discrete(3)
            )

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return self.observe()

    def step(self, action):
        assert self.MASKS[self.state, action], f"{action} is illegal in state {self.state}"
        self.state += 1
        obs, info = self.observe()
        return obs, action + 1.0, self.state == 2, False, info

    def observe(self):
        mask = self.MASKS[self.state]
        if self.where == "obs":
            return {"action_mask": mask, "state": self.state}, {}
        return self.state, {"action_mask": mask}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)
