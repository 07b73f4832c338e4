"""Decides how the parts of a Gymnasium observation are stored: as images, vectors or choices."""

from typing import Any

import numpy as np
from gymnasium import spaces

from distrl.tasks.spaces import OBSERVATION, Space
from distrl.tasks.spec import ACTION_MASK, Field

MASK_PART = f"{OBSERVATION}.{ACTION_MASK}"  # where PettingZoo and RLlib keep the mask
_LEAST_SIDE = 3
# Two axes may as well be a table, such as a stack of vectors, so an image must be larger.
_LEAST_GREY_SIDE, _LEAST_UNBOUNDED_GREY_SIDE = 5, 32
_IMAGE_DTYPES: dict[str, Any] = {"bool": "bool", "uint8": "uint8", "int8": "int16"}


def fields_of(described: Space, space: spaces.Space) -> tuple[Field, ...]:
    """A field for each part of the env's observations."""
    parts = zip(described.leaves.items(), described.leaves_of(space), strict=True)
    return tuple(_field(name, leaf, part) for (name, leaf), part in parts)


def has_mask_part(described: Space, actions: int) -> bool:
    """Whether observations are dicts whose `action_mask` has a number for each action."""
    part = described.leaves.get(MASK_PART)
    return part is not None and part.kind == "box" and part.shape == (actions,)


def _field(name: str, leaf: Space, space: spaces.Space) -> Field:
    if leaf.kind == "discrete":
        return Field(name, (len(leaf.counts),), "int32", "choices", leaf.counts)
    if leaf.kind == "box" and 2 <= len(leaf.shape) <= 4:
        is_last = _has_channels_last(leaf.shape)
        if _is_image(space, min(leaf.shape[-3:-1] if is_last else leaf.shape[-2:])):
            dtype = _IMAGE_DTYPES.get(leaf.dtype, "float32")
            return Field(name, leaf.shape, dtype, "channels_last" if is_last else "channels_first")
    return Field(name, (leaf.size,), "float32", "vector")


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    """Of the last three axes, two equal neighbours are the sides. Else the shorter end is not."""
    if len(shape) < 3:
        return False
    first, middle, last = shape[-3:]
    if middle in (first, last):
        return middle == first
    return last <= first


def _is_image(space: Any, shorter_side: int) -> bool:
    if len(space.shape) > 2:
        return shorter_side >= _LEAST_SIDE
    bounds = (space.low, space.high) if isinstance(space, spaces.Box) else ()
    has_one_range = all(np.isfinite(each).all() and each.min() == each.max() for each in bounds)
    return shorter_side >= (_LEAST_GREY_SIDE if has_one_range else _LEAST_UNBOUNDED_GREY_SIDE)
