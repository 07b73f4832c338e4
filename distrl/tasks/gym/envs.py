"""Any Gymnasium env with discrete actions and discrete or vector observations."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from distrl import plugins
from distrl.config.schema import Env
from distrl.experience import Step, end_bits


def spec_of(game: str) -> EnvSpec:
    """For a Gymnasium id, `module:Id-v0`, or `module:Class`."""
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
    def __init__(self, game: str, config: Env, seeds: np.ndarray, **options: Any) -> None:
        self._envs = [make(game, config, **options) for _ in seeds]
        first = [env.reset(seed=int(seed))[0] for env, seed in zip(self._envs, seeds, strict=True)]
        self.first_observations = np.array(first)[:, None]
        self._actions: list[int] = []

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions.tolist()

    def receive(self) -> Step:
        rows = []
        for env, action in zip(self._envs, self._actions, strict=True):
            frame, reward, terminated, truncated, _ = env.step(action)
            frame = np.array(frame)  # an env may reuse its array in `reset`
            following = env.reset()[0] if terminated or truncated else frame
            rows.append((frame, float(reward), terminated, truncated, following))
        frames, rewards, *ends, observations = map(np.array, zip(*rows, strict=True))
        return Step(frames, rewards, end_bits(*ends), observations[:, None])

    def picture(self) -> np.ndarray:
        """The first env's, if they were made with render_mode="rgb_array"."""
        return np.asarray(self._envs[0].render())
