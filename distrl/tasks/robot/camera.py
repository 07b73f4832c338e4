"""Pictures of the pick-and-place env, as observations and for films."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from distrl.errors import InputError

_VIEW = {"distance": 0.95, "azimuth": 150, "elevation": -30}
_LOOK_AT = 1.34, 0.75, 0.58
_OWN_NUMBERS = [0, 1, 2, 9, 10]  # of an observation: where the gripper and its fingers are


@contextmanager
def drawing() -> Iterator[None]:
    """Has MuJoCo draw with no display, and turns a failure into an `InputError`."""
    # Set before MuJoCo's import, this would make every use of it need EGL. OSMesa, the other way
    # to draw with no display, is known to crash a later import of torch.
    if sys.platform == "linux" and "DISPLAY" not in os.environ:
        os.environ.setdefault("MUJOCO_GL", "egl")
    try:
        yield
    except Exception as error:  # each of OpenGL's backends has errors of its own
        raise InputError(
            f"cannot draw the robot ({type(error).__name__}: {error}); with no display, MuJoCo "
            "needs EGL: apt-get install libegl1 libgl1 libgl1-mesa-dri"
        ) from None


def photograph(env: gymnasium.Env, side: int) -> np.ndarray:
    """The env as it stands, as (side, side, 3) uint8."""
    fetch: Any = env.unwrapped
    viewer = _viewer(fetch.fullpath, side)
    # The env's own `render` would move the marker by running the simulator, and so disturb it.
    fetch.data.site("target0").xpos = fetch.goal
    viewer.data = fetch.data
    viewer.make_context_current()
    return viewer.render("rgb_array").copy()


@cache
def _viewer(model_path: str, side: int) -> Any:
    """A viewer for all envs in this process, since each one's OpenGL context is large."""
    import mujoco
    from gymnasium.envs.mujoco.mujoco_rendering import OffScreenViewer

    model = mujoco.MjModel.from_xml_path(model_path)
    model.vis.global_.offwidth = model.vis.global_.offheight = side
    model.vis.quality.shadowsize = 0  # without a GPU, shadows take most of the time
    with drawing():
        viewer = OffScreenViewer(model, mujoco.MjData(model), side, side)
    atexit.register(viewer.free)  # or it would be freed after OpenGL is gone, with a traceback
    for name, value in _VIEW.items():
        setattr(viewer.cam, name, value)
    viewer.cam.lookat[:] = _LOOK_AT
    return viewer


class CameraObservation(gymnasium.ObservationWrapper):
    """Shows the block only in `pixels`. The robot still knows its `gripper` and `desired_goal`."""

    def __init__(self, env: gymnasium.Env, side: int) -> None:
        super().__init__(env)
        self._side = side
        self.observation_space = spaces.Dict(
            desired_goal=spaces.Box(-np.inf, np.inf, (3,), np.float64),
            gripper=spaces.Box(-np.inf, np.inf, (len(_OWN_NUMBERS),), np.float64),
            pixels=spaces.Box(0, 255, (side, side, 3), np.uint8),
        )

    def observation(self, observation: Any) -> dict[str, np.ndarray]:
        """What the robot sees of the env's full observation."""
        return {
            "desired_goal": observation["desired_goal"],
            "gripper": observation["observation"][_OWN_NUMBERS],
            "pixels": photograph(self.env, self._side),
        }
