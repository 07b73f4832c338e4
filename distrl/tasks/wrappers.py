"""Applies the user's Gymnasium wrappers, which `env.wrappers` names."""

from contextlib import ExitStack
from typing import Any

import gymnasium

from distrl import plugins
from distrl.config.schema import Env
from distrl.errors import InputError


def wrapped(env: gymnasium.Env, config: Env) -> gymnasium.Env:
    """The env inside each of `config.wrappers`, innermost first. If one fails, it is closed.

    A wrapper is any class or function that takes an env and returns one. It also gets its
    arguments from `config.wrapper_kwargs`.
    """
    with ExitStack() as on_failure:
        on_failure.callback(env.close)
        arguments = _arguments(config)
        for name in config.wrappers:
            env = _apply(name, env, arguments[short_name(name)])
        on_failure.pop_all()
    return env


def short_name(wrapper: str) -> str:
    """The `Class` in `module:Class`, under which `env.wrapper_kwargs` has its arguments."""
    return wrapper.rpartition(":")[2].rpartition(".")[2]


def _arguments(config: Env) -> dict[str, dict[str, Any]]:
    """Each wrapper's arguments by its short name, from `Class.name: value` or `Class: {...}`."""
    found: dict[str, dict[str, Any]] = {short_name(name): {} for name in config.wrappers}
    for key, value in config.wrapper_kwargs.items():
        owner, _, argument = key.partition(".")
        given = {argument: value} if argument else value
        if owner not in found or not isinstance(given, dict):
            raise InputError(
                f"env.wrapper_kwargs.{key} is not an argument of one of env.wrappers; "
                "for the wrapper module:Class, write env.wrapper_kwargs.Class.NAME=VALUE"
            )
        # Settings hold no tuples, and Gymnasium's wrappers take no lists for shapes.
        found[owner] |= {k: tuple(v) if isinstance(v, list) else v for k, v in given.items()}
    return found


def _apply(name: str, env: gymnasium.Env, arguments: dict[str, Any]) -> gymnasium.Env:
    if not plugins.is_path(name):
        raise InputError(
            f"env.wrappers takes import paths such as my_module:MyWrapper, and {name!r} is not one"
        )
    wrapper = plugins.load(name)
    try:
        result = wrapper(env, **arguments)
    except Exception as error:  # the user's code may raise anything
        hint = "; env.wrapper_kwargs gives it arguments" if isinstance(error, TypeError) else ""
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"the wrapper {name} failed: {cause}{hint}") from error
    if not isinstance(result, gymnasium.Env):
        raise InputError(f"the wrapper {name} returned {type(result).__name__}, and not an env")
    if getattr(result, "update_running_mean", False):
        raise InputError(
            f"the wrapper {name} carries state from one episode to the next, which is not kept "
            "with the weights; remove it, or give it fixed statistics"
        )
    return result
