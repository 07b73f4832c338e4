"""Turns the env that a Minari dataset records into `env` settings, or refuses it.

A dataset may come from anyone, so what it names by import path is imported only with trust.
"""

import inspect
import re
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from pydantic import ValidationError

from distrl import plugins
from distrl.config.schema import Env
from distrl.errors import InputError
from distrl.tasks.atari import catalog
from distrl.tasks.atari.game import FRAME_SKIP, AtariGame, load
from distrl.tasks.gym import envs as gym
from distrl.tasks.lookup import describe
from distrl.tasks.wrappers import short_name

# Gymnasium's wrappers that change no observation, action, reward or end of an episode.
_PASSIVE = {"RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"}
# Those whose effect depends on running statistics, which a dataset does not keep.
_STATEFUL = {"NormalizeObservation", "NormalizeReward"}
_REWARDS_ONLY = {"ClipReward", "NormalizeReward", "TransformReward"}
_NO_LIMIT = -1  # for `gymnasium.make`
_MOST_FRAMES = 10**9
_NAME_YOUR_OWN = "pass --wrappers with wrappers that do the same, or --wrappers none"


def env_settings(
    spec: EnvSpec | None,
    game: str | None,
    wrappers: Sequence[str] | None,
    trust_code: bool,
    is_jpeg: bool,
) -> Env:
    """The settings that play `spec`. `game` and `wrappers` replace those that it names.

    `is_jpeg` says whether the dataset stores its pictures as JPEG.
    """
    if spec is None and game is None:
        raise InputError("the Minari dataset names no env; pass --game")
    try:
        if rom := _rom(spec, game):
            env, inner = _atari(rom, spec, is_jpeg), 0
        else:
            env, inner = _gymnasium(spec, game, trust_code)
        if wrappers is not None or spec is None:
            return Env.model_validate(dict(env) | {"wrappers": wrappers})
        recorded = [w for w in spec.additional_wrappers[inner:] if not _is_among(w, _PASSIVE)]
        return Env.model_validate(dict(env) | _wrappers(recorded, trust_code, bool(rom)))
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"env.{first['loc'][0]}={first['input']}: {first['msg']}"
        raise InputError(f"the Minari dataset's env cannot be played: {cause}") from None


def check_frame_skip(spec: EnvSpec | None, game: str | None) -> None:
    """Refuses an Atari env whose steps last another number of frames than ours."""
    if spec and _rom(spec, game) and spec.kwargs.get("frameskip", FRAME_SKIP) != FRAME_SKIP:
        raise InputError(
            f"the Minari dataset has frameskip={spec.kwargs['frameskip']}; "
            f"distrl imports only ALE's own screens at frameskip={FRAME_SKIP}"
        )


def check_same_view(
    collected: EnvSpec | None,
    scored: EnvSpec | None,
    game: str | None,
    wrappers: Sequence[str] | None,
) -> None:
    """Refuses to score an agent on other observations or actions than its data has."""
    if collected is None or scored is None:
        return
    played, to_score = _rom(collected, None), _rom(scored, game)
    if played and to_score and catalog.rom_of(played) != catalog.rom_of(to_score):
        raise InputError(f"the Minari dataset is of {played}, and would be scored on {to_score}")
    logged, evaluated = (
        [w for w in spec.additional_wrappers if not _is_among(w, _PASSIVE | _REWARDS_ONLY)]
        for spec in (collected, scored)
    )
    if wrappers is None and logged != evaluated:
        names = [", ".join(w.name for w in each) or "none" for each in (logged, evaluated)]
        raise InputError(
            f"the Minari dataset was collected with other wrappers ({names[0]}) than its "
            f"evaluation env has ({names[1]}), or other arguments for them; {_NAME_YOUR_OWN}"
        )


def _rom(spec: EnvSpec | None, game: str | None) -> str | None:
    """The name of the Atari game or variant, if it is one."""
    name = game or ""
    # The id says nothing: anyone may register an env of their own as Tetris-v0.
    if spec and not game and str(spec.entry_point).endswith(":AtariEnv"):
        name = str(spec.kwargs.get("game", spec.id))
    name = catalog.canonical(re.sub(r"(Deterministic)?-v[04]$", "", name))
    return name if catalog.ACTIONS.get(catalog.rom_of(name)) else None


