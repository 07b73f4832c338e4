"""The robot's env as one with discrete actions: each step chooses one dimension's bin."""

from typing import Any

import cv2
import gymnasium
import numpy as np

from distrl import heartbeat
from distrl.experience import Step, end_bits
from distrl.tasks.robot.camera import drawing, photograph
from distrl.tasks.robot.frames import Frames

_FILM_SIDE = 320
_FETCH_DIMENSIONS = "x", "y", "z", "fingers"


class DimensionEnv:
    """One env, which moves once every dimension of its action has been chosen.

    In pick-and-place, the only reward is 1 at the end of a successful episode, so that the mean
    score is the success rate. Any other env keeps its own rewards.
    """

    def __init__(
        self, env: gymnasium.Env, frames: Frames, seed: int, is_pick_and_place: bool
    ) -> None:
        self._env, self._frames, self._is_pick_and_place = env, frames, is_pick_and_place
        self._picture: np.ndarray | None = None  # drawn once for all dimensions of an action
        self._observe(env.reset(seed=seed)[0])
        self.first_observations = self._frame[:, None].copy()

    def send(self, actions: np.ndarray) -> None:
        """Notes the next dimension's bin."""
        self._frames.choose(self._frame, actions)

    def receive(self) -> Step:
        """Steps the env if its action is whole, and resets it if the episode then ends."""
        record = self._frames.layout.unpack(self._frame)
        score, terminated, truncated = 0.0, False, False
        if record["chosen"][0] == self._frames.dimensions:
            action = self._frames.to_actions(record["action"])[0]
            obs, reward, terminated, truncated, info = self._env.step(action)
            heartbeat.beat()
            self._observe(obs)
            if not self._is_pick_and_place:
                score = float(reward)
            elif terminated or truncated:
                score = float(info["is_success"])
        frame = self._frame
        if terminated or truncated:
            self._observe(self._env.reset()[0])
        ends = end_bits([terminated], [truncated])
        return Step(frame, np.array([score]), ends, self._frame[:, None])

    def picture(self) -> np.ndarray:
        """The env's picture, with the name of the dimension that is being chosen."""
        if self._picture is None:
            self._picture = self._draw()
        if self._picture.ndim != 3:  # the caller says that this env cannot be filmed
            return self._picture
        index = int(self._frames.layout.unpack(self._frame)["chosen"][0])
        name = _FETCH_DIMENSIONS[index] if self._is_pick_and_place else f"dimension {index + 1}"
        picture, scale = self._picture.copy(), self._picture.shape[1] / _FILM_SIDE
        cv2.rectangle(picture, (0, 0), (picture.shape[1], int(22 * scale)), (0, 0, 0), cv2.FILLED)
        corner, font = (int(6 * scale), int(16 * scale)), cv2.FONT_HERSHEY_SIMPLEX
        cv2.putText(picture, f"choosing {name}", corner, font, scale / 2, (255, 255, 255))
        return picture

    def close(self) -> None:
        """Closes the env."""
        self._env.close()

    def _draw(self) -> np.ndarray:
        if self._is_pick_and_place:
            return photograph(self._env, _FILM_SIDE)
        with drawing():
            return np.asarray(self._env.render())

    def _observe(self, obs: Any) -> None:
        self._frame = self._frames.of(obs)[0]
        self._picture = None
