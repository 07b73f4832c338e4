"""Named files under one root: a folder, or a bucket's prefix."""

import fcntl
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Protocol

from distrl.errors import InputError

LOCK = ".lock"


class Store(Protocol):
    location: str

    def names(self, folder: str = "") -> list[str]:
        """Every file under `folder`, by its path from the root, sorted."""

    def read(self, name: str, most: int | None = None) -> bytes:
        """The file, or its first `most` bytes."""

    def write(self, name: str, data: bytes) -> None:
        """Atomic and durable, also for what was appended before."""

    def append(self, name: str, data: bytes) -> None: ...

    def remove(self, name: str) -> None: ...

    def locked(self) -> AbstractContextManager[None]:
        """Keeps other live runs out. A dead holder's lock does not count."""


def open_store(location: str | PathLike[str]) -> Store:
    text = os.fspath(location).removeprefix("file://")
    return Bucket(text) if "://" in text else Folder(Path(text).expanduser())


@contextmanager
def reading(store: Store, role: str = "a run directory") -> Iterator[None]:
    """Reports a store that cannot be opened as bad input."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each kind of bucket has errors of its own
        raise InputError(f"cannot use {store.location} as {role}: {error}") from error


def _in_use(location: str) -> InputError:
    return InputError(f"another live run is using {location}; stop it, or pick another --run-dir")


class Folder:
    def __init__(self, root: Path) -> None:
        self.location = str(root)
        self._root = root.absolute()
        self._unsynced: set[Path] = set()

    def names(self, folder: str = "") -> list[str]:
        found = (path for path in (self._root / folder).rglob("*") if path.is_file())
        return sorted(path.relative_to(self._root).as_posix() for path in found)

    def read(self, name: str, most: int | None = None) -> bytes:
        with (path := self._root / name).open("rb") as file:
            size = path.stat().st_size  # 0 for a link to an endless device
            return file.read(min(most or size, size))

    def write(self, name: str, data: bytes) -> None:
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(".partial")  # a name that TensorBoard ignores
        try:
            partial.write_bytes(data)
            for written in (*self._unsynced, partial):
                _sync(written)
            self._unsynced.clear()
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        _sync(path.parent)

    def append(self, name: str, data: bytes) -> None:
        with (self._root / name).open("ab") as file:
            file.write(data)
        self._unsynced.add(self._root / name)

    def remove(self, name: str) -> None:
        path = self._root / name
        path.unlink(missing_ok=True)
        with suppress(OSError):  # the folder still has files
            path.parent.rmdir()

    @contextmanager
    def locked(self) -> Iterator[None]:
        self._root.mkdir(parents=True, exist_ok=True)
        with (self._root / LOCK).open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the kernel drops it with us
            except BlockingIOError:
                raise _in_use(self.location) from None
            yield


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Bucket:
    """Objects cannot grow or be locked: appends are uploaded whole, and the lock is a heartbeat."""

    _BEAT_SECONDS = 2
    _APPEND_SECONDS = 15

    def __init__(self, uri: str) -> None:
        import fsspec

        self.location = uri
        try:
            self._files, root = fsspec.url_to_fs(uri, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot open {uri}: {error}") from None
        self._root = root.rstrip("/")
        self._growing: dict[str, bytes] = {}  # files with appends that are not uploaded yet
        self._uploaded = time.monotonic()
        self._owner = ""

    def names(self, folder: str = "") -> list[str]:
        found = self._files.find(f"{self._root}/{folder}")
        return sorted(path.removeprefix(f"{self._root}/") for path in found if path[-1] != "/")

    def read(self, name: str, most: int | None = None) -> bytes:
        return self._files.cat_file(f"{self._root}/{name}", end=most)

    def write(self, name: str, data: bytes) -> None:
        self._growing[name] = data
        self._upload()

    def append(self, name: str, data: bytes) -> None:
        self._growing[name] = (self._growing.get(name) or self._read_or_empty(name)) + data
        if time.monotonic() - self._uploaded > self._APPEND_SECONDS:
            self._upload()

    def remove(self, name: str) -> None:
        self._check_owner()
        with suppress(FileNotFoundError):
            self._files.rm_file(f"{self._root}/{name}")

    @contextmanager
    def locked(self) -> Iterator[None]:
        if seen := self._read_or_empty(LOCK):
            for _ in range(4):
                time.sleep(self._BEAT_SECONDS)
                if self._read_or_empty(LOCK) not in (seen, b""):
                    raise _in_use(self.location)
        self._owner = secrets.token_hex(8)
        self._beat()
        time.sleep(self._BEAT_SECONDS / 2)  # of two runs that start together, the later write wins
        if not self._owns():
            raise _in_use(self.location)
        done = threading.Event()
        heart = threading.Thread(target=self._beat_until, args=(done,), daemon=True)
        heart.start()
        try:
            yield
        finally:
            done.set()
            heart.join()
            with suppress(Exception):  # a lock that stays behind only delays the next launch
                self.remove(LOCK)

    def _upload(self) -> None:
        self._check_owner()
        growing, self._growing = self._growing, {}
        for name, data in growing.items():
            self._files.pipe_file(f"{self._root}/{name}", data)
        self._uploaded = time.monotonic()

    def _read_or_empty(self, name: str) -> bytes:
        try:
            return self.read(name)
        except FileNotFoundError:
            return b""

    def _owns(self) -> bool:
        return self._read_or_empty(LOCK).startswith(self._owner.encode())

    def _check_owner(self) -> None:
        if not self._owns():
            raise OSError("another run has taken the directory over")

    def _beat(self) -> None:
        self._files.pipe_file(f"{self._root}/{LOCK}", f"{self._owner} {time.time()}".encode())

    def _beat_until(self, done: threading.Event) -> None:
        while not done.wait(self._BEAT_SECONDS):
            with suppress(Exception):  # an outage shows at the next write
                if self._owns():
                    self._beat()
