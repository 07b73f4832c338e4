"""Describes one Gymnasium env as a `TaskSpec`, or refuses it."""

import math
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium import spaces

from distrl.errors import InputError
from distrl.tasks.gym.masks import gives_masks
from distrl.tasks.gym.parts import fields_of, has_mask_part
from distrl.tasks.spaces import MAX_INPUTS, OBSERVATION, GameSpaces, Space, describe_space
from distrl.tasks.spec import (
    ACTION_MASK,
    MAX_ACTIONS,
    MAX_FIELD_NUMBERS,
    MAX_FIELDS,
    Field,
    TaskSpec,
)


def check_spaces(game: str, env: gymnasium.Env) -> None:
    """Raises `InputError` unless the env's actions and observations are of kinds that we play."""
    actions = env.action_space
    if not isinstance(actions, spaces.Discrete) or int(actions.n) > MAX_ACTIONS:
        raise InputError(f"{game} needs at most {MAX_ACTIONS} discrete actions, but has {actions}")
    if int(actions.n) < 2:
        raise InputError(f"{game} has only one action, so there is nothing to learn; it needs two")
    _observation(game, env)


def describe_env(game: str, env: gymnasium.Env, like: TaskSpec | None) -> TaskSpec:
    """The spec of an env that has passed `check_spaces`. For `like`, see `lookup.describe`."""
    own_actions: Any = env.action_space
    observation, actions = _observation(game, env), int(own_actions.n)
    own = (GameSpaces(observation, int(own_actions.start)),)
    was_flat = like and not like.fields and like.size == observation.size
    try:
        if was_flat:
            return _flat(game, actions, own)
        fields = fields_of(observation, env.observation_space)
        is_vector = not observation.parts and fields[0].kind == "vector"
        if is_vector or observation.is_state:
            spec = _flat(game, actions, own)
        elif len(fields) < MAX_FIELDS:
            spec = TaskSpec((game,), (actions,), "fields", spaces=own, fields=fields)
        else:
            raise ValueError(f"they have {len(fields):,} parts")
    except ValueError as error:
        raise _past_limits(game, error) from None
    is_masked = has_mask_part(observation, actions) or gives_masks(game, env, actions)
    return with_mask(spec, actions) if is_masked else spec


def with_mask(spec: TaskSpec, actions: int) -> TaskSpec:
    """The same game, with frames that also hold a mask of this many actions."""
    if spec.kind == "discrete":
        parts: tuple[Field, ...] = (Field(OBSERVATION, (1,), "int32", "choices", (spec.size,)),)
    else:
        parts = spec.observation.parts or (Field(OBSERVATION, (spec.size,), "float32", "vector"),)
    mask = Field(ACTION_MASK, (actions,), "bool")
    return replace(spec, kind="fields", size=1, fields=(*parts, mask))


def in_words(spec: TaskSpec) -> str:
    """What a game's observations are, for a message."""
    if not spec.spaces:
        return "Atari screens"
    words = [
        f"{name} is one of {math.prod(leaf.counts):,} values"
        if leaf.counts
        else f"{name} is {leaf.dtype} of shape {leaf.shape}"
        for name, leaf in spec.spaces[0].observation.leaves.items()
    ]
    return " and ".join(words[:8])


def _flat(game: str, actions: int, own: tuple[GameSpaces]) -> TaskSpec:
    space = own[0].observation
    return TaskSpec(
        (game,), (actions,), "discrete" if space.is_state else "vector", space.size, own
    )


def _observation(game: str, env: gymnasium.Env) -> Space:
    try:
        return describe_space(env.observation_space, f"{game}'s observation")
    except InputError:
        raise
    except ValueError as error:
        raise _past_limits(game, error) from None


def _past_limits(game: str, error: ValueError) -> InputError:
    return InputError(
        f"{game}'s observations must have under {MAX_FIELDS} parts, and 1 to "
        f"{MAX_FIELD_NUMBERS:,} numbers, of which at most {MAX_INPUTS:,} lie outside images; "
        f"a wrapper can flatten or shrink them ({error})"
    )
