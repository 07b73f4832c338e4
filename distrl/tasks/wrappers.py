"""Applies the user's Gymnasium wrappers, which `env.wrappers` names."""

from contextlib import ExitStack

import gymnasium

from distrl import plugins
from distrl.config.schema import Env
from distrl.errors import InputError


def wrapped(env: gymnasium.Env, config: Env) -> gymnasium.Env:
    """The env inside each of `config.wrappers`, innermost first. If one fails, it is closed.

    A wrapper is any class or function that takes an env and returns one.
    """
    with ExitStack() as on_failure:
        on_failure.callback(env.close)
        for name in config.wrappers:
            env = _apply(name, env)
        on_failure.pop_all()
    return env


def _apply(name: str, env: gymnasium.Env) -> gymnasium.Env:
    if not plugins.is_path(name):
        raise InputError(
            f"env.wrappers takes import paths such as my_module:MyWrapper, and {name!r} is not one"
        )
    wrapper = plugins.load(name)
    try:
        result = wrapper(env)
    except Exception as error:  # the user's code may raise anything
        raise InputError(
            f"the wrapper {name} failed, given only the env: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(result, gymnasium.Env):
        raise InputError(f"the wrapper {name} returned {type(result).__name__}, and not an env")
    return result
