"""One Atari game in ale-py's C++ vector env, under the protocol of Machado et al. 2018."""

from typing import Any

import numpy as np
from ale_py.vector_env import AtariVectorEnv

from distrl import heartbeat
from distrl.config.schema import Env
from distrl.experience import Step, end_bits
from distrl.tasks.atari import catalog
from distrl.tasks.atari.game import ALL_ACTIONS
from distrl.tasks.atari.scores import score_period, unwrapped

# Games whose reset takes frames of its own, so that their no-ops cannot be counted from outside.
_SLOW_STARTERS = """
air_raid backgammon basic_math berzerk crossbow double_dunk flag_capture human_cannonball
lost_luggage name_this_game othello pacman pooyan space_war surround yars_revenge
"""


def can_play(game: str, config: Env) -> bool:
    """Whether the vector env can play this game as the settings ask."""
    has_own_parts = config.wrappers or config.roms or config.legacy_roms
    hides_noops = config.noops and game in _SLOW_STARTERS.split()
    return not (has_own_parts or hides_noops or config.screens == "jpeg" or catalog.variant(game))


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
            full_action_space=config.full_actions,
            maxpool=config.screens == "pooled",
            noop_max=config.noops + 1 if config.noops else 0,  # ALE draws a number below this
            use_fire_reset=False,
            reward_clipping=False,
        )
        self._max_frames, self._period = config.max_frames, score_period(game)
        self._has_noops = config.noops > 0
        own = self._envs.ale.get_action_set()
        # A few games, such as Skiing, lack FIRE even in their full set. ALE plays it as a no-op.
        offered = ALL_ACTIONS if config.full_actions else own
        self._places = np.array([own.index(action) if action in own else 0 for action in offered])
        self.first_observations, info = self._reset(seed=seeds)
        self._lives = info["lives"]

    def send(self, actions: np.ndarray) -> None:
        """Starts a step of every env."""
        self._envs.send(self._places[actions])

    def receive(self) -> Step:
        """Waits for the step that `send` started."""
        heartbeat.beat()
        observations, rewards, terminated, _, info = self._envs.recv()
        truncated = info["episode_frame_number"] >= self._max_frames
        frames = observations[:, -1]
        ends = end_bits(terminated, truncated, info["lives"] < self._lives)
        if (over := terminated | truncated).any():
            # At once, where autoreset would spend a filler step.
            observations, info = self._reset(options={"reset_mask": over})
        self._lives = info["lives"]
        return Step(frames, unwrapped(rewards, self._period), ends, observations)

    def picture(self) -> np.ndarray:
        """Fails, since the vector env keeps no colour screens."""
        raise TypeError("a filmed Atari env must be an Emulator")

    def close(self) -> None:
        """Ends ALE's threads."""
        del self._envs

    def _reset(self, **arguments: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Starts games. One that drew no no-ops starts again, since the usual least is one."""
        observations: np.ndarray
        observations, info = self._envs.reset(**arguments)
        while self._has_noops and (again := info["episode_frame_number"] == 0).any():
            observations, info = self._envs.reset(options={"reset_mask": again})
        return observations, info
