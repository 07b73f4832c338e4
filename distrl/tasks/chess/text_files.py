"""Reads the user's PGN and CSV files line by line, whether or not they are compressed."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from compression import zstd

from distrl.errors import InputError

_LONGEST_LINE = 4_000_000  # characters
_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
_READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,  # a ZIP archive with a password
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
)


def read_lines(path: str | PathLike[str], suffix: str) -> Iterator[str]:
    """The file's lines. Of a ZIP archive, it reads the members whose names end in `suffix`."""
    if not (file := Path(path).expanduser()).is_file():
        raise InputError(f"there is no file {path}")
    try:
        for stream in _streams(file, suffix):
            # Old files have players' names and comments in other encodings, and we use neither.
            with io.TextIOWrapper(stream, "utf-8-sig", errors="replace") as text:
                while line := text.readline(_LONGEST_LINE):
                    if len(line) == _LONGEST_LINE:
                        raise InputError(f"{path} has a line of {len(line):,} characters or more")
                    yield line
    except _READ_ERRORS as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _streams(file: Path, suffix: str) -> Iterator[Any]:
    if file.suffix.lower() != ".zip":
        yield _OPENERS.get(file.suffix.lower(), open)(file, "rb")
        return
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            if name.lower().endswith(suffix) and not name.startswith("__MACOSX/"):
                yield archive.open(name)
