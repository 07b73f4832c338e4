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
from distrl.tasks.gym.observations import to_fields, to_inputs
from distrl.tasks.spaces import GameSpaces, Space
from distrl.tasks.spec import TaskSpec
from distrl.tasks.task import Envs, Task

_SMALL_FRAME_BYTES = 256  # a million of these fit any machine, even uncompressed
_ROOM = 1.25  # a trained agent may see more varied frames than a random one


class GymTask(Task):
    """Gymnasium envs with discrete actions."""

    def __init__(self, spec: TaskSpec, config: Env) -> None:
        super().__init__(spec, config)
        self.caps_episodes = config.max_steps is not None

    def default_settings(self) -> dict[str, dict[str, Any]]:
        """Raw rewards, and a small torso, which is convolutional if there is an image."""
        kind = "conv" if self.spec.observation.has_images else "mlp"
        return {"replay": {"clip_rewards": False}, "network": {"kind": kind}}

    def make_envs(self, game: int, seeds: np.ndarray, threads: int, filmed: bool) -> list[Envs]:
        """The envs step in turn, on the caller's thread."""
        options = {"render_mode": "rgb_array"} if filmed else {}
        return [
            GymEnvs(self.spec.games[game], self.config, self.spec.observation, seeds, **options)
        ]

    def make_single_env(self, seed: int) -> AdaptedEnv | LakeSimulator:
        """FrozenLake is simulated, which is ten times as fast."""
        if lake := self.known_model():
            return LakeSimulator(lake)
        game = self.spec.games[0]
        return AdaptedEnv(game, make(game, self.config, seed), self.spec.observation)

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
        layout, space = self.spec.observation, self.own_spaces(game).observation
        with np.errstate(over="ignore", invalid="ignore"):
            inputs = to_inputs(space, obs)
            is_single = inputs.ndim == (0 if space.is_state else 1)
            rows = inputs[None] if is_single else inputs
            if layout.fields:
                frames = to_fields(space, self.spec.actions[game], layout, rows)
            else:
                frames = np.array(rows, layout.dtype, order="C")
        if not all(np.isfinite(values).all() for values in layout.floats(frames)):
            raise InputError("an observation is not finite, or too large for float32")
        return frames[:, None], is_single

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
