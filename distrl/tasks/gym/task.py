"""Gymnasium envs as a task."""

from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np

from distrl.config.schema import Env
from distrl.errors import InputError, RunError
from distrl.tasks.gym.compression import measure_frame_bytes
from distrl.tasks.gym.envs import AdaptedEnv, GymEnvs, check_finite, make
from distrl.tasks.gym.lake import Lake, LakeSimulator
from distrl.tasks.gym.observations import to_inputs
from distrl.tasks.spaces import GameSpaces, Space
from distrl.tasks.spec import TaskSpec
from distrl.tasks.task import Envs, Task

_SMALL_FRAME_BYTES = 256  # a million of these fit any machine, even uncompressed
_ROOM = 1.25  # a trained agent may see more varied frames than a random one


class GymTask(Task):
    """Gymnasium envs whose observations are vectors or numbered states."""

    def __init__(self, spec: TaskSpec, config: Env) -> None:
        super().__init__(spec, config)
        self.caps_episodes = config.max_steps is not None

    def default_settings(self) -> dict[str, dict[str, Any]]:
        """Raw rewards, and a small fully connected torso."""
        return {"replay": {"clip_rewards": False}, "network": {"kind": "mlp"}}

    def make_envs(self, game: int, seeds: np.ndarray, threads: int, filmed: bool) -> list[Envs]:
        """The envs step in turn, on the caller's thread."""
        options = {"render_mode": "rgb_array"} if filmed else {}
        return [GymEnvs(self.spec.games[game], self.config, seeds, **options)]

    def make_single_env(self, seed: int) -> AdaptedEnv | LakeSimulator:
        """FrozenLake is simulated, which is ten times as fast."""
        if lake := self.known_model():
            return LakeSimulator(lake)
        return AdaptedEnv(self.spec.games[0], make(self.spec.games[0], self.config, seed))

    def known_model(self) -> Lake | None:
        """FrozenLake's."""
        with closing(make(self.spec.games[0], self.config)) as env:
            lake = Lake.of(env)
        if lake:
            check_finite(self.spec.games[0], "a reward", lake.rewards)
        return lake

    def own_spaces(self, game: int) -> GameSpaces:
        """For a run that stored none: a state's number, or a flat vector."""
        if self.spec.spaces:
            return self.spec.spaces[game]
        if states := self.spec.observation.states:
            return GameSpaces(Space("discrete", (), "int64", (0,), (states,)))
        return GameSpaces(Space("box", (self.spec.size,)))

    def compressed_frame_bytes(self) -> float:
        """Measured, since pictures shrink a thousandfold and noise not at all."""
        return self._frame_bytes

    def to_observations(self, obs: Any, game: int) -> tuple[np.ndarray, bool]:
        """Takes the env's own observations, or flattened ones."""
        layout = self.spec.observation
        with np.errstate(over="ignore", invalid="ignore"):
            inputs = to_inputs(self.own_spaces(game).observation, obs)
            batch = np.array(inputs, layout.dtype, order="C")
        if not np.isfinite(batch).all():
            raise InputError("an observation is not finite, or too large for float32")
        return batch.reshape(-1, 1, *layout.frame_shape), batch.shape == layout.frame_shape

    @cached_property
    def _frame_bytes(self) -> float:
        raw = self.spec.observation.frame_bytes
        if raw <= _SMALL_FRAME_BYTES:
            return raw
        try:
            return min(raw, _ROOM * measure_frame_bytes(self))
        except RunError:
            raise
        except Exception as error:  # an env may raise anything
            games = ", ".join(self.spec.games)
            raise RunError(f"{games} failed: {type(error).__name__}: {error}") from error
