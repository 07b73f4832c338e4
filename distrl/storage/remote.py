"""Direct calls to a bucket, and which of their errors are worth retrying."""

import errno
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from distrl.errors import InputError, RunError
from distrl.storage.lock import LOCK

_log = logging.getLogger("distrl")


class TakenOverError(OSError):
    """The bucket's lock no longer names this run."""


class Remote:
    """The objects under a bucket's prefix. Every method makes a request, and may fail."""

    retry_seconds = 2.0
    patience_seconds = 1800.0  # for a silent bucket, in the calls that cannot do without it

    def __init__(self, uri: str) -> None:
        import fsspec

        self.location = uri
        try:
            self._files, root = fsspec.url_to_fs(uri, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot open {uri}: {error}") from None
        self._root = root.rstrip("/")

    def names(self, folder: str = "") -> list[str]:
        """Returns the sorted names of all objects under `folder`."""
        found = self._files.find(f"{self._root}/{folder}")
        return sorted(path.removeprefix(f"{self._root}/") for path in found if path[-1] != "/")

    def read(self, name: str, most: int | None = None) -> bytes:
        """Returns an object's contents, or its first `most` bytes."""
        return self._files.cat_file(f"{self._root}/{name}", end=most)

    def read_or_empty(self, name: str) -> bytes:
        """Returns an object's contents, or no bytes if it does not exist."""
        try:
            return self.read(name)
        except FileNotFoundError:
            return b""

    def put(self, name: str, data: bytes | None) -> None:
        """Replaces an object, or removes it if `data` is None."""
        if data is None:
            with suppress(FileNotFoundError):
                self._files.rm_file(f"{self._root}/{name}")
        else:
            self._files.pipe_file(f"{self._root}/{name}", data)

    def patiently[T](self, request: Callable[[], T]) -> T:
        """Repeats a request through an outage, and raises `RunError` if that lasts too long."""
        deadline, has_said = time.monotonic() + self.patience_seconds, False
        while True:
            try:
                return request()
            except Exception as error:
                if is_permanent(error):
                    raise
                if time.monotonic() > deadline:
                    raise RunError(f"cannot read from {self.location}: {error}") from error
                if not has_said:
                    has_said = True
                    _log.warning(f"Waiting to read from {self.location} ({error}).")
            time.sleep(self.retry_seconds)

    def check_owner(self, owner: str) -> None:
        """Raises `TakenOverError` unless the lock names `owner`."""
        if not self.read_or_empty(LOCK).startswith(f"{owner} ".encode()):
            raise TakenOverError("another run has taken the directory over, or it was deleted")


def is_permanent(error: Exception) -> bool:
    """Returns whether the bucket refused a request, so that sending it again cannot help.

    Unknown errors count as an outage, since each client library has many for a broken network.
    """
    if isinstance(error, TakenOverError | PermissionError | FileNotFoundError):
        return True
    if isinstance(error, TimeoutError | ConnectionError):
        return False
    response = getattr(error.__cause__, "response", None)  # s3fs chains botocore's error
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "code", None)
    if isinstance(status, int):
        return 400 <= status < 500 and status not in (408, 409, 429)
    refused = str(error).startswith(("Forbidden", "Bad Request"))  # gcsfs gives these no status
    return refused or getattr(error, "errno", None) == errno.EINVAL
