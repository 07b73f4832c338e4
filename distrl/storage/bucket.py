"""The store for a prefix in a bucket."""

import logging
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from distrl.errors import RunError
from distrl.storage.lock import LOCK, in_use
from distrl.storage.remote import Remote, TakenOverError
from distrl.storage.spool import leftovers
from distrl.storage.uploader import Uploader

BEAT_SECONDS = 2

_log = logging.getLogger("distrl")


class Bucket:
    """A `Store` in a bucket. While it is locked, it works through outages; see `Uploader`.

    Objects cannot be locked, so the lock is an object that its owner rewrites every few seconds.
    Without the lock, each call goes straight to the bucket, and reads wait out an outage.
    """

    def __init__(self, uri: str) -> None:
        self.location = uri
        self._remote = Remote(uri)
        self._uploader: Uploader | None = None
        self._has_answered = False

    def names(self, folder: str = "") -> list[str]:
        """Returns the sorted names of all files under `folder`."""
        if self._uploader:
            return self._uploader.names(folder)
        return self._ask(lambda: self._remote.names(folder))

    def read(self, name: str, most: int | None = None) -> bytes:
        """Returns a file's contents, or its first `most` bytes."""
        if self._uploader:
            return self._uploader.read(name, most)
        return self._ask(lambda: self._remote.read(name, most))

    def write(self, name: str, data: bytes) -> None:
        """Replaces a file atomically."""
        if self._uploader:
            self._uploader.write(name, data)
        else:
            self._remote.put(name, data)

    def append(self, name: str, data: bytes) -> None:
        """Adds to the end of a file. Objects cannot grow, so the whole file is uploaded."""
        if self._uploader:
            self._uploader.append(name, data)
        else:
            self._remote.put(name, self._remote.read_or_empty(name) + data)

    def remove(self, name: str) -> None:
        """Deletes a file if it exists."""
        if self._uploader:
            self._uploader.remove(name)
        else:
            self._remote.put(name, None)

    def flush(self) -> None:
        """Waits until the bucket has every change, and raises `RunError` if it will not."""
        if self._uploader:
            self._uploader.flush()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Takes the lock, uploads what the last launch could not, and flushes at the end."""
        owner = self._acquire()
        done = threading.Event()
        heart = threading.Thread(target=self._beat_until, args=(owner, done), daemon=True)
        heart.start()
        is_saved = False
        try:
            self._upload_leftovers(owner)
            self._uploader = Uploader(self._remote, owner)
            try:
                yield
            except BaseException:
                try:
                    self.flush()
                except RunError as error:  # the first error is the one to raise
                    _log.warning(str(error))
                raise
            self.flush()
        finally:
            done.set()
            if self._uploader:
                is_saved = self._uploader.close()
                self._uploader = None
            # Otherwise the lock stays, to show the next launch that no other came in between.
            if is_saved:
                heart.join()
                with suppress(Exception):  # a lock that stays behind only delays the next launch
                    self._remote.check_owner(owner)
                    self._remote.put(LOCK, None)

    def _ask[T](self, request: Callable[[], T]) -> T:
        # A bucket that has never answered is more likely a wrong address than an outage.
        answer = self._remote.patiently(request) if self._has_answered else request()
        self._has_answered = True
        return answer

    def _acquire(self) -> str:
        if seen := self._remote.read_or_empty(LOCK):
            for _ in range(4):
                time.sleep(BEAT_SECONDS)
                if self._remote.read_or_empty(LOCK) not in (seen, b""):
                    raise in_use(self.location)
        last = seen.decode(errors="replace").partition(" ")[0]
        # A launch that has the last one's files keeps its name as a prefix, so that they are
        # still known to be the newest if this one fails to upload them too.
        continued = [left.owner for left in leftovers(self.location) if _follows(last, left.owner)]
        owner = "".join(continued[:1]) + secrets.token_hex(8)
        self._beat(owner)
        time.sleep(BEAT_SECONDS / 2)  # of two runs that start together, the later write wins
        try:
            self._remote.check_owner(owner)
        except TakenOverError:
            raise in_use(self.location) from None
        return owner

    def _upload_leftovers(self, owner: str) -> None:
        for left in leftovers(self.location):
            if _follows(owner, left.owner):
                _log.warning(f"Uploading what the last launch left in {left.folder}.")
                for change in left.changes:
                    self._remote.put(change.name, change.data())
            elif left.changes:
                _log.warning(f"Deleting {left.folder}: a later launch has used {self.location}.")
            shutil.rmtree(left.folder, ignore_errors=True)

    def _beat(self, owner: str) -> None:
        self._remote.put(LOCK, f"{owner} {time.time()}".encode())

    def _beat_until(self, owner: str, done: threading.Event) -> None:
        while not done.wait(BEAT_SECONDS):
            with suppress(Exception):  # the uploader meets the same error, and reports it
                self._remote.check_owner(owner)
                if done.is_set():  # the check may have hung for long
                    return
                self._beat(owner)
                if uploader := self._uploader:
                    uploader.note_answer()


def _follows(owner: str, earlier: str) -> bool:
    return bool(earlier) and owner.startswith(earlier)
