"""Reads a Minari dataset, through the `minari` package."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from distrl.datasets.minari_env import check_frame_skip, check_same_view, env_settings
from distrl.datasets.minari_robot import RobotLogs
from distrl.errors import InputError
from distrl.experience import TERMINATED, TRUNCATED
from distrl.replay.logged import LoggedStep
from distrl.tasks.atari.catalog import rom_of
from distrl.tasks.atari.game import load
from distrl.tasks.atari.resizing import to_frame
from distrl.tasks.gym.envs import check_finite, check_frames
from distrl.tasks.gym.frames import frame_maker
from distrl.tasks.lookup import describe
from distrl.tasks.spaces import describe_space
from distrl.tasks.spec import ACTION_MASK


def find_data(source: str) -> Path | None:
    """The `data` folder of the dataset at this path, or of the downloaded one with this id."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    folder = Path(source).expanduser()
    places = (folder, folder / "data") if folder.exists() else (root / source / "data",)
    return next((place for place in places if (place / "metadata.json").exists()), None)


class MinariSource:
    """A Minari dataset, with the env in which an agent that learns from it is to be scored."""

    def __init__(
        self,
        data: Path,
        game: str | None,
        wrappers: Sequence[str] | None,
        trust_code: bool,
        bins: int | None = None,
    ) -> None:
        """`game` and `wrappers` replace those that the dataset names. `bins` is for Box actions."""
        self._data = data
        try:
            import minari
        except ImportError:
            raise InputError("install Minari with: pip install 'minari[arrow,hdf5,hf]'") from None
        try:
            metadata = json.loads((self._data / "metadata.json").read_bytes())
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise ValueError("it lists no spaces, so Minari would run the env that it names")
            self._dataset = minari.MinariDataset(self._data)
        except Exception as error:  # each of Minari's formats has errors of its own
            raise self._unreadable(error) from None
        collected = self._dataset.env_spec
        # Minari has no public way to read the evaluation env but to make it, which runs its code.
        scored = self._dataset._eval_env_spec or collected
        check_same_view(collected, scored, game, wrappers)
        self._robot = None
        if isinstance(self._dataset.action_space, spaces.Box):
            self._robot = RobotLogs(self._dataset, scored, game, wrappers, trust_code, bins)
            self.env, self.spec = self._robot.env, self._robot.spec
            return
        if bins is not None:
            raise InputError("--bins applies only to a Minari dataset with Box actions")
        check_frame_skip(collected, game)
        check_frame_skip(scored, game)
        is_jpeg = bool(metadata.get("jpeg_encoding", True))
        self.env = env_settings(scored, game, wrappers, trust_code, is_jpeg)
        self.spec = describe(self.env)
        if len(self.spec.games) > 1 or not self._fits():
            raise InputError(
                f"{data} has {self._dataset.observation_space} and "
                f"{self._dataset.action_space}, which {self.env.games[0]} does not"
            )

    def moves(self) -> Iterator[LoggedStep]:
        """Every step of every episode, in order."""
        try:
            for episode in self._dataset.iterate_episodes():
                yield from self._robot.steps(episode) if self._robot else self._moves(episode)
                del episode  # before the next is read, since an Atari episode can take gigabytes
        except Exception as error:
            raise self._unreadable(error) from None

    def _fits(self) -> bool:
        spec, observations = self.spec, self._dataset.observation_space
        actions = self._dataset.action_space
        if not (isinstance(actions, spaces.Discrete) and actions.n == spec.actions[0]):
            return False
        if spec.observation.is_image:
            return observations.shape == (*load(rom_of(spec.games[0])).getScreenDims(), 3)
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
                yield to_frame(obs)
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
