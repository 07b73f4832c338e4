"""One Atari game in ale-py's C++ vector env, under the protocol of Machado et al. 2018."""

import numpy as np
from ale_py.vector_env import AtariVectorEnv

from distrl import heartbeat
from distrl.config.schema import Env
from distrl.experience import Step, end_bits
from distrl.tasks.atari.scores import score_period, unwrapped


class AtariEnvs:
    """Envs of one game, stepped by ALE's own threads."""

    first_observations: np.ndarray

    def __init__(self, game: str, config: Env, seeds: np.ndarray, threads: int) -> None:
        self._envs = AtariVectorEnv(
            game,
            len(seeds),
            num_threads=threads,
            repeat_action_probability=config.sticky,
            max_num_frames_per_episode=2**31 - 1,  # at its own cap, the last frame is stale
            noop_max=0,
            use_fire_reset=False,
            reward_clipping=False,
        )
        self._max_frames, self._period = config.max_frames, score_period(game)
        self.first_observations, info = self._envs.reset(seed=seeds)
        self._lives = info["lives"]

    def send(self, actions: np.ndarray) -> None:
        """Starts a step of every env."""
        self._envs.send(actions)

    def receive(self) -> Step:
        """Waits for the step that `send` started."""
        heartbeat.beat()
        observations, rewards, terminated, _, info = self._envs.recv()
        truncated = info["episode_frame_number"] >= self._max_frames
        frames = observations[:, -1]
        ends = end_bits(terminated, truncated, info["lives"] < self._lives)
        if (over := terminated | truncated).any():
            # At once, where autoreset would spend a filler step.
            observations, info = self._envs.reset(options={"reset_mask": over})
        self._lives = info["lives"]
        return Step(frames, unwrapped(rewards, self._period), ends, observations)

    def picture(self) -> np.ndarray:
        """Fails, since the vector env keeps no colour screens."""
        raise TypeError("a filmed Atari env must be an Emulator")

    def close(self) -> None:
        """Ends ALE's threads."""
        del self._envs
