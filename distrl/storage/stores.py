"""Named files under one root, which is a folder or a prefix in a bucket."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from os import PathLike
from pathlib import Path
from typing import Protocol

from distrl.errors import InputError
from distrl.storage.bucket import Bucket
from distrl.storage.folder import Folder
from distrl.storage.lock import LOCK

__all__ = ["LOCK", "Store", "open_store", "reading"]


class Store(Protocol):
    """A place for the files of a run or a dataset, each named by its path from the root."""

    location: str

    def names(self, folder: str = "") -> list[str]:
        """Returns the sorted names of all files under `folder`."""

    def read(self, name: str, most: int | None = None) -> bytes:
        """Returns a file's contents, or its first `most` bytes."""

    def write(self, name: str, data: bytes) -> None:
        """Replaces a file atomically. It is never saved before earlier writes and appends are."""

    def append(self, name: str, data: bytes) -> None:
        """Adds to the end of a file, which is made if need be."""

    def remove(self, name: str) -> None:
        """Deletes a file if it exists."""

    def flush(self) -> None:
        """Waits until every write so far is saved, and raises `RunError` if that cannot be."""

    def locked(self) -> AbstractContextManager[None]:
        """Keeps other live runs out, and flushes at the end. A dead run's lock does not count."""


def open_store(location: str | PathLike[str]) -> Store:
    """Returns the store for a local path or a bucket's URI."""
    text = os.fspath(location).removeprefix("file://")
    return Bucket(text) if "://" in text else Folder(Path(text).expanduser())


@contextmanager
def reading(store: Store, role: str = "a run directory") -> Iterator[None]:
    """Turns any error inside the block into an `InputError` that names the store."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each kind of bucket has errors of its own
        raise InputError(f"cannot use {store.location} as {role}: {error}") from error
