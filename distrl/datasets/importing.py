"""Converts other tools' logs to a dataset, for `distrl dataset import`."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from os import PathLike
from pathlib import Path

from distrl.config.schema import Env
from distrl.datasets import dqn_replay
from distrl.datasets.manifest import NAME, Tally
from distrl.datasets.recorder import Recorder
from distrl.errors import InputError
from distrl.experience import RESET
from distrl.replay.logged import LoggedStep, segments_of
from distrl.storage.folder import PARTIAL
from distrl.storage.stores import LOCK, Store, open_store, reading
from distrl.storage.writer import Writer
from distrl.tasks.lookup import describe

# Present from before an import's first file until after its last. It marks the files as ours.
_UNFINISHED = ".importing"


def import_dataset(
    source: str | PathLike[str], out: str | PathLike[str], game: str | None, n_step: int
) -> None:
    """Converts DQN Replay logs or a Minari dataset into a new dataset at `out`.

    `n_step` is the longest return that the dataset will allow. What an interrupted import left in
    `out` is replaced, and any other file there is refused.
    """
    folder = Path(source).expanduser()
    if dqn_replay.shard_numbers(folder):
        if game is None:
            raise InputError("DQN Replay logs do not name their game; pass --game")
        env = Env.model_validate({"games": [game]})
        spec = describe(env)
        moves = dqn_replay.moves(folder, spec)
    else:
        from distrl.datasets.minari_source import MinariSource  # an optional dependency

        minari = MinariSource(folder, game)
        env, spec, moves = minari.env, minari.spec, minari.moves()

    store = open_store(out)
    with ExitStack() as stack:
        with reading(store, "a dataset"):
            _check_unused(store)  # first, or the lock would litter someone's folder
            stack.enter_context(store.locked())
            _check_unused(store)  # another import may have finished meanwhile
            store.write(_UNFINISHED, b"")
            _remove_dataset(store)
        store.flush()
        writer = stack.enter_context(closing(Writer(store.location)))
        env = env.model_copy(update={"games": spec.games})
        recorder = Recorder(store, writer, "", spec, env, n_step + 1)
        try:
            for segments in segments_of(
                spec.observation, 0, n_step + 1, _tallied(moves, recorder.tallies[0])
            ):
                recorder.add(segments)
                writer.check()
            if not recorder.tallies[0].transitions:
                raise InputError(f"{folder} has no transitions")
            writer.submit(recorder.cut())
            writer.drain()
        except BaseException:
            writer.close()
            with suppress(OSError):  # the marker then stays, and the next import cleans up
                _remove_dataset(store)
                store.remove(_UNFINISHED)
            raise
        writer.submit(store.remove, _UNFINISHED)
        writer.drain()


def _check_unused(store: Store) -> None:
    """Refuses a folder that holds anything but the remains of an interrupted import."""
    names = set(store.names()) - {LOCK, PARTIAL}
    if _UNFINISHED in names:
        names = {name for name in names - {_UNFINISHED} if not _is_dataset_file(name)}
    if names:
        raise InputError(f"{store.location} is not empty; pick another --out")


def _is_dataset_file(name: str) -> bool:
    return name == NAME or bool(re.fullmatch(r"\d{9}\.safetensors|index-\d{9}\.json", name))


def _remove_dataset(store: Store) -> None:
    store.remove(NAME)  # first, so that it never lists a file that is gone
    for name in filter(_is_dataset_file, store.names()):
        store.remove(name)


def _tallied(moves: Iterable[LoggedStep], tally: Tally) -> Iterator[LoggedStep]:
    """Passes moves through, and tallies the episodes whose start and end are both in the log."""
    score, whole, first = 0.0, False, True
    for move in moves:
        if first:
            assert move.observation is not None
            score, whole = 0.0, not move.observation[:-1].any()
        score += move.reward
        first = bool(move.ends & RESET)
        if first and whole and not move.cut:
            tally.add_episode(score)
        yield move
