"""Any Gymnasium env with discrete actions and discrete or vector observations."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from distrl import heartbeat, plugins
from distrl.config.schema import Env
from distrl.errors import RunError
from distrl.experience import Step, end_bits
from distrl.tasks.gym.construction import construct
from distrl.tasks.wrappers import wrapped

_LARGEST = float(np.finfo(np.float32).max)  # which is how rewards and vectors are stored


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


def make(game: str, config: Env, seed: int = 0, /, **options: Any) -> gymnasium.Env:
    """The env on its own terms, alike at every call. `seed` is for the generators that it holds."""
    kwargs: dict[str, Any] = config.kwargs | options
    env = construct(
        partial(gymnasium.make, spec_of(game), disable_env_checker=True, **kwargs), seed
    )
    env = wrapped(env, config)
    if config.max_steps and (env.spec is None or env.spec.max_episode_steps is None):
        return gymnasium.wrappers.TimeLimit(env, config.max_steps)
    return env


def check_finite(game: str, what: str, values: np.ndarray) -> None:
    """Raises `RunError` unless every value is finite as a float32."""
    if not float(np.abs(values).max()) <= _LARGEST:
        raise _not_finite(game, what)


def _not_finite(game: str, what: str) -> RunError:
    return RunError(f"{game} gave {what} that is not finite, or too large for float32")


class AdaptedEnv:
    """An env whose actions and states count from 0, and whose other observations are flat.

    It checks rewards and states. Vectors are cheaper to check many at a time, as `GymEnvs` does.
    """

    def __init__(self, game: str, env: gymnasium.Env) -> None:
        self._game, self._env, self._space = game, env, env.observation_space
        self._first_action = int(getattr(env.action_space, "start", 0))
        self._states = None
        if isinstance(space := self._space, spaces.Discrete):
            self._states = range(int(space.start), int(space.start) + int(space.n))

    def reset(self, *, seed: int | None = None) -> tuple[Any, Any]:
        """Starts an episode, as Gymnasium's `reset` does."""
        obs, info = self._env.reset(seed=seed)
        return self._frame(obs), info

    def step(self, action: int) -> tuple[Any, float, bool, bool, Any]:
        """Takes an action, as Gymnasium's `step` does."""
        obs, raw, terminated, truncated, info = self._env.step(action + self._first_action)
        heartbeat.beat()
        if not abs(reward := float(raw)) <= _LARGEST:
            raise _not_finite(self._game, "a reward")
        return self._frame(obs), reward, terminated, truncated, info

    def render(self) -> Any:
        """The env's picture."""
        return self._env.render()

    def close(self) -> None:
        """Closes the env."""
        self._env.close()

    def _frame(self, obs: Any) -> Any:
        if (states := self._states) is None:
            return spaces.flatten(self._space, obs)  # a copy, as an env may reuse its array
        if not states.start <= obs < states.stop:
            raise RunError(f"{self._game} gave an observation, {obs}, that is not in {self._space}")
        return int(obs) - states.start


class GymEnvs:
    """Copies of one Gymnasium env, stepped in turn."""

    def __init__(self, game: str, config: Env, seeds: np.ndarray, **options: Any) -> None:
        self._game, self._envs, first = game, [], []
        with ExitStack() as opened:
            for seed in seeds.tolist():
                env = make(game, config, seed, **options)
                opened.callback(env.close)
                self._envs.append(adapted := AdaptedEnv(game, env))
                first.append(adapted.reset(seed=seed)[0])
                heartbeat.beat()
            self.first_observations = np.array(first)[:, None]
            check_finite(game, "an observation", self.first_observations)
            self._opened = opened.pop_all()
        self._actions: list[int] = []

    def send(self, actions: np.ndarray) -> None:
        """Notes the actions."""
        self._actions = actions.tolist()

    def receive(self) -> Step:
        """Steps every env, and resets those whose episode ends."""
        rows = []
        for env, action in zip(self._envs, self._actions, strict=True):
            frame, reward, terminated, truncated, _ = env.step(action)
            next_obs = env.reset()[0] if terminated or truncated else frame
            rows.append((frame, reward, terminated, truncated, next_obs))
        frames, rewards, *ends, observations = map(np.array, zip(*rows, strict=True))
        check_finite(self._game, "an observation", np.concatenate([frames, observations]))
        return Step(frames, rewards, end_bits(*ends), observations[:, None])

    def picture(self) -> np.ndarray:
        """The first env's picture, if they were made with render_mode="rgb_array"."""
        return np.asarray(self._envs[0].render())

    def close(self) -> None:
        """Closes every env."""
        self._opened.close()
