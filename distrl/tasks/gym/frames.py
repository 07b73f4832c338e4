"""Makes the frames that the replay stores from what a Gymnasium env gives, and checks them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from distrl.errors import RunError
from distrl.tasks.gym.parts import has_mask_part
from distrl.tasks.spaces import describe_space
from distrl.tasks.spec import ACTION_MASK, Field, ObservationSpec

# From an observation, its info, and whether it ends the episode, to a frame.
FrameMaker = Callable[[Any, Mapping[str, Any], bool], Any]


def frame_maker(
    game: str, space: spaces.Space, actions: int, layout: ObservationSpec
) -> FrameMaker:
    """The function that makes this game's frames. It raises `RunError` for a bad observation.

    It does not check that numbers are finite, which is cheaper for many frames at once.
    """
    if layout.fields:
        return _Packer(game, space, actions, layout)
    if isinstance(space, spaces.Discrete):
        states = range(int(space.start), int(space.start) + int(space.n))
        return partial(_state, game, space, states)
    return lambda obs, *_: spaces.flatten(space, obs)  # a copy, as an env may reuse its array


def _state(game: str, space: spaces.Space, states: range, obs: Any, *_: Any) -> int:
    if not states.start <= obs < states.stop:
        raise RunError(f"{game} gave an observation, {obs}, that is not in {space}")
    return int(obs) - states.start


class _Packer:
    """Copies an observation's parts, and its mask of legal actions, into a frame of fields."""

    def __init__(
        self, game: str, space: spaces.Space, actions: int, layout: ObservationSpec
    ) -> None:
        self._game, self._described = game, describe_space(space, game)
        self._frame = layout.frames(1)
        record, own = layout.unpack(self._frame), self._described.leaves_of(space)
        self._parts = [(part, own.pop(0), record[part.name][0]) for part in layout.parts]
        self._mask = record[ACTION_MASK][0, :actions] if layout.has_mask else None
        self._has_mask_part = has_mask_part(self._described, actions)

    def __call__(self, obs: Any, info: Mapping[str, Any], is_last: bool) -> np.ndarray:
        try:
            values = self._described.leaves_of(obs)
            for (part, space, place), value in zip(self._parts, values, strict=True):
                place[...] = _stored(part, space, value)
        except (TypeError, ValueError) as error:
            raise RunError(f"{self._game} gave an observation outside its space: {error}") from None
        if self._mask is not None:
            self._mask[...] = True
            self._restrict(self._mask, info.get(ACTION_MASK))
            if self._has_mask_part:
                self._restrict(self._mask, obs[ACTION_MASK])
            if not (is_last or self._mask.any()):
                raise RunError(f"{self._game} gave an action_mask that leaves no legal action")
        return self._frame[0].copy()

    def _restrict(self, legal: np.ndarray, mask: Any) -> None:
        if mask is None:
            return
        if np.shape(mask) != legal.shape:
            raise RunError(
                f"{self._game} gave an action_mask of shape {np.shape(mask)}, "
                f"and has {len(legal)} actions"
            )
        np.logical_and(legal, mask, out=legal)


def _stored(part: Field, space: Any, value: Any) -> Any:
    """One part of an observation, as its field holds it."""
    if part.kind == "vector":
        return np.asarray(spaces.flatten(space, value)).reshape(part.shape)
    if part.is_image:
        if np.shape(value) != part.shape:
            raise ValueError(f"{part.name} has the shape {np.shape(value)}, not {part.shape}")
        return value
    if isinstance(space, spaces.Discrete):  # without NumPy, whose calls cost more than the step
        choices = [int(value) - int(space.start)]
    else:
        choices = np.ravel(np.subtract(value, space.start)).tolist()
    if not all(0 <= choice < count for choice, count in zip(choices, part.counts, strict=True)):
        raise ValueError(f"{value} is not in {space}")
    return choices
