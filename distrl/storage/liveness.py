"""Finds out whether a live run holds a directory's lock, without writing anything."""

import fcntl
import time
from pathlib import Path

from distrl.storage import bucket
from distrl.storage.lock import LOCK
from distrl.storage.stores import Store

_BEATS = 4  # as long as a new launch waits before it takes a lock over
_LOOKS_PER_BEAT = 4


def is_live(store: Store) -> bool:
    """Whether a run is using the store now. For a killed run in a bucket, this takes 8 s."""
    try:
        return _is_beating(store) if isinstance(store, bucket.Bucket) else _is_locked(store)
    except FileNotFoundError:
        return False


def _is_locked(store: Store) -> bool:
    with Path(store.location, LOCK).open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _is_beating(store: Store) -> bool:
    """Watches the lock for a change, since the time in it is from another machine's clock."""
    first = store.read(LOCK)
    for _ in range(_BEATS * _LOOKS_PER_BEAT):
        time.sleep(bucket.BEAT_SECONDS / _LOOKS_PER_BEAT)
        if store.read(LOCK) != first:
            return True
    return False
