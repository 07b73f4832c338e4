"""Converts other tools' logs to a dataset, for `distrl dataset import`."""

import os
import re
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from os import PathLike
from pathlib import Path
from typing import Any

from distrl.datasets.manifest import NAME, UNFINISHED
from distrl.datasets.parts import Job, Logs, Piece, converted
from distrl.datasets.recorder import Recorder
from distrl.datasets.sources import Choices, open_logs
from distrl.errors import InputError
from distrl.storage.folder import PARTIAL
from distrl.storage.sealed import sealed, unsealed
from distrl.storage.stores import LOCK, Store, open_store, reading
from distrl.storage.writer import Writer

_SAVE_SECONDS = 10
_NUMBERED = re.compile(r"(\d{9})\.safetensors|index-(\d{9})\.json")


def import_dataset(
    source: str | PathLike[str],
    out: str | PathLike[str],
    game: str | None,
    n_step: int,
    choices: Choices | None = None,
    cores: int = 1,
    say: Callable[[str], object] = lambda _: None,
) -> None:
    """Converts RL Unplugged episodes, DQN Replay logs or a Minari dataset to a dataset at `out`.

    `n_step` is the longest return that the dataset will allow. An interrupted import in `out` is
    continued, and any other file there is refused.
    """
    source = os.fspath(source)
    choices = choices or Choices()
    logs, store = open_logs(source, game, choices), open_store(out)
    recipe = _recipe(source, logs, n_step, choices)
    with ExitStack() as stack:
        with reading(store, "a dataset"):
            _check_unused(store)  # first, or the lock would litter someone's folder
            stack.enter_context(store.locked())
            _check_unused(store)  # another import may have finished meanwhile
            saved = _saved_state(store, recipe, logs)
            if not saved:
                store.write(UNFINISHED, b"")
            _remove_files(store, saved["recorder"]["files_written"] if saved else 0)
        store.flush()
        writer = stack.enter_context(closing(Writer(store.location)))
        progress = _Import(logs, n_step + 1, store, writer, recipe, saved)
        try:
            progress.run(cores, say)
        except BaseException:
            writer.close()
            if progress.has_saved:
                say("What was imported so far is kept. Run the same command again to go on.")
            else:
                with suppress(OSError):  # the marker then stays, and the next import cleans up
                    _remove_files(store, 0)
                    store.remove(UNFINISHED)
            raise
        writer.submit(store.remove, UNFINISHED)
        writer.drain()


class _Import:
    """One launch of an import. Now and then it saves, in the marker, how far each part has got."""

    def __init__(
        self,
        logs: Logs,
        lookahead: int,
        store: Store,
        writer: Writer,
        recipe: dict[str, Any],
        saved: dict[str, Any],
    ) -> None:
        self._logs, self._lookahead, self._recipe = logs, lookahead, recipe
        self._store, self._writer = store, writer
        env = logs.env.model_copy(update={"games": logs.spec.games})
        state = saved.get("recorder")
        self._recorder = Recorder(store, writer, "", logs.spec, env, lookahead, state)
        # Both by the parts' names, so that the user may delete a damaged file and go on.
        self._segments: dict[str, int] = saved.get("parts", {part.name: 0 for part in logs.parts})
        self._finished: set[str] = set(saved.get("finished", ()))
        self.has_saved = bool(saved)

    def run(self, cores: int, say: Callable[[str], object]) -> None:
        """Converts what is left, and writes the manifest."""
        logs, saved_at = self._logs, time.monotonic()
        jobs = [
            Job(number, part, logs.spec.observation, self._lookahead, self._segments[part.name])
            for number, part in enumerate(logs.parts)
            if part.name not in self._finished
        ]
        with closing(converted(jobs, cores)) as pieces:
            for piece in pieces:
                self._record(piece)
                if time.monotonic() - saved_at >= _SAVE_SECONDS:
                    self._save()
                    saved_at = time.monotonic()
                    transitions = sum(tally.transitions for tally in self._recorder.tallies)
                    files = f"{len(self._finished):,} of {len(logs.parts):,} files"
                    say(f"Imported {transitions:,} transitions, and finished {files}.")
        for game, tally in zip(logs.spec.games, self._recorder.tallies, strict=True):
            if not tally.transitions:
                raise InputError(f"{self._recipe['source']} has no transitions of {game}")
        self._writer.submit(self._recorder.cut())
        self._writer.drain()

    def _record(self, piece: Piece) -> None:
        part = self._logs.parts[piece.number]
        if piece.segments is None:
            self._finished.add(part.name)
        else:
            self._recorder.add(piece.segments)
            self._segments[part.name] += len(piece.segments)
        for score in piece.scores:
            self._recorder.tallies[part.game].add_episode(score)
        self._writer.check()

    def _save(self) -> None:
        publish = self._recorder.cut()
        state: dict[str, Any] = {"recipe": self._recipe, "parts": dict(self._segments)}
        state["finished"] = sorted(self._finished)

        def write() -> None:
            self._store.write(UNFINISHED, sealed(state | {"recorder": publish()}))
            self.has_saved = True

        self._writer.submit(write)


def _recipe(source: str, logs: Logs, n_step: int, choices: Choices) -> dict[str, Any]:
    """What must be the same for one launch to continue another, under names for a message."""
    path = Path(source).expanduser()
    return {
        "source": str(path.resolve()) if path.exists() else source.rstrip("/"),
        "--n-step": n_step,
        "--runs": sorted(set(choices.runs)),
        "--checkpoints": choices.checkpoints,
        "env": logs.env.model_dump(mode="json"),
    }


def _saved_state(store: Store, recipe: dict[str, Any], logs: Logs) -> dict[str, Any]:
    """How far an earlier launch got. It is empty if none saved anything."""
    if UNFINISHED not in store.names() or not (data := store.read(UNFINISHED)):
        return {}
    state = unsealed(data, UNFINISHED)
    changed = [key for key, value in recipe.items() if state["recipe"].get(key) != value]
    if any(part.name not in state.get("parts", ()) for part in logs.parts):
        changed.append("choice of files")
    if changed:
        raise InputError(
            f"{store.location} holds an unfinished import with another {changed[0]}; "
            "run that command again, delete the folder, or pick another --out"
        )
    return state


def _check_unused(store: Store) -> None:
    """Refuses a folder that holds anything but the files of an interrupted import."""
    names = set(store.names()) - {LOCK, PARTIAL}
    if UNFINISHED in names:
        names = {name for name in names - {UNFINISHED, NAME} if not _NUMBERED.fullmatch(name)}
    if names:
        raise InputError(f"{store.location} is not empty; pick another --out")


def _remove_files(store: Store, kept: int) -> None:
    """Removes the manifest, and the shard and index files that are numbered above `kept`."""
    store.remove(NAME)  # first, so that it never lists a file that is gone
    for name in store.names():
        if (match := _NUMBERED.fullmatch(name)) and int(match[1] or match[2]) > kept:
            store.remove(name)
