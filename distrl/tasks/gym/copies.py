"""Refuses an env whose copies would pose different problems in training and in evaluation."""

from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.utils.env_checker import data_equivalence

from distrl.errors import InputError
from distrl.tasks.generators import GlobalGenerators
from distrl.tasks.gym.construction import contents, reseed
from distrl.tasks.gym.masks import random_action

_STEPS = 12
_STATELESS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)


class _Trace(NamedTuple):
    outer: list[Any]  # what the agent gets
    inner: list[Any]  # what the env gives its wrappers


def check_copies(game: str, env: gymnasium.Env, make: Callable[[], gymnasium.Env]) -> None:
    """Compares the new `env` with another copy, and with itself after some play."""
    layers = _wrappers(env)
    for layer in layers:
        if getattr(layer, "update_running_mean", False):
            raise _learns(game, type(layer).__name__)
    with closing(make()) as other:
        try:
            # Play may be slow, or hang, so only an env that gives cause is played.
            if not layers and _data_after_resets(env, 1) == _data_after_resets(other, 2):
                return
            first, copy = _trace(env, 0), _trace(other, 0)
            _trace(env, 1)
            again = _trace(env, 0)
        except Exception:  # the role that plays it reports that, with its context
            return
    if _same(first.outer, again.outer):
        if not _same(first.outer, copy.outer):
            raise InputError(
                f"two copies of {game} play differently under one seed, so training and "
                "evaluation would get different problems; draw its layout in its constructor, "
                "from a fixed seed or from the generators of `random` or NumPy"
            )
    elif _same(first.outer, copy.outer) and _same(first.inner, again.inner):
        raise _learns(game, " or ".join(type(layer).__name__ for layer in layers))


def _learns(game: str, wrapper: str) -> InputError:
    return InputError(
        f"{game}'s wrapper {wrapper} carries state from one episode to the next, which is not kept "
        "with the weights, so evaluation would differ from training; remove it, or give it fixed "
        "statistics"
    )


def _wrappers(env: gymnasium.Env) -> list[gymnasium.Wrapper]:
    found = []
    while isinstance(env, gymnasium.Wrapper):
        if type(env) not in _STATELESS:
            found.append(env)
        env = env.env
    return found


def _data_after_resets(env: gymnasium.Env, first_seed: int) -> list[Any]:
    """The numbers and words that the env holds, which may keep a draw of its first reset."""
    for seed in (first_seed, 0):
        reseed(env, seed)
        with GlobalGenerators(seed).in_use():
            env.reset(seed=seed)
    return [
        hash(held.tobytes()) if isinstance(held, np.ndarray | np.generic) else held
        for held in contents(env)
        if isinstance(held, np.ndarray | np.generic | int | float | str | bytes)
    ]


def _trace(env: gymnasium.Env, seed: int) -> _Trace:
    """The observations and rewards of a few seeded steps."""
    trace, inner = _Trace([], []), env.unwrapped

    def noting(method: Callable[..., Any], log: list[Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            log.append(deepcopy(result[:-1]))  # an info may hold times
            return result

        return call

    reseed(env, seed)
    env.action_space.seed(seed)
    vars(inner).update({n: noting(getattr(inner, n), trace.inner) for n in ("reset", "step")})
    reset, step = noting(env.reset, trace.outer), noting(env.step, trace.outer)
    try:
        with GlobalGenerators(seed).in_use():
            obs, info = reset(seed=seed)
            for _ in range(_STEPS):
                obs, _, terminated, truncated, info = step(random_action(env, obs, info))
                if terminated or truncated:
                    obs, info = reset()
    finally:
        del vars(inner)["reset"], vars(inner)["step"]
    return trace


def _same(first: list[Any], second: list[Any]) -> bool:
    return data_equivalence(first, second, exact=True)
