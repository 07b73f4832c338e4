"""Frames to bytes and back."""

import threading

import numpy as np
import zstandard

from distrl.experience import Blobs


class _Contexts(threading.local):
    """zstd's working memory, which is worth reusing, and which threads cannot share."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(1)  # higher levels gain under 4% on Atari
        self.decompressor = zstandard.ZstdDecompressor()


_CONTEXTS = _Contexts()


def encode(frames: np.ndarray) -> bytes:
    """Compresses an array into one zstd frame."""
    return _CONTEXTS.compressor.compress(np.ascontiguousarray(frames).data)


def decode(data: bytes | np.ndarray, out: np.ndarray) -> None:
    """Fills `out` from one or more `encode` results laid end to end, without holding the GIL."""
    reader = _CONTEXTS.decompressor.stream_reader(data, len(data), read_across_frames=True)  # type: ignore[arg-type]
    if reader.readinto(out.data) != out.nbytes:
        raise ValueError("compressed frames are shorter than they claim")


def declared_sizes(blobs: Blobs) -> np.ndarray:
    """The decoded size that each blob's header claims (RFC 8878, 3.1.1), or -1."""
    starts, data = blobs.bounds[:-1, None], blobs.data
    header = data.take(starts + np.arange(10), mode="clip").astype(np.int64)
    flags, single = header[:, 4], header[:, 4] >> 5 & 1
    width = np.choose(flags >> 6, [single, 2, 4, 0])
    field = np.where(single[:, None], header[:, 5:9], header[:, 6:10])
    size = (field << 8 * np.arange(4)).sum(axis=1) % (1 << 8 * width)
    size[width == 2] += 256
    ours = (header[:, :4] == (0x28, 0xB5, 0x2F, 0xFD)).all(axis=1) & (flags & 3 == 0) & (width > 0)
    return np.where(ours, size, -1)
