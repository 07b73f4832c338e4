"""Reads DQN Replay logs (Agarwal et al. 2020), and the checkpoints of Dopamine's replay buffer.

Both are saves of a ring of rows. Row t holds a frame, the action taken, the reward that followed,
and whether that ended the episode. Three blank rows come before each episode, and an episode's last
frame is not stored. The logs have a save for each lap of the ring, while checkpoints overlap.
"""

import gzip
import re
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from distrl.config.schema import Env
from distrl.datasets.parts import Logs, Part
from distrl.errors import InputError
from distrl.experience import TERMINATED, TRUNCATED
from distrl.replay.logged import LoggedStep
from distrl.tasks.atari.roms import needing_legacy_roms
from distrl.tasks.lookup import describe
from distrl.tasks.spec import TaskSpec

MAX_ROWS = 20_000_000  # in a shard
_PADDING, _CHUNK_ROWS = 3, 1000


def shard_numbers(folder: Path) -> list[int]:
    """The numbers of the folder's shards, sorted. A shard is one save of the ring."""
    names = (re.fullmatch(r".*observation_ckpt\.(\d+)\.gz", p.name) for p in folder.glob("*.gz"))
    return sorted({int(name[1]) for name in names if name})


def open_logs(folder: Path, game: str | None, roms: str | None = None) -> Logs:
    """The folder's shards, each without the rows that an earlier one has.

    `roms` is "legacy" or "ale", for the ROMs that they were played on. None is a guess.
    """
    if game is None:
        raise InputError("DQN Replay logs do not name their game; pass --game")
    spec = describe(Env.model_validate({"games": [game]}))
    if not spec.observation.is_image or len(spec.games) > 1:
        raise InputError(f"DQN Replay logs are of one Atari game, not {', '.join(spec.games)}")
    parts, seen, is_log = [], 0, False
    for number in shard_numbers(folder):
        capacity = len(_numbers(_path(folder, "action", number), "iu"))
        (added,) = _numbers(counter := folder / f"add_count_ckpt.{number}.gz", "iu", 1).tolist()
        if added < seen:
            # A log's last save counts only the rows of its own lap.
            if not (is_log and 0 <= added < capacity):
                raise InputError(
                    f"{counter} counts {added:,} rows, fewer than the {seen:,} before it, so "
                    "these saves are not from one run; put each run's in a folder of its own"
                )
            seen = 0
        is_log = is_log or added % capacity == capacity - 1
        spans = _new_rows(seen, added, capacity)
        moves = partial(_moves, folder, number, spans, spec)
        parts.append(Part(f"{number}/{seen}-{added}", 0, moves))
        seen = added
    # Only checkpoints from a Dopamine that is newer than the logs are taken to be on ALE's ROMs.
    is_recent = not is_log and any(folder.glob("episode_end_indices_ckpt.*"))
    is_legacy = roms == "legacy" if roms else not is_recent
    legacy_roms = needing_legacy_roms(spec.games) if is_legacy else ()
    return Logs(Env(games=spec.games, legacy_roms=legacy_roms), spec, parts)


def _new_rows(seen: int, added: int, capacity: int) -> list[range]:
    """Where the ring holds the rows that were added after the first `seen`, oldest first."""
    cursor, count = added % capacity, min(added - seen, capacity)
    # A log is saved one row before the ring's end. That old row is not worth a second pass.
    if count <= cursor or cursor == capacity - 1:
        return [range(max(0, cursor - count), cursor)]
    return [range(capacity - (count - cursor), capacity), range(cursor)]


def _path(folder: Path, name: str, number: int) -> Path:
    return folder / f"$store$_{name}_ckpt.{number}.gz"


def _moves(folder: Path, number: int, spans: list[range], spec: TaskSpec) -> Iterator[LoggedStep]:
    path = partial(_path, folder, number=number)
    actions = _numbers(path("action"), "iu")
    capacity, rows = len(actions), np.concatenate([np.arange(s.start, s.stop) for s in spans])
    actions = actions[rows]
    rewards = _numbers(path("reward"), "f", capacity)[rows]
    terminals = _numbers(path("terminal"), "ub", capacity)[rows]
    if ((actions < 0) | (actions >= spec.actions[0])).any():
        raise InputError(f"{path('action')} has actions that {spec.games[0]} lacks")
    if not np.isfinite(rewards).all():
        raise InputError(f"{path('reward')} has rewards that are not finite")

    frames = chain.from_iterable(_frames(path("observation"), capacity, s) for s in spans if s)
    window: deque[np.ndarray] = deque(maxlen=_PADDING + 1)
    held: LoggedStep | None = None  # the last row's, which waits for the frame that it led to
    ready: LoggedStep | None = None  # the one before, which is the last if `held` leads nowhere
    for row, frame in enumerate(frames):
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


def _frames(path: Path, capacity: int, rows: range) -> Iterator[np.ndarray]:
    with _opened(path) as (file, shape, dtype):
        if (shape, dtype) != ((capacity, 84, 84), np.uint8):
            raise ValueError(f"it holds {dtype} {shape}, not uint8 {(capacity, 84, 84)}")
        file.seek(file.tell() + rows.start * 84 * 84)
        for start in rows[::_CHUNK_ROWS]:
            size = min(_CHUNK_ROWS, rows.stop - start) * 84 * 84
            yield from np.frombuffer(file.read(size), np.uint8, size).reshape(-1, 84, 84)