def _atari(game: str, spec: EnvSpec | None, is_jpeg: bool) -> Env:
    """ALE's own env shows each step's last screen alone, and so must ours."""
    settings: dict[str, Any] = {"games": [game], "screens": "jpeg" if is_jpeg else "single"}
    if spec is None:
        return Env.model_validate(settings)
    kwargs = spec.kwargs
    mode, difficulty, max_frames = (
        _whole_number(name, kwargs.get(name))
        for name in ("mode", "difficulty", "max_num_frames_per_episode")
    )
    if (mode is not None or difficulty) and not catalog.variant(game):
        usual = load(game).getAvailableModes()[0]
        if mode not in (None, usual) or difficulty:  # else it keeps the game's reference scores
            settings["games"] = [f"{game}_m{usual if mode is None else mode}_d{difficulty or 0}"]
    max_frames = max_frames or _MOST_FRAMES
    if max_steps := _whole_number("max_episode_steps", spec.max_episode_steps):
        # ALE's count of frames includes those that a reset takes, as for choosing the mode.
        (name,) = describe(Env.model_validate(settings)).games
        start = AtariGame(name, Env(), 0).reset()[1]["episode_frame_number"]
        max_frames = min(max_frames, start + FRAME_SKIP * max_steps)
    settings |= {
        "sticky": kwargs.get("repeat_action_probability", 0.25),
        "full_actions": kwargs.get("full_action_space", False),
        "max_frames": max_frames,
    }
    return Env.model_validate(settings)


def _whole_number(name: str, value: object) -> int | None:
    if value is None or (type(value) is int and value >= 0):
        return value
    raise InputError(f"the Minari dataset's env has {name}={value!r}, which is not a whole number")


def _gymnasium(spec: EnvSpec | None, game: str | None, trust_code: bool) -> tuple[Env, int]:
    """The env without the dataset's wrappers, and how many of those it comes with itself."""
    if spec is None:
        return Env.model_validate({"games": [game]}), 0
    kwargs = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    bare = Env.model_validate({"games": [game or _name(spec, trust_code)], "kwargs": kwargs})
    games = describe(bare).games if game else bare.games
    try:
        with closing(gym.make(games[0], bare)) as made:
            own = made.spec or EnvSpec("Unknown")
    except Exception as error:  # an env's constructor may raise anything
        raise InputError(f"cannot make {games[0]}: {type(error).__name__}: {error}") from None
    if spec.max_episode_steps != own.max_episode_steps:
        kwargs["max_episode_steps"] = spec.max_episode_steps or _NO_LIMIT
    return Env.model_validate({"games": games, "kwargs": kwargs}), len(own.additional_wrappers)


def _name(spec: EnvSpec, trust_code: bool) -> str:
    """The env's id, if that means the same env here, and else the import path of its class."""
    known = gymnasium.registry.get(spec.id)
    if known and known.entry_point == spec.entry_point and not plugins.is_path(spec.id):
        return spec.id
    if not (trust_code and plugins.is_path(str(spec.entry_point))):
        raise InputError(
            f"the Minari dataset's env, {spec.id}, needs the code of {spec.entry_point}; "
            "pass --trust-code if you trust it, or name the env with --game"
        )
    return str(spec.entry_point)


def _wrappers(recorded: list[WrapperSpec], trust_code: bool, is_atari: bool) -> dict[str, Any]:
    names = [wrapper.entry_point for wrapper in recorded]
    if names and not trust_code:
        raise InputError(
            f"the Minari dataset's env has the wrappers {', '.join(names)}, which would be "
            "imported; pass --trust-code if you trust them"
        )
    arguments: dict[str, dict[str, Any]] = {}
    for wrapper in recorded:
        name, kwargs = wrapper.entry_point, wrapper.kwargs or {}
        fault = _fault(wrapper, is_atari)
        if arguments.setdefault(short_name(name), kwargs) != kwargs:
            fault = "it comes twice, with different arguments"
        if fault:
            raise InputError(f"cannot rebuild the wrapper {name}, as {fault}; {_NAME_YOUR_OWN}")
    flat = {f"{name}.{key}": v for name, kwargs in arguments.items() for key, v in kwargs.items()}
    return {"wrappers": names, "wrapper_kwargs": flat}


def _fault(wrapper: WrapperSpec, is_atari: bool) -> str | None:
    """Why a trusted wrapper would not do here what it did for the dataset, if it would not."""
    if _is_among(wrapper, _STATEFUL):
        return "its running statistics were not recorded"
    if not isinstance(kind := plugins.load(wrapper.entry_point), type):
        return "it is not a class"
    if wrapper.kwargs is None and len(inspect.signature(kind).parameters) > 1:
        return "its arguments were not recorded"
    if is_atari and not issubclass(kind, gymnasium.RewardWrapper | gymnasium.ActionWrapper):
        return "it saw ALE's whole screens, and wrappers in distrl see grey 84x84 frames"
    return None


def _is_among(wrapper: WrapperSpec, gymnasiums: set[str]) -> bool:
    path = wrapper.entry_point
    return path.startswith("gymnasium.wrappers") and short_name(path) in gymnasiums
