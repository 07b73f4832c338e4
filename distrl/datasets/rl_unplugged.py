"""Reads the Atari episodes of RL Unplugged (Gulcehre et al. 2020), which hold the DQN Replay data.

They come in two forms, each with one episode to a record. TensorFlow Datasets (TFDS) prepares
`rlu_atari_checkpoints_ordered` from the published files, which are gzipped and name their features
differently. Step t has a frame, the action taken, and the reward that followed.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import cv2
import fsspec
import numpy as np

from distrl.config.schema import Env
from distrl.datasets import tfrecord
from distrl.datasets.parts import Logs, Part
from distrl.errors import InputError
from distrl.experience import TERMINATED, TRUNCATED
from distrl.replay.logged import LoggedStep
from distrl.tasks.atari import catalog
from distrl.tasks.atari.resizing import FRAME_SHAPE
from distrl.tasks.atari.roms import needing_legacy_roms
from distrl.tasks.lookup import describe

_PUBLIC_BUCKET = re.compile(r"gc?s://rl_unplugged(/|$)")
_PUBLISHED = re.compile(r"run_(\d{1,9})-(\d{5})-of-\d{5}")
_PREPARED = re.compile(r"rlu_atari\w*-checkpoint_(\d{1,9})\.tfrecord-(\d{5})-of-(\d{5})")
_DEPTH = 4  # from TFDS's data folder: the dataset, a game's run, a version, and a file
_BLOCK_BYTES = 1 << 24  # in one request to a bucket
# A PNG gives its size from byte 12 on. That is checked before decoding, to bound the memory.
_PNG_SIZE = b"IHDR" + b"".join(side.to_bytes(4) for side in FRAME_SHAPE)


class _File(NamedTuple):
    """One file of episodes, as it was published or as TFDS prepared it."""

    game: str
    run: int
    checkpoint: int  # which million of the run's steps it is from
    shard: int
    shards: int  # of this checkpoint
    is_prepared: bool
    path: str


def find_logs(
    source: str, games: Sequence[str], runs: Collection[int], checkpoints: int | None
) -> Logs | None:
    """The chosen files under `source`, or None if it has none of this kind.

    With no `games`, it takes all, and with no `runs`, each game's first. `checkpoints` keeps only
    that many from the start of each run.
    """
    if not (files := _list_files(source)):
        return None
    chosen = _chosen(source, files, games, runs, checkpoints)
    names = tuple(dict.fromkeys(file.game for file in chosen))
    env = Env(games=names, legacy_roms=needing_legacy_roms(names))
    spec, parts = describe(env), []
    for file in chosen:
        game = names.index(file.game)
        name = f"{file.game}/{file.run}/{file.checkpoint}/{file.shard}"
        parts.append(Part(name, game, partial(_steps, source, file, spec.actions[game])))
    return Logs(env, spec, parts)


def _file_system(source: str) -> tuple[Any, str]:
    # The public bucket needs no account, so none is looked for.
    options = {"token": "anon"} if _PUBLIC_BUCKET.match(source) else {}
    return fsspec.url_to_fs(source, **options)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each kind of bucket has errors of its own
        raise InputError(f"cannot read {name}: {error}") from None


def _list_files(source: str) -> list[_File]:
    files, configs = [], {}
    with _reading(source):
        system, root = _file_system(source)
        for path in map(PurePosixPath, system.find(root, maxdepth=_DEPTH)):
            if match := _PUBLISHED.fullmatch(path.name):
                game = _game(path.parent.name, str(path))
                run, checkpoint = map(int, match.groups())
                files.append(_File(game, run, checkpoint, 0, 1, False, str(path)))
            elif match := _PREPARED.fullmatch(path.name):
                if path.parent not in configs:
                    configs[path.parent] = _game_and_run(system, path.parent)
                game, run = configs[path.parent]
                checkpoint, shard, shards = map(int, match.groups())
                files.append(_File(game, run, checkpoint, shard, shards, True, str(path)))
    return sorted(files)


def _game_and_run(system: Any, folder: PurePosixPath) -> tuple[str, int]:
    with _reading(path := str(folder / "dataset_info.json")):
        game, run = json.loads(system.cat_file(path))["configName"].split("_run_")
        return _game(game, path), int(run)


def _game(name: str, path: str) -> str:
    if (game := catalog.canonical(name)) not in catalog.ACTIONS:
        raise InputError(f"{path} is filed under {name!r}, which must be a game, such as Pong")
    return game


def _chosen(
    source: str,
    files: list[_File],
    games: Sequence[str],
    runs: Collection[int],
    checkpoints: int | None,
) -> list[_File]:
    chosen = []
    for game in games or dict.fromkeys(file.game for file in files):
        if not (own := [file for file in files if file.game == game]):
            held = ", ".join(dict.fromkeys(file.game for file in files))
            raise InputError(f"{source} has no {game}; it has {held}")
        early = [file for file in own if checkpoints is None or file.checkpoint < checkpoints]
        for run in sorted(runs) or [own[0].run]:
            if not (of_run := [file for file in early if file.run == run]):
                raise InputError(f"{source} has none of the chosen files of {game}'s run {run}")
            chosen += of_run
    found = Counter((file.game, file.run, file.checkpoint) for file in chosen)
    for file in chosen:
        if (count := found[file.game, file.run, file.checkpoint]) != file.shards:
            cure = "name a folder with one copy" if count > file.shards else "copy the rest"
            raise InputError(
                f"{source} has {count} files for checkpoint {file.checkpoint} of {file.game}'s "
                f"run {file.run}, and not {file.shards}; {cure}"
            )
    return chosen


def _steps(source: str, file: _File, actions: int) -> Iterator[LoggedStep]:
    system, _ = _file_system(source)
    options = {"block_size": _BLOCK_BYTES, "compression": None if file.is_prepared else "gzip"}
    with _reading(file.path), system.open(file.path, **options) as stream:
        is_empty = True
        for record in tfrecord.records(stream):
            is_empty = False
            yield from _episode(tfrecord.Example(record), file.is_prepared, actions)
        if is_empty:  # as a failed copy leaves it
            raise ValueError("it is empty")


def _episode(example: tfrecord.Example, is_prepared: bool, count: int) -> Iterator[LoggedStep]:
    """The steps of one record, of a game that has `count` actions."""
    if is_prepared:
        images, actions = example.strings("steps/observation"), example.integers("steps/action")
        rewards, terminal = example.floats("steps/reward"), example.integers("steps/is_terminal")
    else:
        images, actions = example.strings("observations"), example.integers("actions")
        rewards, terminal = example.floats("unclipped_rewards"), example.floats("discounts") == 0
    if not len(images) == len(actions) == len(rewards) == len(terminal) > 0:
        raise ValueError("an episode's lists are empty, or differ in length")
    if not ((actions >= 0) & (actions < count)).all():
        raise ValueError("it has actions that its game lacks")
    if not np.isfinite(rewards).all():
        raise ValueError("it has rewards that are not finite")
    first = np.zeros((4, *FRAME_SHAPE), np.uint8)
    first[-1] = frame = _decoded(images[0])
    # The frame after the last step is not stored. After a terminal step it is never used, so that
    # step and its reward are kept. Any other last step is dropped.
    kept = len(images) if terminal[-1] else len(images) - 1
    last_ends = TERMINATED if terminal[-1] else TRUNCATED
    for step, action, reward in zip(range(kept), actions.tolist(), rewards.tolist(), strict=False):
        if step + 1 < len(images):
            frame = _decoded(images[step + 1])
        ends = last_ends if step == kept - 1 else 0
        yield LoggedStep(first, action, reward, frame, ends, cut=ends == TRUNCATED)


def _decoded(png: memoryview) -> np.ndarray:
    is_frame = png[12:24] == _PNG_SIZE
    frame = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE) if is_frame else None
    if frame is None:
        raise ValueError("an observation is not an 84x84 PNG")
    return frame
