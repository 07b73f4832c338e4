"""TensorBoard's event files, which a resume cuts back to its checkpoint so that steps only rise."""

import io
import re
import secrets
import struct
import time
from collections.abc import Iterator, Mapping
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from distrl.storage.points import Point, to_value
from distrl.storage.stores import Store
from distrl.storage.writer import Writer

PREFIX = "events.out.tfevents."
_FILE_BYTES = 4_000_000  # a bucket uploads the whole of the newest file each time


class Events:
    """Appends to a run's event files, on the writer's thread."""

    def __init__(self, store: Store, writer: Writer, saved: dict[str, Any] | None) -> None:
        self._store, self._writer = store, writer
        self._sizes: dict[str, int] = dict(saved["sizes"]) if saved else {}
        self._steps: dict[str, int] = dict(saved["steps"]) if saved else {}
        # What other loggers know the run by. A run that starts again from nothing is a new one.
        self.run_id: str = (saved or {}).get("run_id") or secrets.token_hex(8)
        self._name = ""
        names = [name for name in store.names() if re.match(rf"{PREFIX}\d{{6}}\.", name)]
        # A TensorBoard that is open only moves on to names above those that it has read.
        self._number = int(max(names).split(".")[3]) if names else -1
        # Later files are emptied and not removed, since it would wait for ever on a missing one.
        newest_saved = max(self._sizes, default="")
        for name in names:
            if name >= newest_saved or name not in self._sizes:
                writer.submit(self._cut_back, name, self._sizes.setdefault(name, 0))

    def begin(self, step: int) -> None:
        """Tells a TensorBoard that is open to forget the points that it has read past this step."""
        self._append(Event(step=step + 1, session_log=SessionLog(status=SessionLog.START)))

    def write(self, step: int, values: Mapping[str, Point]) -> None:
        """Writes points, but for tags that already have this step or a later one."""
        fresh = {tag: value for tag, value in values.items() if step > self._steps.get(tag, -1)}
        self._steps |= dict.fromkeys(fresh, step)
        summary = Summary(value=[to_value(tag, value) for tag, value in fresh.items()])
        self._append(Event(step=step, summary=summary))

    def state(self) -> dict[str, Any]:
        """The files' lengths, each tag's last step and the run's id, for a checkpoint."""
        return {"sizes": dict(self._sizes), "steps": dict(self._steps), "run_id": self.run_id}

    def _append(self, event: Event) -> None:
        if not self._name or self._sizes.get(self._name, 0) > _FILE_BYTES:
            self._number += 1
            self._name = f"{PREFIX}{self._number:06d}.{int(time.time())}"
            self._append(Event(file_version="brain.Event:2"))
        event.wall_time, record = time.time(), io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        self._sizes[self._name] = self._sizes.get(self._name, 0) + record.tell()
        self._writer.submit(self._store.append, self._name, record.getvalue())

    def _cut_back(self, name: str, size: int) -> None:
        self._store.write(name, self._store.read(name)[:size] if size else b"")


def read_scalars(store: Store) -> dict[str, list[tuple[int, float]]]:
    """Each tag's points, as (step, value). The run may be live."""
    scalars: dict[str, list[tuple[int, float]]] = {}
    for name in store.names():
        for event in _events(store.read(name)) if name.startswith(PREFIX) else ():
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    scalars.setdefault(value.tag, []).append((event.step, value.simple_value))
    return scalars


def _events(data: bytes) -> Iterator[Event]:
    """TensorBoard's reader takes no bucket, and spends most of its time on checksums in Python."""
    at = 0
    while at + 12 <= len(data):  # a record: its length, a checksum, an event, a checksum
        end = at + 12 + struct.unpack_from("<Q", data, at)[0]
        if end + 4 > len(data):
            return
        yield Event.FromString(data[at + 12 : end])
        at = end + 4
