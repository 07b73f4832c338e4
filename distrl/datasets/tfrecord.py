"""Reads TFRecord files of `tf.train.Example` messages, without TensorFlow.

Every fault in a file is a `ValueError`.
"""

import struct
from collections.abc import Iterator
from typing import Protocol

import google_crc32c
import numpy as np

MAX_RECORD_BYTES = 1 << 29
_VARINT, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5  # Protocol Buffers' wire types
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3  # the fields of a `Feature`


class Readable(Protocol):
    """A binary file that is open for reading."""

    def read(self, size: int, /) -> bytes:
        """The next `size` bytes, or fewer at the file's end."""


def records(file: Readable) -> Iterator[bytes]:
    """Yields each record, once it has passed its checksum."""
    while header := file.read(12):
        (size,) = struct.unpack("<Q", _verified(header[:8], header[8:]))
        if size > MAX_RECORD_BYTES:
            raise ValueError(f"a record has {size:,} bytes; the limit is {MAX_RECORD_BYTES:,}")
        yield _verified(file.read(size), file.read(4))


def _verified(data: bytes, checksum: bytes) -> bytes:
    if len(checksum) < 4:
        raise ValueError("it ends in the middle of a record")
    crc = google_crc32c.value(data)
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF  # as the format stores a CRC
    if masked != int.from_bytes(checksum, "little"):
        raise ValueError("a record fails its checksum")
    return data


class Example:
    """One record's named lists. Each is decoded only when it is asked for."""

    def __init__(self, record: bytes) -> None:
        self._features: dict[str, memoryview] = {}
        for features in _values(memoryview(record), 1):
            for entry in _values(features, 1):
                for key, feature in zip(_values(entry, 1), _values(entry, 2), strict=False):
                    self._features[str(key, "utf-8")] = feature

    def strings(self, name: str) -> list[memoryview]:
        """A list of byte strings."""
        return list(self._contents(name, _BYTES_LIST))

    def floats(self, name: str) -> np.ndarray:
        """A list of float32."""
        return np.frombuffer(b"".join(self._contents(name, _FLOAT_LIST)), "<f4")

    def integers(self, name: str) -> np.ndarray:
        """A list of int64."""
        data, at, numbers = memoryview(b"".join(self._contents(name, _INT64_LIST))), 0, []
        while at < len(data):
            number, at = _varint(data, at)
            numbers.append(number)
        return np.array(numbers, np.uint64).view(np.int64)

    def _contents(self, name: str, kind: int) -> Iterator[memoryview]:
        if name not in self._features:
            raise ValueError(f"its records have no {name}, but {', '.join(sorted(self._features))}")
        for values in _values(self._features[name], kind):
            yield from _values(values, 1)


def _values(message: memoryview, field: int) -> Iterator[memoryview]:
    """The bytes of each value that a message has for this field number."""
    at = 0
    while at < len(message):
        tag, start = _varint(message, at)
        if (wire := tag & 7) == _SIZED:
            size, start = _varint(message, start)
            at = start + size
        elif wire == _VARINT:
            at = _varint(message, start)[1]
        else:
            at = start + (8 if wire == _FIXED_64 else 4)
        if at > len(message) or wire not in (_VARINT, _FIXED_64, _SIZED, _FIXED_32):
            raise ValueError("a record is not a tf.train.Example")
        if tag >> 3 == field:
            yield message[start:at]


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """The 64-bit number that begins at `start`, and where it ends."""
    number = 0
    for index, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number % 2**64, start + index + 1
    raise ValueError("a record is not a tf.train.Example")
