"""Between an env's own observations and actions, and the robot's frames and bins.

D is the number of action dimensions, and K the number of stored discounts. A frame's fields are:

state         the observation's numbers, and where it has a goal, the way from achieved to desired
pixels        its RGB picture, if it has one
action        (D,) the bin of each dimension
chosen        how many of those bins are known: all in logged steps, and fewer while acting
returns       (K,) the return that the logged episode went on to get
return_range  (2, K) the lowest and the highest return that the data's rewards allow
"""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from distrl.errors import InputError
from distrl.experience import Trajectory
from distrl.tasks.gym.observations import to_inputs
from distrl.tasks.robot.returns import DISCOUNTS, returns_to_go
from distrl.tasks.spaces import MAX_INPUTS, BoxActions, GameSpaces, Space, describe_space
from distrl.tasks.spec import Field, TaskSpec

MAX_DIMENSIONS = 128
_MAX_IMAGE_SIDE = 512


def describe_spaces(
    observations: gymnasium.Space, actions: gymnasium.Space, action_limit: float | None
) -> GameSpaces:
    """An env's or a dataset's spaces. `action_limit` stands in for the actions' infinite bounds."""
    if not (isinstance(actions, gymnasium.spaces.Box) and 0 < actions.low.size <= MAX_DIMENSIONS):
        raise InputError(
            f"the robot needs Box actions of 1 to {MAX_DIMENSIONS} numbers, and not {actions}"
        )
    if not (actions.is_bounded() or action_limit):
        raise InputError("the robot's actions are unbounded; set env.kwargs.action_limit")
    limit = action_limit or 0
    bounds = np.array([actions.low, actions.high], float).reshape(2, -1)
    low, high = map(tuple, np.nan_to_num(bounds, posinf=limit, neginf=-limit).tolist())
    try:
        box = BoxActions(describe_space(actions, "an action"), low, high)
        return GameSpaces(describe_space(observations, "the observation"), box_actions=box)
    except ValueError as error:
        raise InputError(f"the robot cannot use these spaces: {error}") from None


def spec_of(own: GameSpaces, bins: int) -> TaskSpec:
    """The robot's spec for these spaces, with this many bins for each dimension of an action."""
    try:
        return TaskSpec(("robot",), (bins,), "robot", spaces=(own,), fields=_fields(own))
    except ValueError as error:
        raise InputError(f"the robot cannot use these spaces: {error}") from None


def _fields(own: GameSpaces) -> tuple[Field, ...]:
    if own.box_actions is None:
        raise ValueError("the actions are not a Box")
    parts = _Parts(own.observation)
    if parts.state_size > MAX_INPUTS:
        raise ValueError(f"an observation holds over {MAX_INPUTS:,} numbers")
    pixels = [Field("pixels", parts.image_shape, "uint8")] if parts.image_shape else []
    return (
        Field("state", (parts.state_size,), "float32"),
        *pixels,
        Field("action", (own.box_actions.space.size,), "int16"),
        Field("chosen", (), "int16"),
        Field("returns", (len(DISCOUNTS),), "float32"),
        Field("return_range", (2, len(DISCOUNTS)), "float32"),
    )


