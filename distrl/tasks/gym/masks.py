"""Finds out whether a Gymnasium env says which of its actions are legal."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from distrl.errors import InputError
from distrl.tasks.spec import ACTION_MASK


def gives_masks(game: str, env: gymnasium.Env, actions: int) -> bool:
    """Whether the `info` of a reset, or else of the first step, has an `action_mask`."""
    try:
        obs, info = env.reset(seed=0)
        if ACTION_MASK not in info:
            env.action_space.seed(0)
            info = env.step(random_action(env, obs, info))[-1]
        mask = info.get(ACTION_MASK)
    except Exception:  # the role that plays it reports that, with its context
        return False
    if mask is not None and np.shape(mask) != (actions,):
        raise InputError(
            f'{game} has {actions} actions, so info["action_mask"] needs a 0 or a 1 for each; '
            f"it has the shape {np.shape(mask)}"
        )
    return mask is not None


def random_action(env: gymnasium.Env, obs: Any, info: Any) -> int:
    """One of the env's own actions that its latest observation and `info` allow."""
    space: Any = env.action_space
    legal = np.ones(space.n, np.int8)
    for holder in (obs, info):
        if isinstance(holder, Mapping) and np.shape(holder.get(ACTION_MASK, 0)) == legal.shape:
            legal &= np.asarray(holder[ACTION_MASK], bool)
    return int(space.sample(legal))
