"""Writes what a command has made: reports, videos and exports."""

import os
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import fsspec

from distrl.errors import InputError


def check_writable(location: str | PathLike[str]) -> None:
    """Before long work, that a file's path is not plainly hopeless. Changes nothing."""
    if "://" not in os.fspath(location):
        path = Path(location).expanduser().absolute()
        folder = next(parent for parent in path.parents if parent.exists())
        if path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(
                f"cannot write {location}: it is a folder, or cannot be put in {folder}"
            )


def write_files(folder: str | PathLike[str], files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        write_file(f"{os.fspath(folder)}/{name}", data)


def write_file(location: str | PathLike[str], data: bytes) -> None:
    """To a path or a bucket's URI. Its folders are made."""
    try:
        system, path = fsspec.url_to_fs(os.fspath(location))
        if "file" in system.protocol:
            system.makedirs(Path(path).parent, exist_ok=True)
        system.pipe_file(path, data)
    except (OSError, ImportError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot write {location}: {cause}") from None
