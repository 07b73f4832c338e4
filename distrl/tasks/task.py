"""The interface between one kind of problem and the rest of distrl."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from distrl.config.schema import Env
from distrl.errors import InputError
from distrl.experience import MadeData, QFunction, Step
from distrl.tasks.gym.lake import Lake
from distrl.tasks.spaces import GameSpaces
from distrl.tasks.spec import TaskSpec


class Envs(Protocol):
    """Some envs of one game. An episode that ends restarts within the same step."""

    first_observations: np.ndarray  # (E, H, *frame)

    def send(self, actions: np.ndarray) -> None:
        """Starts a step of every env."""

    def receive(self) -> Step:
        """Waits for the step that `send` started."""

    def picture(self) -> np.ndarray:
        """The first env's screen, as (height, width, 3) uint8, if it was made to be filmed."""

    def close(self) -> None:
        """Frees whatever the envs hold."""


class Task(ABC):
    """A set of games with one kind of observation: how to make, play and score them.

    Making a task runs none of its envs, so a stored run's task is safe to build.
    """

    default_loss = "q_learning"
    evaluation_epsilon = 0.0
    is_filmed_in_training = False
    can_step_in_threads = False  # whether one process can keep several cores busy
    caps_episodes = True  # if not, an episode may never end
    is_cheap_to_step = True  # if so, one actor keeps up with the learner
    makes_data = False  # if so, it is learnt offline, and has `data_chunks` and `make_data`
    is_turn_based = False  # if so, a film dwells on each step, and `picture` shows a game's end
    is_self_contained = False  # if so, its stored spec has all that its envs need

    def __init__(self, spec: TaskSpec, config: Env) -> None:
        self.spec = spec
        self.config = config

    @abstractmethod
    def default_settings(self) -> dict[str, dict[str, Any]]:
        """Values for the `auto` settings that depend on the task, by section."""

    @abstractmethod
    def make_envs(self, game: int, seeds: np.ndarray, threads: int, filmed: bool) -> list[Envs]:
        """One env of the game for each seed, in as many parts as suits the task."""

    @abstractmethod
    def own_spaces(self, game: int) -> GameSpaces:
        """The observations that a trained policy takes for this game, and how its actions count."""

    @abstractmethod
    def to_observations(self, obs: Any, game: int) -> tuple[np.ndarray, bool]:
        """Checks a user's observation, or batch of them.

        Returns them as (B, H, *frame), and whether there was only one.
        """

    @abstractmethod
    def compressed_frame_bytes(self) -> float:
        """An estimate of what one frame takes in the replay."""

    def q_values(self, q: QFunction, obs: Any, game: int, mask: Any = None) -> np.ndarray:
        """The Q-values of a user's observation, as (actions,), or of a batch, as (B, actions).

        Actions that `mask` marks as illegal get -inf.
        """
        (batch, is_single), actions = self.to_observations(obs, game), self.spec.actions[game]
        if not len(batch):
            return np.zeros((0, actions), np.float32)
        values = q(batch, np.full(len(batch), game))[:, :actions]
        values = values[0] if is_single else values
        return values if mask is None else np.where(_legal(mask, values.shape), values, -np.inf)

    def act(self, q: QFunction, obs: Any, game: int, mask: Any = None) -> Any:
        """The env's own greedy action for a user's observation, or an array of them for a batch."""
        best = self.q_values(q, obs, game, mask).argmax(axis=-1)
        actions = self.own_spaces(game).first_action + best
        return actions if actions.ndim else int(actions)

    def data_chunks(self, size: int, seed: int) -> Iterator[Any]:
        """Divides the making of `data.size` into chunks of a few seconds' work each.

        It runs on the driver, which alone has the user's files. Equal arguments give equal chunks.
        It raises `InputError` at once if something is missing, such as a file or a program.
        """
        raise NotImplementedError

    def data_files(self) -> list[Path]:
        """The user's files that the data is made from, unless the spec holds their contents."""
        return []

    def make_data(self, chunk: Any) -> MadeData:
        """Makes one chunk's data, on any node."""
        raise NotImplementedError

    def prepare_envs(self) -> None:
        """Finds any of the user's files and programs that the envs need, or raises `InputError`."""
        for game in range(len(self.spec.games)):
            self.prepare_game(game)

    def prepare_game(self, game: int) -> None:  # noqa: B027
        """Does what `prepare_envs` does, for one game."""

    def make_single_env(self, seed: int) -> Any:
        """One env of the first game, with Gymnasium's `reset`, `step` and `close`."""
        raise NotImplementedError

    def known_model(self) -> Lake | None:
        """The first game's exact dynamics, against which a Q-table can be judged, if known."""
        return None

    def action_names(self, game: int) -> list[str]:
        """A label for each of the game's actions."""
        first = self.own_spaces(game).first_action
        return [f"action {first + action}" for action in range(self.spec.actions[game])]

    def normalised_scores(self, scores: Mapping[str, Any]) -> dict[str, Any]:
        """Scores on a scale that all games share, for the games that have one."""
        return {}

    def metrics(self, scores: Mapping[str, float]) -> dict[str, float]:
        """Named figures that sum up the games' scores. The first one ranks evaluations."""
        return {}

    def further_metrics(self, q: QFunction, episodes: int, seed: int) -> dict[str, float]:
        """Named figures that the scores of whole episodes do not give. They take a few seconds."""
        return {}


def _legal(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(mask)
    if array.shape not in (shape, shape[-1:]) or not np.isin(array, (0, 1)).all():
        raise InputError(f"mask must be 1 for each legal action and else 0, in the shape {shape}")
    if not array.any(axis=-1).all():
        raise InputError("mask leaves no legal action")
    return array.astype(bool)
