"""Atari as a task."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distrl.config.schema import Env
from distrl.errors import InputError
from distrl.tasks.atari import catalog, emulator
from distrl.tasks.atari.vector_env import AtariEnvs
from distrl.tasks.spaces import GameSpaces, Space
from distrl.tasks.spec import SCREEN_SIDE, TaskSpec
from distrl.tasks.task import Envs, Task

_STACK = (4, SCREEN_SIDE, SCREEN_SIDE)


class AtariTask(Task):
    """Atari games, seen as stacks of four grey screens."""

    evaluation_epsilon = 0.001  # enough to get an agent unstuck
    is_filmed_in_training = True
    is_cheap_to_step = False

    def __init__(self, spec: TaskSpec, config: Env) -> None:
        super().__init__(spec, config)
        # ALE's threaded vector env plays no variants.
        self.can_step_in_threads = not any(map(catalog.variant, spec.games))

    def default_settings(self) -> dict[str, dict[str, Any]]:
        """Clipped rewards, and a ResNet."""
        return {"replay": {"clip_rewards": True}, "network": {"kind": "resnet_pool"}}

    def make_envs(self, game: int, seeds: np.ndarray, threads: int, filmed: bool) -> list[Envs]:
        """On one core, plain emulators are as fast as a wide vector env, however few there are."""
        name = self.spec.games[game]
        if filmed or threads == 1 or catalog.variant(name):
            return [emulator.Emulator(name, self.config, seed) for seed in seeds.tolist()]
        return [AtariEnvs(name, self.config, seeds, min(len(seeds), threads))]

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
        """The joystick's positions."""
        ale = emulator.load(catalog.rom_of(self.spec.games[game]))
        return [action.name.lower() for action in ale.getMinimalActionSet()]

    def normalised_scores(self, scores: Mapping[str, Any]) -> dict[str, Any]:
        """Human-normalised scores."""
        return catalog.human_normalised(scores)

    def metrics(self, scores: Mapping[str, float]) -> dict[str, float]:
        """The interquartile mean of the human-normalised scores, if any game has one."""
        iqm = catalog.normalised_iqm(scores)
        return {} if iqm is None else {"IQM": iqm}
