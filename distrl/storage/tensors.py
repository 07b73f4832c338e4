"""Safetensors files with checksums. Nothing is ever pickled."""

import hashlib

import numpy as np
import safetensors.numpy

from distrl.experience import Arrays
from distrl.storage.stores import Store


class DamagedError(Exception):
    """A file is missing, or is not what was written."""


def checksum(data: bytes) -> str:
    """Returns the SHA-256 of the bytes, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


def write_arrays(store: Store, name: str, arrays: Arrays) -> str:
    """Writes arrays as a safetensors file, and returns the file's checksum."""
    data = safetensors.numpy.save({k: np.asarray(a, order="C") for k, a in arrays.items()})
    store.write(name, data)
    return checksum(data)


def read_arrays(store: Store, name: str, expected: str, most: int | None = None) -> Arrays:
    """Returns a file's arrays, or raises `DamagedError` unless its checksum is `expected`.

    A file of more than `most` bytes is not read to its end, and so fails the check.
    """
    try:
        data = store.read(name, most)
    except FileNotFoundError:
        raise DamagedError(f"{name} is missing") from None
    if checksum(data) != expected:
        raise DamagedError(f"{name} fails its checksum")
    try:
        return safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError) as error:  # a type that NumPy lacks
        raise DamagedError(f"{name} is not a safetensors file: {error}") from None
