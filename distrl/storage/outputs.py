"""Writes what a command has made: reports, videos and exports."""

import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import fsspec

from distrl.errors import InputError
from distrl.storage.folder import PARTIAL, sync


def check_writable(location: str | PathLike[str]) -> None:
    """Raises `InputError` if a file plainly cannot be put there. Call it before long work."""
    if "://" not in os.fspath(location):
        path = Path(location).expanduser().absolute()
        folder = next(parent for parent in path.parents if parent.exists())
        if path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(
                f"cannot write {location}: it is a folder, or cannot be put in {folder}"
            )


def write_files(folder: str | PathLike[str], files: Mapping[str, bytes]) -> None:
    """Writes files that belong together. On a local disk, none is replaced unless all fit."""
    _write_all({f"{os.fspath(folder)}/{name}": data for name, data in files.items()})


def write_file(location: str | PathLike[str], data: bytes) -> None:
    """Writes to a path or a bucket's URI. If that fails, any earlier file stays as it was."""
    _write_all({os.fspath(location): data})


@contextmanager
def staged_folder(destination: Path) -> Iterator[Path]:
    """Yields a scratch folder for a library to fill, and then passes its files to `write_files`."""
    with _named_errors(str(destination)), tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)
        paths = sorted(path for path in Path(scratch).rglob("*") if path.is_file())
        files = {path.relative_to(scratch).as_posix(): path.read_bytes() for path in paths}
    write_files(destination, files)


def _write_all(files: Mapping[str, bytes]) -> None:
    staged: list[tuple[str, Path, Path]] = []
    try:
        for location, data in files.items():
            with _named_errors(location):
                system, name = fsspec.url_to_fs(location)
                path = Path(name)
                if "file" not in system.protocol:
                    system.pipe_file(name, data)  # a bucket replaces an object whole or not at all
                elif path.exists() and not path.is_file():
                    path.write_bytes(data)  # a rename would destroy a pipe or a device
                else:
                    path = Path(os.path.realpath(path))  # a link stays a link
                    partial = path.with_name(f".{secrets.token_hex(4)}{PARTIAL}")
                    staged.append((location, partial, path))
                    _stage(partial, path, data)
        for location, partial, path in staged:
            with _named_errors(location):
                partial.replace(path)
    finally:
        for _, partial, _ in staged:
            if partial.exists():
                partial.unlink()


def _stage(partial: Path, path: Path, data: bytes) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial.write_bytes(data)
    sync(partial)  # some file systems report a full disk only now
    if path.exists():
        shutil.copymode(path, partial)


@contextmanager
def _named_errors(location: str) -> Iterator[None]:
    # Each kind of bucket has errors of its own.
    errors = Exception if "://" in location else (OSError, ImportError, ValueError)
    try:
        yield
    except InputError:
        raise
    except errors as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot write {location}: {cause}") from None
