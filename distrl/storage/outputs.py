"""Writes what a command has made: reports, videos and exports."""

import os
from collections.abc import Mapping
from os import PathLike

import fsspec

from distrl.errors import InputError


def write_files(folder: str | PathLike[str], files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        write_file(f"{os.fspath(folder)}/{name}", data)


def write_file(location: str | PathLike[str], data: bytes) -> None:
    """To a path or a bucket's URI. Its folders are made."""
    try:
        system, path = fsspec.url_to_fs(os.fspath(location))
        if "file" in system.protocol:
            system.makedirs(os.path.dirname(path), exist_ok=True)  # noqa: PTH120
        system.pipe_file(path, data)
    except (OSError, ImportError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot write {location}: {cause}") from None
