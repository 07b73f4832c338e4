"""From the observations that a user passes, one or a batch, to the network's inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distrl.errors import InputError
from distrl.tasks.spaces import Space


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
