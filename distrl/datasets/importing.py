"""`distrl dataset import`: other tools' logs to a dataset."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from os import PathLike
from pathlib import Path

from distrl.config.schema import Env
from distrl.datasets import dqn_replay
from distrl.datasets.manifest import Tally
from distrl.datasets.recorder import Recorder
from distrl.errors import InputError
from distrl.experience import RESET
from distrl.replay.logged import Move, segments_of
from distrl.storage.stores import LOCK, open_store, reading
from distrl.storage.writer import Writer
from distrl.tasks.lookup import describe


def import_dataset(
    source: str | PathLike[str], out: str | PathLike[str], game: str | None, n_step: int
) -> None:
    """From DQN Replay logs or a Minari dataset. `n_step` is the longest return it will allow."""
    folder = Path(source).expanduser()
    if dqn_replay.shard_numbers(folder):
        if game is None:
            raise InputError("DQN Replay logs do not name their game; pass --game")
        env = Env.model_validate({"games": [game]})
        tasks = describe(env)
        moves = dqn_replay.moves(folder, tasks)
    else:
        from distrl.datasets.minari_source import MinariSource  # an optional dependency

        minari = MinariSource(folder, game)
        env, tasks, moves = minari.env, minari.tasks, minari.moves()

    with reading(store := open_store(out), "a dataset"):
        if set(store.names()) - {LOCK}:
            raise InputError(f"{store.location} is not empty; pick another --out")
    with store.locked(), closing(Writer(store.location)) as writer:
        env = env.model_copy(update={"games": tasks.games})
        recorder = Recorder(store, writer, "", tasks, env, n_step + 1)
        try:
            for segments in segments_of(tasks, 0, n_step + 1, _tallied(moves, recorder.tallies[0])):
                recorder.add(segments)
                writer.check()
            if not recorder.tallies[0].transitions:
                raise InputError(f"{folder} has no transitions")
            writer.submit(recorder.cut())
            writer.drain()
        except BaseException:  # leave nothing that would block the next try
            writer.close()
            for name in set(store.names()) - {LOCK}:
                store.remove(name)
            raise


def _tallied(moves: Iterable[Move], tally: Tally) -> Iterator[Move]:
    """Counts the episodes that are whole: they start with an empty history, and end."""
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
