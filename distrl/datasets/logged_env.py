"""Makes an offline run score its agent in the env in which its data was played."""

from collections.abc import Sequence
from typing import Any

from distrl.config.schema import Config, Env, as_text
from distrl.datasets.dataset import Dataset
from distrl.errors import InputError
from distrl.plugins import is_path
from distrl.tasks.atari.catalog import rom_of
from distrl.tasks.atari.roms import required_legacy_roms
from distrl.tasks.lookup import OWN_TASKS
from distrl.tasks.wrappers import short_name

# An agent may well be scored with other values of these than its data was played with.
_PROTOCOL = ("sticky", "noops", "max_frames", "kwargs", "wrappers")


def with_logged_env(
    config: Config, datasets: Sequence[Dataset], trust_code: bool = False
) -> Config:
    """Fills the env settings that the user left unset with those of the first dataset.

    The games, ROMs and wrappers' arguments are those of all datasets together. An env or a
    wrapper that only a dataset names by import path is refused without `trust_code`.
    """
    if not datasets:
        return config
    envs, given = [dataset.manifest.env for dataset in datasets], config.env.model_fields_set
    for key in "screens", "wrappers":
        if key not in given and len({getattr(env, key) for env in envs}) > 1:
            raise InputError(f"the datasets were made with different env.{key}; set it yourself")
    folders = {env.roms for env in envs if env.roms}
    if "roms" not in given and len(folders) > 1:
        raise InputError("the datasets were made with different env.roms; set it yourself")
    wrappers = config.env.wrappers if "wrappers" in given else envs[0].wrappers
    games = dict.fromkeys(game for dataset in datasets for game in dataset.manifest.tasks.games)
    logged = dict(envs[0]) | {
        "games": tuple(games),
        "roms": min(folders, default=None),
        "legacy_roms": tuple(sorted({game for env in envs for game in env.legacy_roms})),
        "wrapper_kwargs": _logged_arguments(wrappers, envs),
    }
    filled = config.with_values(env={key: v for key, v in logged.items() if key not in given})
    if datasets[0].manifest.tasks.kind in OWN_TASKS:  # whose presets set only some of the kwargs
        filled = filled.with_values(env={"kwargs": envs[0].kwargs | config.env.kwargs})
    if not trust_code:
        _check_no_new_code(config.env, filled.env)
    return filled


def _logged_arguments(wrappers: Sequence[str], envs: Sequence[Env]) -> dict[str, Any]:
    """The `wrapper_kwargs` that the envs have for these wrappers. The first env's prevail."""
    owners = set(map(short_name, wrappers))
    return {
        key: value
        for env in reversed(envs)
        for key, value in env.wrapper_kwargs.items()
        if key.partition(".")[0] in owners
    }


def _check_no_new_code(given: Env, filled: Env) -> None:
    """Refuses import paths that came from a dataset, and not from the user."""
    if filled.wrappers != given.wrappers:
        raise InputError(
            "the data was made with wrappers, which would be imported; if you trust them, pass "
            f"--trust-code to `distrl train`, or set env.wrappers={','.join(filled.wrappers)}"
        )
    if foreign := set(filter(is_path, filled.games)) - set(given.games):
        raise InputError(
            f"the data was made with the env {min(foreign)}, which would be imported; "
            "if you trust it, pass --trust-code to `distrl train`, or name it in env.games"
        )


def check_frames_match(env: Env, datasets: Sequence[Dataset]) -> None:
    """Raises `InputError` if `env` would show the agent other Atari frames than its data has."""
    screens = {dataset.manifest.env.screens for dataset in datasets}
    if screens and env.screens not in screens:
        raise InputError(
            f"the data was made with env.screens={min(screens)}, and would be scored with "
            f"{env.screens}; remove env.screens from your settings"
        )
    played = set(map(rom_of, env.games))
    required = required_legacy_roms(env)
    in_any = set().union(*(required_legacy_roms(dataset.manifest.env) for dataset in datasets))
    for dataset in datasets:
        logged, where = dataset.manifest.env, dataset.location
        own = played.intersection(map(rom_of, dataset.manifest.tasks.games))
        legacy = own & required_legacy_roms(logged)
        if lacking := legacy - required:
            raise InputError(
                f"{where} has {min(lacking)} on the ROM of atari-py 0.2.5, and env.legacy_roms "
                "lacks that game; remove env.legacy_roms from your settings"
            )
        if logged.roms and not env.roms and own - legacy:
            raise InputError(
                f"{where} was played on the ROMs in {logged.roms}, and would be scored on ALE's; "
                "set env.roms to that folder"
            )
        if not logged.roms and (both := (own - legacy) & in_any):
            raise InputError(
                f"{where} has {min(both)} on ALE's ROM, and another dataset has it on that of "
                "atari-py 0.2.5, which looks different; leave one of them out"
            )


def protocol_notes(env: Env, datasets: Sequence[Dataset]) -> list[str]:
    """A sentence for each setting in which `env` differs from the env of a dataset."""
    notes = {}
    for dataset in datasets:
        logged, scored = dataset.manifest.env.model_dump(mode="json"), env.model_dump(mode="json")
        for key in _PROTOCOL:
            if logged[key] != scored[key] and key not in notes:
                notes[key] = (
                    f"{dataset.location} was made with env.{key}={as_text(logged[key]) or 'none'}, "
                    f"and the agent is scored with {as_text(scored[key]) or 'none'}."
                )
    return list(notes.values())
