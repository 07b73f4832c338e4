"""TensorBoard's event files, which a resume cuts back to its checkpoint so that steps only rise."""

import io
import struct
import time
from collections.abc import Iterator, Mapping
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from distrl.storage.points import Point, to_value
from distrl.storage.stores import Store
from distrl.storage.writer import Writer

PREFIX = "events.out.tfevents."
_FILE_BYTES = 4_000_000  # a bucket uploads the whole of the newest file each time


class Events:
    def __init__(self, store: Store, writer: Writer, saved: dict[str, Any] | None) -> None:
        self._store, self._writer = store, writer
        self._sizes: dict[str, int] = dict(saved["sizes"]) if saved else {}
        self._steps: dict[str, int] = dict(saved["steps"]) if saved else {}
        self._name = ""
        writer.submit(self._cut_back, dict(self._sizes))

    def is_free(self, tag: str, step: int) -> bool:
        return step > self._steps.get(tag, -1)

    def write(self, step: int, values: Mapping[str, Point]) -> None:
        """Skips tags that already have this step."""
        fresh = {tag: value for tag, value in values.items() if self.is_free(tag, step)}
        self._steps |= dict.fromkeys(fresh, step)
        summary = Summary(value=[to_value(tag, value) for tag, value in fresh.items()])
        if not self._name or self._sizes[self._name] > _FILE_BYTES:
            self._name = f"{PREFIX}{len(self._sizes):06d}.{int(time.time())}"
            self._append(Event(wall_time=time.time(), file_version="brain.Event:2"))
        self._append(Event(wall_time=time.time(), step=step, summary=summary))

    def state(self) -> dict[str, Any]:
        return {"sizes": dict(self._sizes), "steps": dict(self._steps)}

    def _append(self, event: Event) -> None:
        record = io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        self._sizes[self._name] = self._sizes.get(self._name, 0) + record.tell()
        self._writer.submit(self._store.append, self._name, record.getvalue())

    def _cut_back(self, sizes: dict[str, int]) -> None:
        for name in self._store.names():
            if name.startswith(PREFIX) and name not in sizes:
                self._store.remove(name)
            elif name == max(sizes, default=None):
                self._store.write(name, self._store.read(name)[: sizes[name]])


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
