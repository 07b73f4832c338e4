"""Reads DQN Replay logs (Agarwal et al. 2020), as Dopamine's replay buffer saves them.

Row t holds a frame, the action taken, the reward that followed, and whether that ended the episode.
Three blank rows come before each episode, and an episode's last frame is not stored.
"""

import gzip
import re
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from distrl.errors import InputError
from distrl.experience import TERMINATED, TRUNCATED
from distrl.replay.logged import LoggedStep
from distrl.tasks.spec import TaskSpec

MAX_ROWS = 20_000_000  # in a shard
_PADDING, _CHUNK_ROWS = 3, 1000


def shard_numbers(folder: Path) -> list[int]:
    """The numbers of the folder's shards, sorted."""
    names = (re.fullmatch(r".*observation_ckpt\.(\d+)\.gz", p.name) for p in folder.glob("*.gz"))
    return sorted({int(name[1]) for name in names if name})


def moves(folder: Path, spec: TaskSpec) -> Iterator[LoggedStep]:
    """Every step of every shard, in order."""
    if not spec.observation.is_image or len(spec.games) > 1:
        raise InputError(f"DQN Replay logs are of one Atari game, not {', '.join(spec.games)}")
    for number in shard_numbers(folder):
        yield from _shard_moves(folder, number, spec)


def _shard_moves(folder: Path, number: int, spec: TaskSpec) -> Iterator[LoggedStep]:
    def path(name: str) -> Path:
        return folder / f"$store$_{name}_ckpt.{number}.gz"

    actions = _numbers(path("action"), "iu")
    rewards = _numbers(path("reward"), "f", len(actions))
    terminals = _numbers(path("terminal"), "ub", len(actions))
    (added,) = _numbers(folder / f"add_count_ckpt.{number}.gz", "iu", 1).tolist()
    rows = (added - 1) % len(actions) + 1 if added > 0 else 0  # the rest are stale
    if ((actions[:rows] < 0) | (actions[:rows] >= spec.actions[0])).any():
        raise InputError(f"{path('action')} has actions that {spec.games[0]} lacks")
    if not np.isfinite(rewards[:rows]).all():
        raise InputError(f"{path('reward')} has rewards that are not finite")

    window: deque[np.ndarray] = deque(maxlen=_PADDING + 1)
    held: LoggedStep | None = None  # the last row's, which waits for the frame that it led to
    ready: LoggedStep | None = None  # the one before, which is the last if `held` leads nowhere
    for row, frame in enumerate(_frames(path("observation"), len(actions), rows)):
        window.append(frame)
        # A blank row with no terminal before it follows a game that was cut at its time limit.
        blank = not (actions[row] or rewards[row] or terminals[row] or frame.any())
        if blank or row < _PADDING:
            yield from _cut(ready)
            held = ready = None
            continue
        yield from [ready] if ready else []
        first = held is None
        ready = held and held._replace(frame=frame)
        observation = np.stack(window) if first else None
        held = LoggedStep(observation, int(actions[row]), float(rewards[row]), frame, 0)
        if terminals[row]:
            yield from [ready] if ready else []
            yield held._replace(ends=TERMINATED)
            held = ready = None
    yield from _cut(ready)


def _cut(last: LoggedStep | None) -> list[LoggedStep]:
    return [last._replace(ends=TRUNCATED, cut=True)] if last else []


@contextmanager
def _opened(path: Path) -> Iterator[tuple[gzip.GzipFile, tuple[int, ...], np.dtype]]:
    """A gzipped .npy file, past its header."""
    try:
        with gzip.open(path) as file:
            old = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, fortran, dtype = header(file)
            if dtype.hasobject or fortran:
                raise ValueError("it holds pickled or column-major data")
            yield file, shape, dtype
            while file.read(1 << 20):  # gzip's checksum comes last
                pass
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _numbers(path: Path, kinds: str, rows: int | None = None) -> np.ndarray:
    with _opened(path) as (file, shape, dtype):
        found = shape[0] if shape else 1
        if dtype.kind not in kinds or len(shape) > 1 or found != (rows or found):
            raise ValueError(f"{dtype} {shape} does not match the shard's other files")
        if not 0 < found <= MAX_ROWS:
            raise ValueError(f"it claims {found:,} rows; the limit is {MAX_ROWS:,}")
        return np.frombuffer(file.read(found * dtype.itemsize), dtype, found)


def _frames(path: Path, capacity: int, rows: int) -> Iterator[np.ndarray]:
    with _opened(path) as (file, shape, dtype):
        if (shape, dtype) != ((capacity, 84, 84), np.uint8):
            raise ValueError(f"it holds {dtype} {shape}, not uint8 {(capacity, 84, 84)}")
        for start in range(0, rows, _CHUNK_ROWS):
            size = min(_CHUNK_ROWS, rows - start) * 84 * 84
            yield from np.frombuffer(file.read(size), np.uint8, size).reshape(-1, 84, 84)
