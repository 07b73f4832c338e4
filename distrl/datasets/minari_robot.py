"""Turns a Minari dataset with Box actions into data for the robot task."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from pydantic import TypeAdapter

from distrl.config.schema import Env
from distrl.datasets.minari_env import env_settings
from distrl.errors import InputError
from distrl.replay.logged import LoggedStep
from distrl.roles.maker import logged_steps
from distrl.tasks.robot.frames import Frames, describe_spaces
from distrl.tasks.robot.returns import HORIZONS, range_of_returns
from distrl.tasks.robot.simulator import register
from distrl.tasks.robot.task import RobotTask
from distrl.tasks.spaces import GameSpaces

_LARGEST = float(np.finfo(np.float32).max) / HORIZONS[-1] / 2  # so that returns fit a float32


class RobotLogs:
    """The robot's `env` settings and `spec` for a Minari dataset, and the steps of its episodes."""

    def __init__(
        self,
        dataset: Any,
        recorded: EnvSpec | None,
        game: str | None,
        wrappers: Sequence[str] | None,
        trust_code: bool,
        bins: int | None,
    ) -> None:
        """`game` and `wrappers` replace those of the `recorded` env. The game `none` is no env.

        It reads the whole dataset once, since every frame holds the range of the returns.
        """
        try:
            self._return_range, largest_action = _extremes(dataset)
        except Exception as error:  # each of Minari's formats has errors of its own
            raise InputError(f"cannot read the Minari dataset {dataset.id}: {error}") from None
        options: dict[str, Any] = {} if bins is None else {"bins": bins}
        limit = None if dataset.action_space.is_bounded() else largest_action or 1
        logged = describe_spaces(dataset.observation_space, dataset.action_space, limit)
        if (game or "").lower() == "none" or not (game or recorded):
            spaces = TypeAdapter(GameSpaces).dump_python(logged, mode="json")
            self.env = Env(games=("robot",), kwargs=options | {"env": None, "spaces": spaces})
            self.spec = RobotTask.describe(self.env)
        else:
            if limit:
                options["action_limit"] = limit
            try:
                self.env = _robot_env(_named(recorded, game), wrappers, trust_code, options)
                self.spec = RobotTask.describe(self.env)
                _check_fit(logged, self.spec.spaces[0], self.env)
            except InputError as error:
                raise InputError(f"{error}. To import it with no env, pass --game none") from None
        self._frames = Frames(self.spec)

    def steps(self, episode: Any) -> Iterator[LoggedStep]:
        """One episode's steps, with each action moved to its nearest bins."""
        if not len(episode):
            return
        frames = self._frames.of(episode.observations)[0]
        terminated = bool(episode.terminations[-1])
        trajectory = self._frames.trajectory(
            frames, episode.actions, episode.rewards.astype(float), terminated, self._return_range
        )
        yield from logged_steps([trajectory])


def _extremes(dataset: Any) -> tuple[np.ndarray, float]:
    """The (2, K) range of returns that the dataset's rewards allow, and its largest action."""
    rewards: list[float] = []
    terminal_rewards: list[float] = []
    largest_action = 0.0
    for episode in filter(len, dataset.iterate_episodes()):
        for what, values in ("a reward", episode.rewards), ("an action", episode.actions):
            if not (np.abs(values) <= _LARGEST).all():
                raise ValueError(
                    f"episode {episode.id} has {what} that is not finite, or too large"
                )
        largest_action = max(largest_action, float(np.abs(episode.actions).max()))
        own = episode.rewards.tolist()
        if episode.terminations[-1]:
            terminal_rewards.append(own.pop())
        if own:
            rewards += [min(own), max(own)]
    if not (rewards or terminal_rewards):
        raise ValueError("it has no steps")
    return range_of_returns(set(rewards), set(terminal_rewards)), largest_action


def _named(recorded: EnvSpec | None, game: str | None) -> EnvSpec:
    """The recorded env, or the one that `game` names, with the recorded arguments and wrappers."""
    name = game or (recorded.id if recorded else "")
    register(name)
    known = gymnasium.registry[name]
    if recorded is None:
        return known
    if game:
        return replace(recorded, id=known.id, entry_point=known.entry_point)
    if recorded.entry_point != known.entry_point:
        raise InputError(f"the Minari dataset's {name} is not Gymnasium's env of that name")
    return recorded


def _robot_env(
    spec: EnvSpec, wrappers: Sequence[str] | None, trust_code: bool, options: dict[str, Any]
) -> Env:
    """The settings with which the robot plays `spec`, given its other `options`."""
    env = env_settings(spec, None, wrappers, trust_code, is_jpeg=False)
    kwargs = options | {"env": spec.id, "arguments": env.kwargs}
    return env.model_copy(update={"games": ("robot",), "kwargs": kwargs})


def _check_fit(logged: GameSpaces, played: GameSpaces, env: Env) -> None:
    def parts(own: GameSpaces) -> dict[str, Any]:  # the types of their numbers may differ
        leaves = own.observation.leaves.items()
        return {name: (leaf.shape, leaf.starts, leaf.counts) for name, leaf in leaves}

    if parts(logged) != parts(played) or logged.box_actions != played.box_actions:
        raise InputError(
            f"the Minari dataset has other observations or actions than {env.kwargs['env']}"
        )
