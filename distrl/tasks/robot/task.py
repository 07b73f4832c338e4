"""The robot as a task: an env with Box actions, learnt offline by Q-Transformer."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from distrl import heartbeat
from distrl.config.schema import Env
from distrl.errors import InputError
from distrl.experience import MadeData, QFunction, Trajectory
from distrl.tasks.robot.camera import CameraObservation
from distrl.tasks.robot.controller import Controller
from distrl.tasks.robot.envs import DimensionEnv
from distrl.tasks.robot.frames import Frames, describe_spaces, spec_of
from distrl.tasks.robot.options import PICK_AND_PLACE, Options
from distrl.tasks.robot.returns import range_of_returns
from distrl.tasks.robot.simulator import make_env
from distrl.tasks.spaces import GameSpaces
from distrl.tasks.spec import TaskSpec
from distrl.tasks.task import Envs, Task

_EPISODES = 5000
_CHUNK_EPISODES, _CAMERA_CHUNK_EPISODES = 100, 10
# Pick-and-place gives -1 for each step with the block away from its goal, and else 0.
_RETURN_RANGE = range_of_returns([-1, 0])
_MARGIN = 0.15  # of the histogram, on each side of 0 to 1, for HL-Gauss's smoothing


class Chunk(NamedTuple):
    """Some episodes of the scripted controller."""

    episodes: int
    seed: tuple[int, int]  # the run's, and the first episode's number


class RobotTask(Task):
    """Fetch's pick-and-place, or the env of an imported dataset, with binned actions."""

    default_loss = "q_transformer"
    makes_data = True
    is_cheap_to_step = False  # so the learner gets the cores

    def __init__(self, spec: TaskSpec, config: Env) -> None:
        super().__init__(spec, config)
        self.options, self.frames = Options.of(config), Frames(spec)
        self.caps_episodes = self.options.is_pick_and_place

    @staticmethod
    def describe(config: Env) -> TaskSpec:
        """Makes the env, if there is one, to find out its observations and actions."""
        options = Options.of(config)
        if options.spaces:
            return spec_of(options.spaces, options.bins)
        with closing(_as_seen(make_env(config), options)) as env:
            own = describe_spaces(env.observation_space, env.action_space, options.action_limit)
        return spec_of(own, options.bins)

    def default_settings(self) -> dict[str, dict[str, Any]]:
        """A transformer, whose values run from 0 for the lowest return to 1 for the highest."""
        return {
            "network": {"kind": "transformer"},
            "head": {"v_min": -_MARGIN, "v_max": 1 + _MARGIN, "scale_rewards": False},
            "replay": {"clip_rewards": False},
            "data": {"size": _EPISODES},
        }

    def prepare_envs(self) -> None:
        """Refuses to play if the data came with no env, or if the camera cannot draw."""
        self.options.required_env()
        if self.options.camera:
            with closing(self.make_env()) as env:
                env.reset(seed=0)

    def make_env(self, seed: int = 0, filmed: bool = False) -> gymnasium.Env:
        """The Gymnasium env whose observations `act` takes."""
        return _as_seen(make_env(self.config, seed, filmed), self.options)

    def make_envs(self, game: int, seeds: np.ndarray, threads: int, filmed: bool) -> list[Envs]:
        """One env for each seed, each of which is stepped on its own."""
        is_pick_and_place = self.options.is_pick_and_place
        return [
            DimensionEnv(self.make_env(seed, filmed), self.frames, seed, is_pick_and_place)
            for seed in seeds.tolist()
        ]

    def own_spaces(self, game: int) -> GameSpaces:
        """The env's observations, and its Box of actions."""
        return self.spec.spaces[game]

    def to_observations(self, obs: Any, game: int) -> tuple[np.ndarray, bool]:
        """Takes the env's own observations. No dimension of their actions is chosen yet."""
        frames, is_single = self.frames.of(obs)
        return frames[:, None], is_single

    def compressed_frame_bytes(self) -> float:
        """The frame's full size, since floats hardly shrink."""
        return self.spec.observation.frame_bytes

    def q_values(self, q: QFunction, obs: Any, game: int, mask: Any = None) -> np.ndarray:
        """Each dimension's Q-values, given the best bins before it: (D, bins) or (B, D, bins)."""
        if mask is not None:
            raise InputError("the robot's actions are continuous, so it takes no mask")
        batch, is_single = self.to_observations(obs, game)
        values = np.zeros((len(batch), *self.frames.bin_values.shape), np.float32)
        for dimension in range(self.frames.dimensions if len(batch) else 0):
            values[:, dimension] = q(batch, np.full(len(batch), game))
            self.frames.choose(batch[:, 0], values[:, dimension].argmax(axis=1))
        return values[0] if is_single else values

    def act(self, q: QFunction, obs: Any, game: int, mask: Any = None) -> Any:
        """The env's own action, with the best bin of each dimension in turn."""
        bins = self.q_values(q, obs, game, mask).argmax(axis=-1)
        actions = self.frames.to_actions(bins)
        return actions[0] if bins.ndim == 1 else actions

    def action_names(self, game: int) -> list[str]:
        """Each bin's place in its dimension's range, from -1 to 1."""
        return [f"{value:+.2f}" for value in np.linspace(-1, 1, self.spec.actions[game])]

    def data_chunks(self, size: int, seed: int) -> Iterator[Chunk]:
        """Divides `size` episodes of the scripted controller into chunks."""
        if not self.options.is_pick_and_place or self.options.arguments or self.config.wrappers:
            raise InputError(
                f"the scripted controller plays only {PICK_AND_PLACE}, with no arguments or "
                "wrappers; set data.paths to a dataset from `distrl dataset import`"
            )
        most = _CAMERA_CHUNK_EPISODES if self.options.camera else _CHUNK_EPISODES
        return (Chunk(min(most, size - first), (seed, first)) for first in range(0, size, most))

    def make_data(self, chunk: Chunk) -> MadeData:
        """The noisy controller's episodes. Each one's score is 1 if it ends in success."""
        rng = np.random.default_rng(chunk.seed)
        with closing(make_env(self.config)) as env:
            played = [self._scripted_episode(env, rng) for _ in range(chunk.episodes)]
        return MadeData(*zip(*played, strict=True))

    def _scripted_episode(
        self, env: gymnasium.Env, rng: np.random.Generator
    ) -> tuple[Trajectory, float]:
        options, frames = self.options, self.frames
        see = CameraObservation(env, options.image_size).observation if options.camera else dict
        controller = Controller(options.aim_noise, options.action_noise, rng)
        obs, info = env.reset(seed=int(rng.integers(2**63)))
        seen, actions, rewards, is_over = [see(obs)], [], [], False
        while not is_over:
            # The env gets the binned action, so that the log says exactly what was done.
            actions.append(frames.to_actions(frames.to_bins(controller.act(obs)))[0])
            obs, reward, _, is_over, info = env.step(actions[-1])
            seen.append(see(obs))
            rewards.append(reward)
            heartbeat.beat()
        steps = frames.of(seen)[0], np.array(actions), np.array(rewards)
        trajectory = frames.trajectory(*steps, terminated=False, return_range=_RETURN_RANGE)
        return trajectory, float(info["is_success"])


def _as_seen(env: gymnasium.Env, options: Options) -> gymnasium.Env:
    return CameraObservation(env, options.image_size) if options.camera else env
