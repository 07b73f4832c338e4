"""From the observations that a user passes, one or a batch, to the network's inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distrl.errors import InputError
from distrl.tasks.gym.parts import MASK_PART, has_mask_part
from distrl.tasks.spaces import Space
from distrl.tasks.spec import ACTION_MASK, Field, ObservationSpec


def to_inputs(space: Space, obs: Any) -> np.ndarray:
    """States counted from 0, as () or (B,), or else flat vectors, as (size,) or (B, size).

    A batch of tuples or dicts is a list of them, or one of arrays, as a vector env gives.
    """
    readers = [_own, _flat, _listed]
    if space.is_state:
        readers = [_choices]
    elif space.parts and not isinstance(obs, tuple | Mapping):
        readers = [_flat, _listed, _own]  # the rows of an array are not a tuple's members
    causes = {}
    for reader in readers:
        try:
            return reader(space, obs)
        except (TypeError, ValueError) as error:
            causes[reader] = error
    if space.is_state:
        raise InputError(str(causes[_choices]))
    raise InputError(
        f"observations are the env's own or have shape ({space.size},), or are a batch; "
        f"{causes[_own]}"
    )


def to_fields(space: Space, actions: int, layout: ObservationSpec, rows: np.ndarray) -> np.ndarray:
    """Frames of fields from a batch of `to_inputs`. All actions are legal, unless a part says."""
    if space.is_state:
        arrays = {layout.parts[0].name: rows[:, None]}
    else:
        ends = np.cumsum([leaf.size for leaf in space.leaves.values()])
        pieces = zip(layout.parts, np.split(rows, ends[:-1], axis=1), strict=True)
        arrays = {part.name: _unflattened(part, piece) for part, piece in pieces}
    if layout.has_mask:
        arrays[ACTION_MASK] = legal = np.ones((len(rows), *layout.record[ACTION_MASK].shape), bool)
        if has_mask_part(space, actions):
            legal[:, :actions] = arrays[MASK_PART]
    return layout.pack(**arrays)


def _unflattened(part: Field, rows: np.ndarray) -> np.ndarray:
    if part.kind == "choices":
        each = np.split(rows, np.cumsum(part.counts)[:-1], axis=1)
        if not (np.isin(rows, (0, 1)).all() and all((hot.sum(1) == 1).all() for hot in each)):
            raise InputError(f"in a flattened observation, {part.name} must be one-hot")
        return np.stack([hot.argmax(1) for hot in each], axis=1)
    stored = rows.astype(part.dtype, copy=False)
    if stored.dtype.kind != "f" and (stored != rows).any():
        raise InputError(f"{part.name} holds {part.dtype} values, as the env gives them, unscaled")
    return stored.reshape(len(rows), *part.shape)


def _own(space: Space, obs: Any) -> np.ndarray:
    if space.parts:
        members = zip(space.parts, space.split(obs), strict=True)
        return np.concatenate([_own(part, member) for part, member in members], axis=-1)
    if space.kind != "discrete":
        array = _numbers(obs, space.shape)
        return array.reshape(*array.shape[: array.ndim - len(space.shape)], space.size)
    choices = _choices(space, obs)
    batch = choices.shape[: choices.ndim - len(space.shape)]
    places = choices.reshape(*batch, len(space.counts)) + np.cumsum((0, *space.counts[:-1]))
    one_hot = np.zeros((*batch, space.size), np.float32)
    np.put_along_axis(one_hot, places, 1, axis=-1)
    return one_hot


def _flat(space: Space, obs: Any) -> np.ndarray:
    return _numbers(obs, (space.size,))


def _listed(space: Space, obs: Any) -> np.ndarray:
    rows = [_own(space, each) for each in obs]
    if any(row.ndim != 1 for row in rows):
        raise ValueError("a batch holds single observations")
    return np.reshape(rows, (len(rows), space.size))


def _choices(space: Space, obs: Any) -> np.ndarray:
    array = _numbers(obs, space.shape)
    starts, counts = np.reshape([space.starts, space.counts], (2, *space.shape))
    if not ((array >= starts) & (array < starts + counts) & (array == array // 1)).all():
        raise ValueError(f"states are whole numbers from {starts} to {starts + counts - 1}")
    return np.asarray(array.astype(np.int64) - starts)


def _numbers(obs: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(obs)
    if array.dtype.kind not in "buif":
        raise ValueError(f"expected numbers of shape {shape}, and got {type(obs).__name__}")
    if shape not in (array.shape, array.shape[1:]):
        raise ValueError(f"observations have shape {shape}, or are a batch; got {array.shape}")
    return array
