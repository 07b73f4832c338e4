"""Local copies of a bucket's files, and the changes that the bucket has yet to receive."""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MOST_BYTES = 100 * 10**9  # of a spool, which also takes at most half of the free space
MOST_SPARE_BYTES = 4 * 10**9  # of copies that are kept only in case they are read again
_JOURNAL = "journal.json"


def is_essential(name: str) -> bool:
    """Returns whether a run reads this file routinely, so that its local copy is always kept."""
    return name.startswith(("checkpoints/", "best/")) or name in ("summary.json", "train.log")


class Change(NamedTuple):
    """One upload of the first `size` bytes of the local file `path`, or without one, a removal."""

    name: str
    path: Path | None
    size: int = 0

    def data(self) -> bytes | None:
        """Returns the bytes to upload, or None for a removal."""
        if self.path is None:
            return None
        with self.path.open("rb") as file:
            return file.read(self.size)


@dataclass
class _Copy:
    path: Path
    size: int
    was_appended: bool = False


class Spool:
    """A temporary folder that holds a run's view of its bucket. It is not thread-safe.

    Changes leave in batches. A batch takes the bucket from one state that the run's files really
    had to a later one, so files that were replaced or removed in between are never uploaded. Its
    uploads keep their order, so a manifest follows its parts. Its removals come last, so an old
    checkpoint goes only when a newer one has arrived.
    """

    def __init__(self, location: str, names: Iterable[str]) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=_prefix(location), dir=_parent()))
        self._claim = _claim(self.folder)
        self.limit = min(MOST_BYTES, shutil.disk_usage(self.folder).free // 2)
        # By top folder, so that listing checkpoints costs nothing for each recorded file.
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        for name in names:
            self._names[_top(name)].add(name)
        self._copies: dict[str, _Copy] = {}
        self._spare: dict[str, _Copy] = {}  # uploaded copies that may be dropped, oldest first
        self._waiting: dict[str, None] = {}  # changed since the batch was made, in order
        self._created: set[str] = set()  # those of the waiting that the bucket has never had
        self._batch: deque[Change] = deque()
        self._in_batch: dict[str, _Copy] = {}
        self._bytes = self._spare_bytes = self._files_made = 0
        self.has_journal = False

    def __contains__(self, name: str) -> bool:
        return name in self._names[_top(name)]

    @property
    def has_changes(self) -> bool:
        """Whether the bucket has yet to receive anything."""
        return bool(self._batch or self._waiting)

    @property
    def is_in_batch(self) -> bool:
        """Whether a batch has been started and not finished."""
        return bool(self._batch)

    def unsent_bytes(self) -> int:
        """Returns the size of the files that wait to be uploaded."""
        waiting = (self._copies[name].size for name in self._waiting if name in self._copies)
        return sum(waiting) + sum(change.size for change in self._batch)

    def names(self, folder: str) -> list[str]:
        """Returns the sorted names under `folder`, as they will be after every change."""
        if not (folder := folder.rstrip("/")):
            return sorted(name for names in self._names.values() for name in names)
        return sorted(n for n in self._names[_top(f"{folder}/")] if n.startswith(f"{folder}/"))

    def has_copy(self, name: str) -> bool:
        """Returns whether the file can be read without the bucket."""
        return name in self._copies

    def read(self, name: str, most: int | None) -> bytes:
        """Returns the local copy of a file, or its first `most` bytes."""
        copy = self._copies[name]
        with copy.path.open("rb") as file:
            return file.read(min(most or copy.size, copy.size))

    def make_room(self, size: int) -> bool:
        """Drops spare copies as needed, and returns whether `size` more bytes fit the limit."""
        while self._spare and (
            self._bytes + size > self.limit or self._spare_bytes > MOST_SPARE_BYTES
        ):
            self._drop_copy(next(iter(self._spare)))
        return self._bytes + size <= self.limit

    def remember(self, name: str, data: bytes) -> None:
        """Keeps a copy of a file that the bucket already has."""
        self._copies[name] = self._new_copy(data)
        self._offer_as_spare(name)

    def write(self, name: str, data: bytes) -> None:
        """Replaces a file, and puts its upload after all those that wait."""
        copy = self._new_copy(data)
        if name not in self and name not in self._waiting:
            self._created.add(name)
        self._drop_copy(name)
        self._copies[name] = copy
        self._names[_top(name)].add(name)
        self._waiting.pop(name, None)
        self._mark_changed(name)

    def append(self, name: str, data: bytes) -> None:
        """Extends a file that is new or has a local copy.

        An upload that already waits keeps its place, since a manifest behind it may count on it.
        """
        if name not in self:
            self.write(name, b"")
        copy = self._copies[name]
        self._keep(name)
        with copy.path.open("r+b") as file:
            file.seek(copy.size)  # past this there may be the remains of an append that failed
            file.write(data)
        copy.size += len(data)
        copy.was_appended = True
        self._bytes += len(data)
        self._mark_changed(name)

    def remove(self, name: str) -> None:
        """Removes a file, and cancels its upload unless that is in the current batch."""
        if name not in self:
            return
        self._drop_copy(name)
        self._names[_top(name)].remove(name)
        self._waiting.pop(name, None)
        if name in self._created:
            self._created.remove(name)
            self.discard_journal()
        else:
            self._mark_changed(name)

    def next_change(self) -> Change:
        """Returns the change to send now, and starts a batch if none is under way."""
        if not self._batch:
            self._batch = deque(self._waiting_changes())
            self._in_batch = {n: self._copies[n] for n in self._waiting if n in self._copies}
            self._waiting, self._created = {}, set()
        return self._batch[0]

    def mark_sent(self) -> None:
        """Records that the bucket has received the result of `next_change`."""
        name = self._batch.popleft().name
        if self.has_journal:  # first, since the journal must never list a copy that is gone
            with (self.folder / _JOURNAL).open("a") as file:
                file.write("\n")
        if (copy := self._in_batch.pop(name, None)) is None:
            return
        if self._copies.get(name) is not copy:
            self._delete(copy)
        elif name not in self._waiting:
            self._offer_as_spare(name)

    def write_journal(self, owner: str) -> None:
        """Lists the unsent changes on disk, so that a later launch can send them.

        The journal is one line of JSON, and then a line break for each change sent since.
        """
        changes = [
            (name, path.name if path else None, size)
            for name, path, size in (*self._batch, *self._waiting_changes())
        ]
        partial = self.folder / "journal.partial"
        partial.write_text(json.dumps({"owner": owner, "changes": changes}))
        partial.replace(self.folder / _JOURNAL)
        self.has_journal = True

    def discard_journal(self) -> None:
        """Deletes the journal, which holds only until the next change."""
        if self.has_journal:
            (self.folder / _JOURNAL).unlink()
            self.has_journal = False

    def close(self) -> None:
        """Deletes the folder, unless it holds changes that the bucket lacks."""
        if not self.has_changes:
            shutil.rmtree(self.folder, ignore_errors=True)
        os.close(self._claim)

    def _waiting_changes(self) -> list[Change]:
        copies = {name: self._copies.get(name) for name in self._waiting}
        uploads = [Change(name, copy.path, copy.size) for name, copy in copies.items() if copy]
        return uploads + [Change(name, None) for name, copy in copies.items() if copy is None]

    def _mark_changed(self, name: str) -> None:
        self._waiting[name] = None
        self.discard_journal()

    def _new_copy(self, data: bytes) -> _Copy:
        self._files_made += 1
        path = self.folder / str(self._files_made)
        try:
            path.write_bytes(data)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        self._bytes += len(data)
        return _Copy(path, len(data))

    def _offer_as_spare(self, name: str) -> None:
        copy = self._copies[name]
        if not (is_essential(name) or copy.was_appended):
            self._spare[name] = copy
            self._spare_bytes += copy.size
            self.make_room(0)

    def _keep(self, name: str) -> None:
        if copy := self._spare.pop(name, None):
            self._spare_bytes -= copy.size

    def _drop_copy(self, name: str) -> None:
        self._keep(name)
        copy = self._copies.pop(name, None)
        if copy and self._in_batch.get(name) is not copy:
            self._delete(copy)

    def _delete(self, copy: _Copy) -> None:
        copy.path.unlink(missing_ok=True)
        self._bytes -= copy.size


class Leftover(NamedTuple):
    """The spool of a launch that has ended, with the changes that its journal lists."""

    folder: Path
    owner: str  # of the bucket's lock at the time; empty if there is no journal
    changes: list[Change]


def leftovers(location: str) -> Iterator[Leftover]:
    """Yields this user's abandoned spools for a bucket, and holds each one's claim meanwhile."""
    for folder in _parent().glob(f"{_prefix(location)}*"):
        try:
            if folder.is_symlink() or folder.stat().st_uid != os.getuid():
                continue
            claim = _claim(folder)
        except OSError:  # its launch is alive, or has just deleted it
            continue
        try:
            yield _read_journal(folder)
        finally:
            os.close(claim)


def _read_journal(folder: Path) -> Leftover:
    try:
        text = (folder / _JOURNAL).read_text()
        journal = json.loads(text)
    except (FileNotFoundError, ValueError):
        return Leftover(folder, "", [])
    changes = [
        Change(name, folder / file if file else None, size)
        for name, file, size in journal["changes"][text.count("\n") :]
    ]
    return Leftover(folder, journal["owner"], changes)


def _claim(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _parent() -> Path:
    if chosen := os.environ.get("TMPDIR"):
        return Path(chosen)
    # /tmp is often held in memory, and emptied at boot.
    return Path("/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir())


def _prefix(location: str) -> str:
    return f"distrl-spool-{hashlib.sha256(location.rstrip('/').encode()).hexdigest()[:16]}-"


def _top(name: str) -> str:
    return name.partition("/")[0] if "/" in name else ""
