"""Makes and steps any Gymnasium env with discrete actions."""

from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from distrl import heartbeat, plugins
from distrl.config.schema import Env
from distrl.errors import RunError
from distrl.experience import Step, end_bits
from distrl.tasks.gym.construction import construct
from distrl.tasks.gym.frames import frame_maker
from distrl.tasks.gym.info import EpisodeInfo
from distrl.tasks.spec import ObservationSpec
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
    spec = spec_of(game)

    def build() -> gymnasium.Env:
        env = gymnasium.make(spec, disable_env_checker=True, **kwargs)
        has_limit = env.spec is not None and env.spec.max_episode_steps is not None
        env = wrapped(env, config)
        if config.max_steps and not has_limit:
            return gymnasium.wrappers.TimeLimit(env, config.max_steps)
        return env

    return construct(build, seed)


def check_finite(game: str, what: str, values: np.ndarray) -> None:
    """Raises `RunError` unless every value is finite as a float32."""
    if not float(np.abs(values).max(initial=0)) <= _LARGEST:
        raise _not_finite(game, what)


def check_frames(game: str, layout: ObservationSpec, frames: np.ndarray) -> None:
    """Raises `RunError` unless every number in the frames is finite as a float32."""
    for values in layout.floats(frames):
        check_finite(game, "an observation", values)


def _not_finite(game: str, what: str) -> RunError:
    return RunError(f"{game} gave {what} that is not finite, or too large for float32")


class AdaptedEnv:
    """An env whose actions count from 0, and whose observations are frames.

    Its `info` is empty but for an episode's last step, where it is `Episode.info`. It does not
    check that frames are finite, which is cheaper for many at a time, as `GymEnvs` does.
    """

    def __init__(self, game: str, env: gymnasium.Env, layout: ObservationSpec) -> None:
        actions: Any = env.action_space
        self._game, self._env, self._first_action = game, env, int(actions.start)
        self._frame = frame_maker(game, env.observation_space, int(actions.n), layout)
        self._info = EpisodeInfo()

    def reset(self, *, seed: int | None = None) -> tuple[Any, Any]:
        """Starts an episode, as Gymnasium's `reset` does."""
        obs, info = self._env.reset(seed=seed)
        if info:
            self._info.note(info)
        return self._frame(obs, info or {}, False), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, float]]:
        """Takes an action, as Gymnasium's `step` does."""
        obs, raw, terminated, truncated, info = self._env.step(action + self._first_action)
        heartbeat.beat()
        if not abs(reward := float(raw)) <= _LARGEST:
            raise _not_finite(self._game, "a reward")
        if info:
            self._info.note(info)
        is_last = terminated or truncated
        numbers = self._info.finish() if is_last else {}
        return self._frame(obs, info or {}, is_last), reward, terminated, truncated, numbers

    def render(self) -> Any:
        """The env's picture."""
        return self._env.render()

    def close(self) -> None:
        """Closes the env."""
        self._env.close()


class GymEnvs:
    """Copies of one Gymnasium env, stepped in turn."""

    def __init__(
        self, game: str, config: Env, layout: ObservationSpec, seeds: np.ndarray, **options: Any
    ) -> None:
        self._game, self._layout, self._envs, first = game, layout, [], []
        with ExitStack() as opened:
            for seed in seeds.tolist():
                env = make(game, config, seed, **options)
                opened.callback(env.close)
                self._envs.append(adapted := AdaptedEnv(game, env, layout))
                first.append(adapted.reset(seed=seed)[0])
                heartbeat.beat()
            self.first_observations = np.array(first)[:, None]
            check_frames(game, layout, self.first_observations)
            self._opened = opened.pop_all()
        self._actions: list[int] = []

    def send(self, actions: np.ndarray) -> None:
        """Notes the actions."""
        self._actions = actions.tolist()

    def receive(self) -> Step:
        """Steps every env, and resets those whose episode ends."""
        rows, infos = [], {}
        for index, (env, action) in enumerate(zip(self._envs, self._actions, strict=True)):
            frame, reward, terminated, truncated, info = env.step(action)
            if info:
                infos[index] = info
            next_obs = env.reset()[0] if terminated or truncated else frame
            rows.append((frame, reward, terminated, truncated, next_obs))
        frames, rewards, *ends, observations = map(np.array, zip(*rows, strict=True))
        check_frames(self._game, self._layout, frames)
        check_frames(self._game, self._layout, observations)
        return Step(frames, rewards, end_bits(*ends), observations[:, None], infos)

    def picture(self) -> np.ndarray:
        """The first env's picture, if they were made with render_mode="rgb_array"."""
        picture = np.asarray(self._envs[0].render())
        if picture.dtype.kind == "f":  # from 0 to 1, as MinAtar draws
            return (255 * picture.clip(0, 1)).astype(np.uint8)
        return picture

    def close(self) -> None:
        """Closes every env."""
        self._opened.close()