class _Parts:
    """Where the picture and the goals lie in a flattened observation."""

    def __init__(self, space: Space) -> None:
        self._image = self._achieved = self._desired = slice(0, 0)
        self.image_shape: tuple[int, ...] = ()
        for part, span in _leaves(space, 0):
            is_rgb = part.dtype == "uint8" and part.shape[2:] == (3,)
            if is_rgb and not self.image_shape and max(part.shape) <= _MAX_IMAGE_SIDE:
                self._image, self.image_shape = span, part.shape
        members = dict(zip(space.keys, _members(space, 0), strict=False))
        achieved, desired = members.get("achieved_goal"), members.get("desired_goal")
        goal_size = 0
        if achieved and desired and achieved[0].size == desired[0].size:
            self._achieved, self._desired, goal_size = achieved[1], desired[1], desired[0].size
        # A picture alone still needs a state's token, to which the first dimension belongs.
        self.state_size = max(1, space.size - (self._image.stop - self._image.start) + goal_size)

    def fields(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """From (B, size) flattened observations to their fields, by name."""
        way = flat[:, self._desired] - flat[:, self._achieved]
        state = np.concatenate([np.delete(flat, self._image, axis=1), way], axis=1)
        fields = {"state": state} if state.shape[1] else {}
        if self.image_shape:
            fields["pixels"] = flat[:, self._image].reshape(-1, *self.image_shape)
        return fields


def _members(space: Space, start: int) -> Iterator[tuple[Space, slice]]:
    for part in space.parts:
        yield part, slice(start, start := start + part.size)


def _leaves(space: Space, start: int) -> Iterator[tuple[Space, slice]]:
    if not space.parts:
        yield space, slice(start, start + space.size)
    for part, span in _members(space, start):
        yield from _leaves(part, span.start)


class Frames:
    """Makes one spec's frames, and turns actions into bins and back."""

    def __init__(self, spec: TaskSpec) -> None:
        own = spec.spaces[0] if spec.spaces else None
        if own is None or own.box_actions is None or _fields(own) != spec.fields:
            raise InputError("the robot's stored spaces do not match its frames")
        self.layout, self._space, self._box = spec.observation, own.observation, own.box_actions
        self._parts = _Parts(own.observation)
        self.dimensions = self._box.space.size
        self.bin_values = np.linspace(self._box.low, self._box.high, spec.actions[0], axis=1)

    def of(self, obs: Any) -> tuple[np.ndarray, bool]:
        """The (B, bytes) frames of an observation or a batch, and whether there was only one."""
        with np.errstate(over="ignore", invalid="ignore"):
            flat = to_inputs(self._space, obs)
            if self._space.is_state:
                flat = flat[..., None] == np.arange(self._space.size)
            batch = flat.astype(np.float32).reshape(-1, self._space.size)
        if not np.isfinite(batch).all():
            raise InputError("an observation is not finite, or too large for float32")
        return self.layout.pack(**self._parts.fields(batch)), flat.ndim == 1

    def choose(self, frames: np.ndarray, bins: np.ndarray) -> None:
        """Writes the bin of its next dimension into each of the (B, bytes) frames."""
        records = self.layout.unpack(frames)
        records["action"][np.arange(len(frames)), records["chosen"]] = bins
        records["chosen"] += 1

    def to_bins(self, actions: np.ndarray) -> np.ndarray:
        """The (B, D) bins that are nearest to a batch of the env's actions."""
        borders = (self.bin_values[:, :-1] + self.bin_values[:, 1:]) / 2
        columns = actions.reshape(-1, self.dimensions).T
        return np.stack(list(map(np.searchsorted, borders, columns)), axis=1)

    def to_actions(self, bins: np.ndarray) -> np.ndarray:
        """The env's actions for (B, D) bins."""
        values, space = self.bin_values[np.arange(self.dimensions), bins], self._box.space
        if np.dtype(space.dtype).kind != "f":
            values = values.round()
        return values.astype(space.dtype).reshape(-1, *space.shape)

    def trajectory(
        self,
        frames: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        terminated: bool,
        return_range: np.ndarray,
    ) -> Trajectory:
        """An episode for learning from. Its actions and returns are written into its frames.

        If it was cut short, its rest counts as the lowest return, so that its returns are still
        lower bounds.
        """
        records, bins = self.layout.unpack(frames), self.to_bins(actions)
        records["action"][:-1], records["chosen"][:-1] = bins, self.dimensions
        records["returns"] = returns_to_go(rewards, 0 if terminated else return_range[0])
        records["return_range"] = return_range
        return Trajectory(frames, bins[:, 0], rewards, terminated)
