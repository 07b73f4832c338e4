"""From the names in `env.games` to the run's task, refusing what cannot be played."""

import pkgutil
import re
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any

import gymnasium

from distrl import plugins
from distrl.config.schema import Env
from distrl.errors import InputError, nearest
from distrl.tasks.atari import catalog, emulator
from distrl.tasks.atari.game import load
from distrl.tasks.atari.task import AtariTask
from distrl.tasks.generators import GlobalGenerators
from distrl.tasks.gym import envs as gym
from distrl.tasks.gym.copies import check_copies
from distrl.tasks.gym.description import check_spaces, describe_env, in_words, with_mask
from distrl.tasks.gym.task import GymTask
from distrl.tasks.spec import MAX_GAMES, SCREEN_SIDE, TaskSpec
from distrl.tasks.task import Task

_PLAYABLE = [game for game, actions in catalog.ACTIONS.items() if actions]
# Tasks of one game each, whose classes have a static `describe(config)`. They are imported when
# needed, since each may need an extra.
OWN_TASKS = {
    "wordle": "distrl.tasks.wordle.task:WordleTask",
    "chess": "distrl.tasks.chess.task:ChessTask",
    "robot": "distrl.tasks.robot.task:RobotTask",
}


def make_task(config: Env, spec: TaskSpec | None = None) -> Task:
    """The task that the `env` settings name. Given its stored `spec`, no env is made."""
    spec = spec or describe(config)
    if spec.kind in OWN_TASKS:
        return _own_task(spec.kind)(spec, config)
    return AtariTask(spec, config) if spec.kind == "atari" else GymTask(spec, config)


def describe(config: Env, like: TaskSpec | None = None) -> TaskSpec:
    """Finds out the games' actions and observations. A Gymnasium env is made for that.

    `like` is the stored spec of weights or data that must fit. Where it has these games'
    observations flattened and no masks, as releases up to 0.4 made them, so has the result.
    """
    games = dict.fromkeys(game for name in config.games for game in expanded(name))
    if ours := [game.lower() for game in games if game.lower() in OWN_TASKS]:
        if len(games) > 1 or (config.wrappers and ours[0] != "robot"):  # it plays a Gymnasium env
            raise InputError(f"{ours[0]} is played alone, with no other env.games or env.wrappers")
        return _own_task(ours[0]).describe(config)
    if len(games) > MAX_GAMES:
        raise InputError(f"env.games comes to {len(games):,} games; the limit is {MAX_GAMES:,}")
    if like and {g.lower() for g in games}.isdisjoint(g.lower() for g in like.games):
        like = None
    each = [
        _atari(g, config) if catalog.rom_of(g) in catalog.ACTIONS else _gymnasium(g, config, like)
        for g in games
    ]
    return _together(each)


def _together(each: list[TaskSpec]) -> TaskSpec:
    """The spec of all of these games, which must have the same observations."""
    if any(spec.observation.has_mask for spec in each):
        widest = max(spec.actions[0] for spec in each)
        each = [with_mask(spec, widest) if spec.spaces else spec for spec in each]
    first = each[0]
    for other in each:
        if other.observation != first.observation:
            raise InputError(
                f"{first.games[0]} and {other.games[0]} have different observations, so one "
                f"network cannot play both: {in_words(first)}, against {in_words(other)}"
            )
    by_game = {spec.games[0]: spec for spec in each}
    actions = tuple(spec.actions[0] for spec in by_game.values())
    own = tuple(own for spec in by_game.values() for own in spec.spaces)
    return replace(first, games=tuple(by_game), actions=actions, spaces=own)


def expanded(name: str) -> list[str]:
    """The canonical names of a suite's games, or of the one game."""
    name = catalog.canonical(name)
    if (rom := name.removesuffix("_variants")) != name and rom in _PLAYABLE:
        return [f"{rom}_m{mode}_d{difficulty}" for mode, difficulty in product(*_switches(rom))]
    return catalog.SUITES.get(name, [name])


def _own_task(name: str) -> Any:
    return pkgutil.resolve_name(OWN_TASKS[name])


@cache
def _switches(rom: str) -> tuple[list[int], list[int]]:
    """The ROM's modes and difficulties."""
    ale = load(rom)
    return sorted(ale.getAvailableModes()), sorted(ale.getAvailableDifficulties())


def _atari(game: str, config: Env) -> TaskSpec:
    if (rom := catalog.rom_of(game)) not in _PLAYABLE:
        raise InputError(
            f"ALE has the ROM {rom!r} but cannot play it with one player; "
            f"the nearest playable game is {nearest(rom, _PLAYABLE)!r}"
        )
    if config.kwargs:
        raise InputError(f"env.kwargs is for Gymnasium envs, and {game} is an Atari game")
    if game != rom and game not in expanded(f"{rom}_variants"):
        modes, difficulties = _switches(rom)
        raise InputError(f"no {game}: {rom} has modes {modes} and difficulties {difficulties}")
    return TaskSpec((game,), (emulator.count_actions(game, config),), "atari", SCREEN_SIDE)


def _gymnasium(name: str, config: Env, like: TaskSpec | None) -> TaskSpec:
    game = _registered(name)
    make = partial(_made, game, config)
    with GlobalGenerators(0).in_use(), closing(make()) as env:
        check_spaces(game, env)
        check_copies(game, env, make)
        return describe_env(game, env, like)


def _made(game: str, config: Env) -> gymnasium.Env:
    try:
        return gym.make(game, config)
    except InputError:
        raise
    except Exception as error:  # an env's constructor may raise anything
        cause = f"{type(error).__name__}: {error}"
        hint = "; env.kwargs=null drops a preset's arguments" if config.kwargs else ""
        raise InputError(f"Gymnasium cannot make {game}: {cause}{hint}") from None


def _registered(name: str) -> str:
    old_id = re.fullmatch(r"(?i)(.+?)(NoFrameskip|Deterministic|-ram)*-v[045]", name)
    if old_id and (game := catalog.canonical(old_id[1])) in catalog.ACTIONS:
        raise InputError(
            f"{name} implies another Atari protocol; set env.games={game}, "
            "and env.sticky=0 if you want no sticky actions"
        )
    ids = {
        key.lower(): key for key, spec in gymnasium.registry.items() if "ale_py" not in str(spec)
    }
    if name.lower() in ids:
        return ids[name.lower()]
    if plugins.is_path(name):
        return name
    guess = nearest(name, [*_PLAYABLE, *catalog.SUITES, *OWN_TASKS, *ids.values()])
    raise InputError(f"unknown game {name!r}; did you mean {guess!r}?")
