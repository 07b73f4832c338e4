"""The replay on disk: each segment is written once, in the background, as it arrives."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from distrl.experience import Numbered, Segments
from distrl.replay import files
from distrl.replay.segments import numbered
from distrl.storage.stores import Store
from distrl.storage.tensors import DamagedError, read_arrays, write_arrays
from distrl.storage.writer import Writer


@dataclass
class _File:
    name: str
    last: list[int]  # by game, the highest number in this file or before it
    sha256: str = ""  # set by the writer


class ReplayLog:
    """One shard's. It numbers the segments, and forgets files that the ring has overwritten."""

    def __init__(
        self,
        store: Store,
        writer: Writer,
        prefix: str,
        games: int,
        ring: int,
        saved: dict[str, Any] | None,
        file_bytes: int = 16_000_000,
    ) -> None:
        self._store, self._writer, self._prefix, self._ring = store, writer, prefix, ring
        self._file_bytes = file_bytes
        self._files = [_File(**file) for file in saved["files"]] if saved else []
        self.files_written = saved["files_written"] if saved else 0
        self._counts = np.array(saved["counts"] if saved else [0] * games)
        self._fresh: list[Numbered] = []
        self._fresh_bytes = 0

    def append(self, segments: Segments) -> np.ndarray:
        """Returns each segment's number within its game."""
        numbers = numbered(segments, self._counts)
        # A copy, since what comes from Ray would pin its object store.
        self._fresh.append((numbers, Segments.concatenate([segments])))
        self._fresh_bytes += segments.frames.joined.nbytes + 2 * segments.rewards.nbytes
        if self._fresh_bytes >= self._file_bytes:
            self._flush()
        return numbers

    def replay(self, say: Callable[[str], object], after: int = 0) -> Iterator[Numbered]:
        """All but the first `after` files, including what is appended while this is read."""
        done = self._name(after)
        while True:
            self._flush()
            if (file := next((f for f in self._files if f.name > done), None)) is None:
                return
            done = file.name
            if not file.sha256:
                self._writer.drain()
            try:
                yield files.unpack(read_arrays(self._store, file.name, file.sha256))
            except DamagedError as error:
                say(f"{error}; the replay goes on without its transitions.")

    def cut(self) -> Callable[[], dict[str, Any]]:
        """Marks the present. Call the result on the writer's thread, where checksums are known."""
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
        self._writer.submit(self._write, file, self._fresh)
        self._fresh, self._fresh_bytes = [], 0
        overwritten = np.maximum(self._counts - self._ring, 0)
        self._files = [f for f in (*self._files, file) if (f.last > overwritten).any()]

    def _write(self, file: _File, fresh: list[Numbered]) -> None:
        numbers, segments = zip(*fresh, strict=True)
        arrays = files.pack(np.concatenate(numbers), Segments.concatenate(segments))
        file.sha256 = write_arrays(self._store, file.name, arrays)
