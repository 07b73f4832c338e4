"""Atari as a task."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distrl.config.schema import Env
from distrl.errors import InputError
from distrl.tasks.atari import catalog, emulator
from distrl.tasks.atari.game import ALL_ACTIONS, load
from distrl.tasks.atari.resizing import FRAME_SHAPE
from distrl.tasks.atari.roms import own_rom
from distrl.tasks.atari.vector_env import AtariEnvs, can_play
from distrl.tasks.spaces import GameSpaces, Space
from distrl.tasks.spec import TaskSpec
from distrl.tasks.task import Envs, Task

_STACK = (4, *FRAME_SHAPE)


class AtariTask(Task):
    """Atari games, seen as stacks of four grey screens."""

    evaluation_epsilon = 0.001  # enough to get an agent unstuck
    is_filmed_in_training = True
    is_cheap_to_step = False

    def __init__(self, spec: TaskSpec, config: Env) -> None:
        super().__init__(spec, config)
        self.can_step_in_threads = all(can_play(name, config) for name in spec.games)
        self.caps_episodes = not config.wrappers  # one may hide the cut at `max_frames`
        self._own_roms: dict[str, bytes | None] = {}  # by game, once they have been read

    def default_settings(self) -> dict[str, dict[str, Any]]:
        """Clipped rewards, and a ResNet."""
        return {"replay": {"clip_rewards": True}, "network": {"kind": "resnet_pool"}}

    def make_envs(self, game: int, seeds: np.ndarray, threads: int, filmed: bool) -> list[Envs]:
        """On one core, plain emulators are as fast as a wide vector env, however few there are."""
        name = self.spec.games[game]
        if filmed or threads == 1 or not can_play(name, self.config):
            rom = self._own_rom(name)
            return [emulator.Emulator(name, self.config, seed, rom) for seed in seeds.tolist()]
        return [AtariEnvs(name, self.config, seeds, min(len(seeds), threads))]

    def prepare_game(self, game: int) -> None:
        """Reads the user's ROM, which then travels with the task to nodes that lack the file."""
        self._own_rom(self.spec.games[game])

    def own_spaces(self, game: int) -> GameSpaces:
        """Stacks as Gymnasium's `AtariPreprocessing` and `FrameStackObservation` give them."""
        return GameSpaces(Space("box", _STACK, "uint8"))

    def compressed_frame_bytes(self) -> float:
        """The average of many games, with some room."""
        return 240

    def to_observations(self, obs: Any, game: int) -> tuple[np.ndarray, bool]:
        """Refuses frames that have been scaled already."""
        array = np.asarray(obs)
        if _STACK not in (array.shape, array.shape[1:]):
            raise InputError(f"observations have shape {_STACK}, or are a batch; got {array.shape}")
        if array.dtype != np.uint8:
            raise InputError(f"Atari observations are uint8, from 0 to 255; got {array.dtype}")
        return np.array(array, order="C").reshape(-1, *_STACK), array.shape == _STACK

    def action_names(self, game: int) -> list[str]:
        """The joystick's positions, unless a wrapper may have changed what the actions mean."""
        if self.config.wrappers:
            return super().action_names(game)
        actions = ALL_ACTIONS
        if not self.config.full_actions:
            actions = load(catalog.rom_of(self.spec.games[game])).getMinimalActionSet()
        return [action.name.lower() for action in actions]

    def normalised_scores(self, scores: Mapping[str, Any]) -> dict[str, Any]:
        """Human-normalised scores."""
        return catalog.human_normalised(scores)

    def metrics(self, scores: Mapping[str, float]) -> dict[str, float]:
        """The interquartile mean of the human-normalised scores, if any game has one."""
        iqm = catalog.normalised_iqm(scores)
        return {} if iqm is None else {"IQM": iqm}

    def _own_rom(self, name: str) -> bytes | None:
        if name not in self._own_roms:
            self._own_roms[name] = own_rom(name, self.config)
        return self._own_roms[name]
