"""Gymnasium envs as a task."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from distrl.errors import InputError
from distrl.tasks.gym.envs import GymEnvs, make
from distrl.tasks.gym.lake import Lake, LakeSimulator
from distrl.tasks.task import Envs, Task


class GymTask(Task):
    """Gymnasium envs whose observations are vectors or numbered states."""

    def default_settings(self) -> dict[str, dict[str, Any]]:
        """Raw rewards, and a small fully connected torso."""
        return {"replay": {"clip_rewards": False}, "network": {"kind": "mlp"}}

    def make_envs(self, game: int, seeds: np.ndarray, threads: int, filmed: bool) -> list[Envs]:
        """The envs step in turn, on the caller's thread."""
        options = {"render_mode": "rgb_array"} if filmed else {}
        return [GymEnvs(self.spec.games[game], self.config, seeds, **options)]

    def make_single_env(self) -> gymnasium.Env | LakeSimulator:
        """FrozenLake is simulated, which is ten times as fast."""
        lake = self.known_model()
        return LakeSimulator(lake) if lake else make(self.spec.games[0], self.config)

    def known_model(self) -> Lake | None:
        """FrozenLake's."""
        with make(self.spec.games[0], self.config) as env:
            return Lake.of(env)

    def observation_space(self) -> gymnasium.Space:
        """A state's number, or a flat vector."""
        if states := self.spec.observation.states:
            return spaces.Discrete(states)
        return spaces.Box(-np.inf, np.inf, (self.spec.size,), np.float32)

    def compressed_frame_bytes(self) -> float:
        """Vectors of floats hardly compress."""
        return self.spec.observation.frame_bytes

    def to_observations(self, obs: ArrayLike) -> tuple[np.ndarray, bool]:
        """Also refuses states that do not exist."""
        checked = super().to_observations(obs)
        states = self.spec.observation.states
        if states and not np.isin(obs, range(states)).all():
            raise InputError(f"states are whole numbers from 0 to {states - 1}")
        return checked
