"""Sends a spool's changes to its bucket in the background, and rides out outages."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from distrl.errors import RunError
from distrl.storage.remote import Remote, is_permanent
from distrl.storage.spool import Spool, is_essential

APPEND_SECONDS = 15  # between uploads of a growing file, since each sends the whole of it
SILENCE_SECONDS = 10  # without any answer, after which a bucket counts as down and not as slow
MOST_BYTES_AHEAD = 256 * 10**6  # of a bucket that answers, so that a stop has little to wait for

_log = logging.getLogger("distrl")


class Uploader:
    """The files of a locked bucket: changes go to a local spool, and a thread uploads them.

    The lock makes this run the only writer, so the spool's list of names is the whole truth. Only
    `flush`, and reading a file that has no local copy, wait for the bucket during an outage.
    """

    def __init__(self, remote: Remote, owner: str) -> None:
        self._remote, self._owner = remote, owner
        names = remote.names()
        # Pruning reads these and the log grows, which must work in an outage too.
        needed = [n for n in names if is_essential(n) and not n.endswith(".safetensors")]
        contents = {name: remote.read(name) for name in needed}
        self._spool = Spool(remote.location, names)
        for name, data in contents.items():
            self._spool.remember(name, data)
        self._changed = threading.Condition()  # guards the spool and everything below
        self._due: float | None = None  # when the next batch starts
        self._outage: Exception | None = None  # the last error, while uploads are failing
        self._failure: Exception | None = None  # the error that ended the uploads for good
        self._is_catching_up = self._is_closed = self._has_given_up = False
        self._heard = self._sent = time.monotonic()
        threading.Thread(target=self._upload, name="uploader", daemon=True).start()

    def names(self, folder: str) -> list[str]:
        """Returns the sorted names under `folder`, without asking the bucket."""
        with self._changed:
            return self._spool.names(folder)

    def read(self, name: str, most: int | None) -> bytes:
        """Returns a file from its local copy, or else from the bucket once that answers."""
        with self._changed:
            if name not in self._spool:
                raise FileNotFoundError(f"{self._remote.location}/{name}")
            if self._spool.has_copy(name):
                return self._spool.read(name, most)
        data = self._download(name, most)
        with self._changed, suppress(OSError):  # a full disk need not fail a read
            is_whole = most is None or len(data) < most
            lacks_copy = name in self._spool and not self._spool.has_copy(name)
            if is_whole and lacks_copy and self._spool.make_room(len(data)):
                self._spool.remember(name, data)
        return data

    def write(self, name: str, data: bytes) -> None:
        """Spools a file for upload."""
        with self._spooling(len(data), delay=0):
            self._spool.write(name, data)

    def append(self, name: str, data: bytes) -> None:
        """Spools an addition to a file, for upload with the next write or a little later."""
        with self._changed:
            is_local = name not in self._spool or self._spool.has_copy(name)
        before = b"" if is_local else self._download(name, None)
        with self._spooling(len(before) + len(data), APPEND_SECONDS):
            if name in self._spool and not self._spool.has_copy(name):
                self._spool.write(name, before or self._download(name, None))
            self._spool.append(name, data)

    def remove(self, name: str) -> None:
        """Spools the removal of a file."""
        with self._changed:
            self._raise_failure()
            self._spool.remove(name)
            self._schedule(delay=0)

    def note_answer(self) -> None:
        """Records that the bucket has just answered a request of someone else's."""
        self._heard = time.monotonic()

    def flush(self) -> None:
        """Waits until the bucket has every change, and raises `RunError` if it will not."""
        with self._changed:
            if not self._spool.has_changes:
                return
            with suppress(OSError):  # the uploads may well succeed without it
                self._spool.write_journal(self._owner)  # in case this process is killed meanwhile
            self._schedule(delay=0)
            started, has_said = time.monotonic(), False
            while self._spool.has_changes:
                waited = time.monotonic() - max(started, self._sent)
                if self._failure or self._has_given_up or waited > self._remote.patience_seconds:
                    self._has_given_up = True
                    cause = self._failure or self._outage or "it does not answer"
                    raise RunError(
                        f"cannot write to {self._remote.location}: {cause}. {self._unsaved()}"
                    ) from self._failure or self._outage
                if self._is_down() and not has_said:
                    has_said = True
                    _log.warning(
                        f"Waiting up to {self._remote.patience_seconds / 60:g} minutes for "
                        f"{self._remote.location}. {self._unsaved()}"
                    )
                self._changed.wait(self._remote.retry_seconds)
            self._spool.discard_journal()

    def close(self) -> bool:
        """Stops uploading, and returns whether the bucket has every change."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            self._spool.close()
            return not self._spool.has_changes

    @contextmanager
    def _spooling(self, size: int, delay: float) -> Iterator[None]:
        with self._changed:
            self._wait_for_room(size)
            try:
                yield
            except OSError as error:
                raise OSError(
                    f"{error.strerror or error} in {self._spool.folder}, where files wait for "
                    "upload; set TMPDIR to a larger disk"
                ) from error
            self._schedule(delay)

    def _wait_for_room(self, size: int) -> None:
        """A slow bucket slows the run down. One that is down does not, until the spool is full."""
        while True:
            self._raise_failure()
            is_down = self._is_down()
            if is_down:
                self._is_catching_up = True
            if self._spool.make_room(size):
                if self._is_catching_up or self._spool.unsent_bytes() <= MOST_BYTES_AHEAD:
                    return
            elif is_down or not self._spool.has_changes:
                cause = f"; the bucket is unreachable ({self._outage})" if self._outage else ""
                raise OSError(
                    f"the files that wait for upload in {self._spool.folder} have reached their "
                    f"limit of {self._spool.limit / 1e9:.3g} GB{cause}"
                )
            self._schedule(delay=0)
            self._changed.wait(self._remote.retry_seconds)

    def _schedule(self, delay: float) -> None:
        due = time.monotonic() + delay
        if self._due is None or due < self._due:
            self._due = due
            self._changed.notify_all()

    def _is_down(self) -> bool:
        return self._outage is not None or time.monotonic() - self._heard > SILENCE_SECONDS

    def _raise_failure(self) -> None:
        if self._failure:
            raise OSError(str(self._failure)) from self._failure

    def _unsaved(self) -> str:
        if not self._spool.has_journal:
            return "The newest files are NOT saved; a launch resumes from the last that arrived."
        return (
            f"The newest files are NOT saved there. They are in {self._spool.folder}, and the "
            "same command on this machine uploads them, unless another launch comes first."
        )

    def _download(self, name: str, most: int | None) -> bytes:
        return self._remote.patiently(lambda: self._remote.read(name, most))

    def _upload(self) -> None:
        try:
            while self._wait_for_work():
                self._send_next()
        except Exception as error:
            with self._changed:
                self._failure = error
                self._changed.notify_all()

    def _wait_for_work(self) -> bool:
        with self._changed:
            while not (self._is_closed or self._spool.is_in_batch):
                if self._due is None:
                    self._is_catching_up = False
                    self._changed.wait()
                elif (seconds := self._due - time.monotonic()) > 0:
                    self._is_catching_up = False
                    self._changed.wait(seconds)
                else:
                    self._due = None
                    if self._spool.has_changes:
                        self._spool.next_change()
            return not self._is_closed

    def _send_next(self) -> None:
        with self._changed:
            change = self._spool.next_change()
        data = change.data()
        try:
            self._remote.check_owner(self._owner)
            if self._is_closed:  # the check may have hung for long
                return
            self._remote.put(change.name, data)
        except Exception as error:
            if is_permanent(error):
                raise
            self._note_outage(error)
            time.sleep(self._remote.retry_seconds)
            return
        with self._changed:
            if self._is_closed:
                return
            if self._outage:
                _log.warning(f"{self._remote.location} answers again; catching up.")
            self._outage = None
            self._heard = self._sent = time.monotonic()
            self._spool.mark_sent()
            self._changed.notify_all()

    def _note_outage(self, error: Exception) -> None:
        with self._changed:
            if self._outage is None and not self._is_closed:
                _log.warning(
                    f"{self._remote.location} is unreachable ({error}). Until it answers, new "
                    f"files wait in {self._spool.folder}, up to {self._spool.limit / 1e9:.3g} GB."
                )
            self._outage, self._is_catching_up = error, True
            self._changed.notify_all()
