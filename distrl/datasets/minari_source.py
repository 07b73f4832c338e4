"""Reads a Minari dataset, through the `minari` package."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from gymnasium import spaces

from distrl.config.schema import Env
from distrl.errors import InputError
from distrl.experience import TERMINATED, TRUNCATED
from distrl.plugins import is_path
from distrl.replay.logged import LoggedStep
from distrl.tasks.atari.emulator import to_frame
from distrl.tasks.gym.envs import check_finite, check_frames
from distrl.tasks.gym.frames import frame_maker
from distrl.tasks.lookup import describe
from distrl.tasks.spaces import describe_space
from distrl.tasks.spec import ACTION_MASK

_SCREEN = (210, 160, 3)


class MinariSource:
    """A Minari dataset, with the env that it was made in."""

    def __init__(self, folder: Path, game: str | None) -> None:
        """`folder` is the dataset's, or its `data`. `game` replaces the env that it names."""
        self._data = folder if (folder / "metadata.json").exists() else folder / "data"
        if not (self._data / "metadata.json").exists():
            raise InputError(f"{folder} holds neither DQN Replay logs nor a Minari dataset")
        try:
            import minari
        except ImportError:
            raise InputError("install Minari with: pip install 'minari[arrow,hdf5]'") from None
        try:
            metadata = json.loads((self._data / "metadata.json").read_bytes())
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise ValueError("it lists no spaces, so Minari would run the env that it names")
            self._dataset = minari.MinariDataset(self._data)
        except Exception as error:  # each of Minari's formats has errors of its own
            raise self._unreadable(error) from None
        self.env = self._env(game)
        self.spec = describe(self.env)
        if len(self.spec.games) > 1 or not self._fits():
            raise InputError(
                f"{folder} has {self._dataset.observation_space} and "
                f"{self._dataset.action_space}, which {self.env.games[0]} does not"
            )

    def moves(self) -> Iterator[LoggedStep]:
        """Every step of every episode, in order."""
        try:
            for episode in self._dataset.iterate_episodes():
                yield from self._moves(episode)
        except Exception as error:
            raise self._unreadable(error) from None

    def _env(self, game: str | None) -> Env:
        spec = self._dataset.env_spec
        if game is None and (spec is None or is_path(spec.id)):
            raise InputError(f"{self._data} names no env that is safe to make; pass --game")
        name, kwargs = game or (spec.id if spec else ""), dict(spec.kwargs if spec else {})
        if self._dataset.observation_space.shape != _SCREEN:
            kwargs.pop("render_mode", None)
            return Env.model_validate({"games": [name], "kwargs": kwargs})
        if kwargs.get("frameskip", 4) != 4:
            raise InputError(f"{self._data} has frameskip={kwargs['frameskip']}, and we play at 4")
        sticky = kwargs.get("repeat_action_probability", 0.25)
        rom = re.sub(r"(Deterministic)?-v[04]$", "", name)
        return Env.model_validate({"games": [rom], "sticky": sticky})

    def _fits(self) -> bool:
        spec, observations = self.spec, self._dataset.observation_space
        actions = self._dataset.action_space
        if not (isinstance(actions, spaces.Discrete) and actions.n == spec.actions[0]):
            return False
        if spec.observation.is_image:
            return observations.shape == _SCREEN
        if spec.fields:
            logged = describe_space(observations, "its observation")
            return list(logged.leaves.items()) == list(spec.spaces[0].observation.leaves.items())
        discrete = isinstance(observations, spaces.Discrete)
        return (
            discrete == bool(spec.observation.states) and spaces.flatdim(observations) == spec.size
        )

    def _moves(self, episode: Any) -> Iterator[LoggedStep]:
        space, observations = self._dataset.observation_space, episode.observations
        frames = self._frames(episode)
        actions = episode.actions - getattr(self._dataset.action_space, "start", 0)
        if not np.isin(actions, range(self.spec.actions[0])).all():
            raise ValueError(f"episode {episode.id} has an unknown action")
        if len(episode):
            check_finite(self.spec.games[0], "a reward", episode.rewards)
        if isinstance(space, spaces.Discrete) and not all(map(space.contains, observations)):
            raise ValueError(f"episode {episode.id} has an unknown state")
        first = self.spec.observation.frames(self.spec.observation.history)
        first[-1] = next(frames)
        ends = np.zeros(len(episode), int)
        ends[-1:] = np.where(episode.terminations[-1:], TERMINATED, TRUNCATED)
        for step in zip(actions.tolist(), episode.rewards.tolist(), frames, ends, strict=True):
            yield LoggedStep(first, *step)

    def _frames(self, episode: Any) -> Iterator[Any]:
        spec, game, layout = self.spec, self.spec.games[0], self.spec.observation
        make = frame_maker(game, self._dataset.observation_space, spec.actions[0], layout)
        masks = (episode.infos or {}).get(ACTION_MASK)
        for step in range(len(episode) + 1):
            obs = _row(episode.observations, step)
            if layout.is_image:
                yield to_frame(cv2.cvtColor(obs, cv2.COLOR_RGB2GRAY))
                continue
            info = {} if masks is None else {ACTION_MASK: masks[step]}
            frame = np.asarray(make(obs, info, step == len(episode)))
            check_frames(game, layout, frame)
            yield frame

    def _unreadable(self, error: Exception) -> InputError:
        return InputError(f"cannot read the Minari dataset {self._data}: {error}")


def _row(observations: Any, step: int) -> Any:
    """Minari keeps a dictionary or tuple of observations as one of arrays."""
    if isinstance(observations, dict):
        return {key: _row(part, step) for key, part in observations.items()}
    if isinstance(observations, tuple):
        return tuple(_row(part, step) for part in observations)
    return observations[step]
