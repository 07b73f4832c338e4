"""Frames to bytes and back."""

import numpy as np
from numcodecs import Zstd

from distrl.experience import Blobs, Samples, TaskSpec

# Higher levels gain under 4% on Atari frames.
_ZSTD = Zstd(level=1)
# Segments are decoded this many bytes at a time, so that they are copied out while still in cache.
_PIECE_BYTES = 800_000


def encode(frames: np.ndarray) -> bytes:
    return _ZSTD.encode(frames)


def decode(data: bytes | np.ndarray, out: np.ndarray) -> None:
    """Fills `out` from one or more `encode` results laid end to end, without holding the GIL."""
    _ZSTD.decode(data, out)


def declared_sizes(blobs: Blobs) -> np.ndarray:
    """The decoded size that each blob's header claims (RFC 8878, 3.1.1), or -1."""
    starts, data = blobs.bounds[:-1, None], blobs.data
    header = data.take(starts + np.arange(10), mode="clip").astype(np.int64)
    flags, single = header[:, 4], header[:, 4] >> 5 & 1
    width = np.choose(flags >> 6, [single, 2, 4, 0])
    field = np.where(single[:, None], header[:, 5:9], header[:, 6:10])
    size = (field << 8 * np.arange(4)).sum(axis=1) % (1 << 8 * width) + 256 * (width == 2)
    ours = (header[:, :4] == (0x28, 0xB5, 0x2F, 0xFD)).all(axis=1) & (flags & 3 == 0) & (width > 0)
    return np.where(ours, size, -1)


def window_frames(tasks: TaskSpec, n_step: int) -> int:
    """The distinct frames of an observation and the one up to n steps later."""
    return tasks.history + min(n_step, tasks.history)


def decode_windows(
    samples: Samples, history: int, out: np.ndarray, piece_bytes: int = _PIECE_BYTES
) -> None:
    """Writes each sample's distinct frames into `out` (B, window, *frame).

    The observation is out[i, :H], and the next one starts at min(steps[i], H).
    """
    offsets = np.arange(out.shape[1])
    skipped = np.maximum(samples.steps - history, 0)[:, None] * (offsets >= history)
    wanted = np.minimum(offsets + skipped, (samples.steps + history - 1)[:, None])
    bounds = np.concatenate([[0], np.cumsum(samples.length)])
    wanted += (bounds[:-1] + samples.start)[:, None]

    longest = int(samples.length.max())
    rows = min(len(out), max(1, piece_bytes // (longest * out[0, 0].nbytes)))
    scratch = np.empty((rows * longest, *out.shape[2:]), out.dtype)
    for low in range(0, len(out), rows):
        high = min(low + rows, len(out))
        decode(samples.frames[low:high].joined, scratch[: bounds[high] - bounds[low]])
        # With the default mode, `take` would go through a buffer.
        scratch.take(wanted[low:high] - bounds[low], axis=0, out=out[low:high], mode="clip")
