"""Makes the robot's Gymnasium env."""

import io
from contextlib import redirect_stderr
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np

from distrl.config.schema import Env
from distrl.errors import InputError, nearest
from distrl.tasks.gym.envs import make
from distrl.tasks.robot.options import Options

_INSTALL = "pip install 'distrl[robot]'"


def make_env(config: Env, seed: int = 0, filmed: bool = False) -> gymnasium.Env:
    """The env that the settings name, with its own observations and actions."""
    options = Options.of(config)
    name = options.required_env()
    register(name)
    arguments = options.arguments
    if filmed and not options.is_pick_and_place:
        arguments = arguments | {"render_mode": "rgb_array"}
    try:
        env = make(name, config.model_copy(update={"kwargs": arguments}), seed)
    except Exception as error:  # an env's constructor may raise anything
        raise InputError(
            f"Gymnasium cannot make {name}: {type(error).__name__}: {error}; "
            f"for MuJoCo at a version that works, run: {_INSTALL}"
        ) from None
    return _UnsolvedStarts(env) if options.is_pick_and_place else env


def register(name: str) -> None:
    """Has Gymnasium-Robotics register its envs if this id is new. An unknown id is refused."""
    if name in gymnasium.registry:
        return
    try:
        with redirect_stderr(io.StringIO()):  # its import prints news about other envs
            import_module("gymnasium_robotics")
    except ImportError:
        raise InputError(
            f"Gymnasium has no env {name!r}; for those of Gymnasium-Robotics, run: {_INSTALL}"
        ) from None
    if name not in gymnasium.registry:
        guess = nearest(name, gymnasium.registry)
        raise InputError(f"Gymnasium has no env {name!r}; did you mean {guess!r}?")


class _UnsolvedStarts(gymnasium.Wrapper):
    """Draws again while the block starts at its goal, which would be a success with no skill."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        obs, info = self.env.reset(seed=seed, options=options)
        threshold = self.env.get_wrapper_attr("distance_threshold")
        while np.linalg.norm(obs["achieved_goal"] - obs["desired_goal"]) <= threshold:
            obs, info = self.env.reset(options=options)
        return obs, info
