"""Reads the user's PGN and CSV files line by line, however large, compressed or encoded."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import zstandard

from distrl.errors import InputError

_LONGEST_LINE = 1 << 22  # characters

# By a file's first bytes. Lichess's files are zstd in many frames, after one that is to be skipped.
_DECOMPRESSORS: dict[tuple[bytes, ...], Callable[[Any], Any]] = {
    (b"\x1f\x8b",): gzip.open,
    (b"BZh",): bz2.open,
    (b"\xfd7zXZ",): lzma.open,
    (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"): lambda file: (
        zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    ),
}
_DAMAGE = EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError, zipfile.BadZipFile


def read_lines(path: str | PathLike[str], suffix: str) -> Iterator[str]:
    """The file's lines. Of a ZIP archive, it reads the members whose names end in `suffix`."""
    try:
        if not (file := Path(path).expanduser()).is_file():
            raise InputError(f"there is no file {path}")
        with file.open("rb") as raw:
            for stream in _streams(raw, suffix):
                buffered = io.BufferedReader(stream)
                is_wide = buffered.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
                # Only names and comments can be in another encoding, and we use neither.
                with io.TextIOWrapper(buffered, "utf-16" if is_wide else "utf-8-sig", "replace") as text:
                    while line := text.readline(_LONGEST_LINE):
                        if len(line) == _LONGEST_LINE:
                            raise InputError(f"{path} has a line of {_LONGEST_LINE:,} characters or more")
                        yield line
    except (OSError, RuntimeError, *_DAMAGE) as error:  # the second is for a ZIP with a password
        raise InputError(f"cannot read {path}: {error}") from None


def _streams(raw: io.BufferedReader, suffix: str) -> Iterator[Any]:
    start = raw.peek(8)
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(raw) as archive:
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
            yield from (archive.open(name) for name in names if name.lower().endswith(suffix))
        return
    found = [decompress for magic, decompress in _DECOMPRESSORS.items() if start.startswith(magic)]
    yield found[0](raw) if found else raw
