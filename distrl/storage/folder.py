"""The store for a local folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from distrl.storage.lock import LOCK, in_use

PARTIAL = ".partial"  # a file that is being written, under a name that TensorBoard ignores


class Folder:
    """A `Store` in a folder of the local file system."""

    def __init__(self, root: Path) -> None:
        self.location = str(root)
        self._root = root.absolute()
        self._unsynced: set[Path] = set()

    def names(self, folder: str = "") -> list[str]:
        """Returns the sorted paths, from the root, of all files under `folder`."""
        found = (path for path in (self._root / folder).rglob("*") if path.is_file())
        return sorted(path.relative_to(self._root).as_posix() for path in found)

    def read(self, name: str, most: int | None = None) -> bytes:
        """Returns a file's contents, or its first `most` bytes."""
        with (path := self._root / name).open("rb") as file:
            size = path.stat().st_size  # 0 for a link to an endless device
            return file.read(min(most or size, size))

    def write(self, name: str, data: bytes) -> None:
        """Replaces a file atomically, and syncs it and all earlier appends to the disk."""
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(PARTIAL)
        try:
            partial.write_bytes(data)
            for written in (*self._unsynced, partial):
                sync(written)
            self._unsynced.clear()
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        sync(path.parent)

    def append(self, name: str, data: bytes) -> None:
        """Adds to the end of a file, which the next `write` syncs."""
        with (self._root / name).open("ab") as file:
            file.write(data)
        self._unsynced.add(self._root / name)

    def remove(self, name: str) -> None:
        """Deletes a file if it exists, and its folder if that is then empty."""
        path = self._root / name
        path.unlink(missing_ok=True)
        with suppress(OSError):  # the folder still has files
            path.parent.rmdir()

    def flush(self) -> None:
        """Does nothing, since `write` returns only when the file is on the disk."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Holds a file lock, and raises `InputError` if another process has it."""
        self._root.mkdir(parents=True, exist_ok=True)
        with (self._root / LOCK).open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the kernel drops it with us
            except BlockingIOError:
                raise in_use(self.location) from None
            yield


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of files, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
