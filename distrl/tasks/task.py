"""The interface between one kind of problem and the rest of distrl."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from distrl.config.schema import Env
from distrl.experience import Step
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
