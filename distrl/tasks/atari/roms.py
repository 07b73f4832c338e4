"""The user's own ROMs, and the legacy ROMs on which the published offline data was played.

legacy_roms.csv has the MD5 of each ROM in the wheel of atari-py 0.2.5 that differs from ale-py
0.12's, except defender.bin, which ALE cannot start. `looks_different` marks those on which 4% or
more of a frame's pixels differ. On the others, under 1% do. Both are means over 150 random steps.
"""

import csv
import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import ale_py

from distrl.config.schema import Env
from distrl.errors import InputError, nearest
from distrl.tasks.atari import catalog

_ROWS = list(csv.DictReader(Path(__file__).with_name("legacy_roms.csv").read_text().splitlines()))
_LEGACY_MD5 = {row["game"]: row["md5"] for row in _ROWS}
_LOOK_DIFFERENT = {row["game"] for row in _ROWS if row["looks_different"]}
_VARIABLE = "DISTRL_ROMS"
_MOST_BYTES, _TRIAL_SECONDS = 1 << 20, 20
# Fails if the ROM does not start, or if ALE knows it as another game.
_TRIAL = """
import pathlib, sys, ale_py
path = pathlib.Path(sys.argv[1])
ale = ale_py.ALEInterface()
ale.loadROM(path)
ale.reset_game()
sys.exit(ale.isSupportedROM(path) not in (None, path.stem))
"""


def needing_legacy_roms(games: Iterable[str]) -> tuple[str, ...]:
    """Those of the games that look different on the ROMs of atari-py 0.2.5."""
    return tuple(game for game in games if catalog.rom_of(game) in _LOOK_DIFFERENT)


def own_rom(game: str, config: Env) -> bytes | None:
    """The user's ROM for this game, or None if ALE's is to be played.

    Raises `InputError` if the game must be played on a legacy ROM that the user has not given.
    """
    if not (config.roms or config.legacy_roms):
        return None
    rom, folder = catalog.rom_of(game), os.environ.get(_VARIABLE) or config.roms
    path = _files_in(folder).get(rom) if folder else None
    data = _read(path) if path else None
    is_legacy = data is not None and _md5(data) == _LEGACY_MD5.get(rom)
    if rom in required_legacy_roms(config) and not is_legacy:
        found = f"{path} is another ROM. " if path else ""
        raise InputError(
            f"{game}'s data was played on the ROM of atari-py 0.2.5, which looks different from "
            f"ALE's, so it is scored only on that ROM. {found}Set env.roms, or the environment "
            f"variable {_VARIABLE}, to a folder with its {rom}.bin (MD5 {_LEGACY_MD5[rom]}). "
            "To train without scores, set eval.episodes=0."
        )
    if data is None or data == Path(str(ale_py.roms.get_rom_path(rom))).read_bytes():
        return None
    if not (is_legacy or _can_start(rom, data)):
        raise InputError(f"ALE cannot start {path} as {rom}; without that file, it plays its own")
    return data


def required_legacy_roms(config: Env) -> set[str]:
    """The ROMs that `env.legacy_roms` names, less those that are the same as ALE's."""
    roms = set()
    for name in map(catalog.canonical, config.legacy_roms):
        roms |= set(map(catalog.rom_of, catalog.SUITES.get(name, [name])))
    if unknown := roms - catalog.ACTIONS.keys():
        guess = nearest(min(unknown), catalog.ACTIONS)
        raise InputError(f"env.legacy_roms: no game is called {min(unknown)!r}; try {guess!r}")
    return roms & _LEGACY_MD5.keys()


def _md5(data: bytes) -> str:
    return hashlib.md5(data, usedforsecurity=False).hexdigest()


def _files_in(folder: str) -> dict[str, Path]:
    """The folder's ROMs by game, however their names are spelt."""
    try:
        paths = sorted(Path(folder).expanduser().iterdir())
    except OSError as error:
        raise InputError(
            f"cannot read the folder of ROMs {folder}: {error.strerror}; "
            f"if it has moved, set the environment variable {_VARIABLE} to its new place"
        ) from None
    found = {catalog.canonical(p.stem): p for p in paths if p.suffix.lower() in (".bin", ".a26")}
    if found.keys().isdisjoint(catalog.ACTIONS):
        raise InputError(f"{folder} has no ROM that is named after its game, such as pong.bin")
    return found


def _read(path: Path) -> bytes:
    try:
        if not path.is_file() or path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path} is not a ROM, which is a file of at most 1 MB")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


@cache
def _can_start(rom: str, data: bytes) -> bool:
    """Tries the ROM in another process, since on a bad one ALE exits or never returns."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"{rom}.bin")).write_bytes(data)
        command, quiet = [sys.executable, "-P", "-c", _TRIAL, str(path)], subprocess.DEVNULL
        try:
            subprocess.run(command, stdout=quiet, stderr=quiet, timeout=_TRIAL_SECONDS, check=True)
        except subprocess.SubprocessError:
            return False
    return True
