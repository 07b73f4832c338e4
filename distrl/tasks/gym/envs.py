"""Any Gymnasium env with discrete actions and discrete or vector observations."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from distrl import heartbeat, plugins
from distrl.config.schema import Env
from distrl.errors import RunError
from distrl.experience import Step, end_bits


def spec_of(game: str) -> EnvSpec:
    """Gymnasium's registration for an id, for `module:Id-v0`, or for `module:Class`."""
    if game in plugins.carried:
        return plugins.carried[game]
    module, _, name = game.rpartition(":")
    if module and all(part.isidentifier() for part in name.split(".")):
        return EnvSpec(name, plugins.load(game))
    if module:
        plugins.load(f"{module}:")  # which registers the id
    return gymnasium.spec(name)


def make(game: str, config: Env, **options: Any) -> gymnasium.Env:
    """The env, with its actions and states counted from 0 and other observations flattened."""
    kwargs: dict[str, Any] = config.kwargs | options
    env = gymnasium.make(spec_of(game), disable_env_checker=True, **kwargs)
    if env.spec is None or env.spec.max_episode_steps is None:
        env = gymnasium.wrappers.TimeLimit(env, config.max_frames // 4)
    actions, states = env.action_space, env.observation_space
    if isinstance(actions, spaces.Discrete) and (first_action := int(actions.start)):
        env = gymnasium.wrappers.TransformAction(
            env, lambda action: action + first_action, spaces.Discrete(int(actions.n))
        )
    if not isinstance(states, spaces.Discrete):
        return gymnasium.wrappers.FlattenObservation(env)
    if first_state := int(states.start):
        env = gymnasium.wrappers.TransformObservation(
            env, lambda state: state - first_state, spaces.Discrete(int(states.n))
        )
    return env


class GymEnvs:
    """Copies of one Gymnasium env, stepped in turn."""

    def __init__(self, game: str, config: Env, seeds: np.ndarray, **options: Any) -> None:
        self._game, self._envs, first = game, [], []
        for seed in seeds.tolist():
            self._envs.append(env := make(game, config, **options))
            first.append(env.reset(seed=seed)[0])
            heartbeat.beat()
        self.first_observations = np.array(first)[:, None]
        self._actions: list[int] = []

    def send(self, actions: np.ndarray) -> None:
        """Notes the actions."""
        self._actions = actions.tolist()

    def receive(self) -> Step:
        """Steps every env, and resets those whose episode ends."""
        rows = []
        for env, action in zip(self._envs, self._actions, strict=True):
            frame, reward, terminated, truncated, _ = env.step(action)
            frame = np.array(frame)  # an env may reuse its array in `reset`
            following = env.reset()[0] if terminated or truncated else frame
            rows.append((frame, float(reward), terminated, truncated, following))
            heartbeat.beat()
        frames, rewards, *ends, observations = map(np.array, zip(*rows, strict=True))
        self._check_finite("a reward", rewards)
        self._check_finite("an observation", frames, observations)
        return Step(frames, rewards, end_bits(*ends), observations[:, None])

    def picture(self) -> np.ndarray:
        """The first env's picture, if they were made with render_mode="rgb_array"."""
        return np.asarray(self._envs[0].render())

    def close(self) -> None:
        """Closes every env."""
        for env in self._envs:
            env.close()

    def _check_finite(self, what: str, *arrays: np.ndarray) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise RunError(f"{self._game} gave {what} that is not finite")
