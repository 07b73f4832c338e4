"""The replay on disk: each segment is written once, in the background, as it arrives."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from distrl.experience import Numbered, Segments
from distrl.replay import files
from distrl.replay.segments import numbered
from distrl.storage.stores import Store
from distrl.storage.tensors import read_arrays, write_arrays
from distrl.storage.writer import Writer

_FILE_BYTES = 16_000_000


@dataclass
class _File:
    name: str
    last: list[int]  # by game, the highest number in this file or before it
    sha256: str = ""  # set by the writer


class ReplayLog:
    """One shard's files. It numbers segments, and forgets files that the ring overwrote."""

    def __init__(
        self,
        store: Store,
        writer: Writer,
        prefix: str,
        games: int,
        ring: int,
        saved: dict[str, Any] | None,
    ) -> None:
        self._store, self._writer, self._prefix, self._ring = store, writer, prefix, ring
        self._files = [_File(**file) for file in saved["files"]] if saved else []
        self.files_written = saved["files_written"] if saved else 0
        self._counts = np.array(saved["counts"] if saved else [0] * games)
        self._fresh: list[Numbered] = []
        self._fresh_bytes = 0
        self._writing: Future[None] | None = None

    def append(self, segments: Segments) -> np.ndarray:
        """Returns each segment's number within its game. Only the writer reads their frames."""
        numbers = numbered(segments.game, self._counts)
        self._fresh.append((numbers, segments))
        self._fresh_bytes += segments.frames.joined.nbytes + 2 * segments.rewards.nbytes
        if self._fresh_bytes >= _FILE_BYTES:
            self._flush()
        return numbers

    def readers(self) -> Iterator[Callable[[], Numbered]]:
        """A function for each file that reads it, on any thread, or raises `DamagedError`.

        What is appended meanwhile is included, so at the end everything has been read.
        """
        done = ""
        while True:
            self._flush()
            if (file := next((f for f in self._files if f.name > done), None)) is None:
                return
            done = file.name
            yield partial(self._read, file, self._writing)

    def cut(self) -> Callable[[], dict[str, Any]]:
        """Marks the present. Call the result on the writer's thread, where checksums are known, for
        the state that a checkpoint keeps.
        """
        self._flush()
        held, written, counts = list(self._files), self.files_written, self._counts.tolist()
        return lambda: {
            "files": list(map(asdict, held)),
            "files_written": written,
            "counts": counts,
        }

    def _name(self, number: int) -> str:
        return f"{self._prefix}{number:09d}.safetensors"

    def _flush(self) -> None:
        if not self._fresh:
            return
        self.files_written += 1
        file = _File(self._name(self.files_written), self._counts.tolist())
        self._writing = self._writer.submit(self._write, file, self._fresh)
        self._fresh, self._fresh_bytes = [], 0
        overwritten = np.maximum(self._counts - self._ring, 0)
        self._files = [f for f in (*self._files, file) if (f.last > overwritten).any()]

    def _read(self, file: _File, writing: Future[None] | None) -> Numbered:
        if writing is not None and not file.sha256:
            writing.result()
        return files.unpack(read_arrays(self._store, file.name, file.sha256))

    def _write(self, file: _File, fresh: list[Numbered]) -> None:
        numbers, segments = zip(*fresh, strict=True)
        arrays = files.pack(np.concatenate(numbers), Segments.concatenate(segments))
        file.sha256 = write_arrays(self._store, file.name, arrays)
