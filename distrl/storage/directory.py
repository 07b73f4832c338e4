"""A run directory that is open for training."""

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any

from distrl.config.loading import flatten, to_yaml
from distrl.config.schema import Config
from distrl.config.traits import FIXED, KEPT, NOT_KEPT, among
from distrl.errors import InputError
from distrl.experience import Arrays
from distrl.plugins import is_path
from distrl.storage.checkpoints import BEST, SNAPSHOTS, Checkpoint, Checkpoints, folder
from distrl.storage.stores import LOCK, Store, reading
from distrl.storage.writer import Writer

FORMAT = 3
CONFIG, SUMMARY, PROGRESS, LOG = "config.yaml", "summary.json", "progress.json", "train.log"

_LITTER = {LOCK, ".partial", ".DS_Store"}


@contextmanager
def open_directory(
    store: Store, config: Config, say: Callable[[str], object]
) -> Iterator["RunDirectory"]:
    """Locks and opens a run directory. Check it first, or the lock may litter someone's folder."""
    with ExitStack() as stack:
        with reading(store):
            stack.enter_context(store.locked())
            check_directory(store, config)
            directory = RunDirectory(store, config, say)
        stack.callback(directory.writer.close)
        yield directory


def check_directory(store: Store, config: Config) -> None:
    """Refuses a directory that is neither empty nor this same run's."""
    with reading(store):
        _check(store, config)


def _check(store: Store, config: Config) -> None:
    names = set(store.names()) - _LITTER
    if names and not (summary := read_summary(store)).get("format"):
        raise InputError(f"{store.location} holds other files than a run's; pick another --run-dir")
    if names and summary["format"] not in range(1, FORMAT + 1):
        raise InputError(f"{store.location} was written by a newer distrl; upgrade distrl")
    if checkpoint := Checkpoints(store).peek():
        check_same_run(store.location, checkpoint.config, config)


def saved_settings(store: Store) -> dict[str, Any]:
    """The settings that a run which resumes takes from its checkpoint. A new run has none."""
    with reading(store):
        checkpoint = Checkpoints(store).peek()
    if checkpoint is None:
        return {}
    saved = flatten(checkpoint.config.flat())
    # An import path is never taken from a file that the user did not give.
    settings = [item for item in saved.items() if not is_path(str(item[1]))]
    return {k: v for k, v in settings if among(k, KEPT) and not among(k, NOT_KEPT)}


def check_same_run(location: str, saved: Config, config: Config) -> None:
    """Refuses settings that the saved weights or replay would not fit."""
    before = saved.flat()
    if saved.offline != config.offline:
        kind = "an offline" if saved.offline else "an online"
        raise InputError(f"{location} holds {kind} run, so data.paths cannot change like this")
    for key, value in config.flat().items():
        if among(key, FIXED) and value != before[key]:
            raise InputError(
                f"{location} holds a run with {key}={before[key]}, which cannot change to {value}. "
                "Pick another --run-dir; run.init_from can start it from this run's weights."
            )


def mark_failed(store: Store, cause: str) -> None:
    """Records the failure of a run whose process was lost before it could do that itself."""
    with reading(store):
        if (summary := read_summary(store)).get("status") == "running":
            with store.locked():  # which refuses if another launch is the one running
                store.write(SUMMARY, _json(summary | {"status": "failed", "error": cause}))


def read_summary(store: Store) -> dict[str, Any]:
    """What summary.json holds. It is empty if the directory is not a run's."""
    try:
        return dict(json.loads(store.read(SUMMARY)))
    except (FileNotFoundError, ValueError, TypeError):
        checkpoints = Checkpoints(store)
        return (
            {"format": FORMAT} if any(map(checkpoints.is_complete, checkpoints.numbers())) else {}
        )


class RunDirectory:
    """A run's files. `resumed` is the checkpoint that this launch goes on from, if any."""

    def __init__(self, store: Store, config: Config, say: Callable[[str], object]) -> None:
        self.store = store
        self.writer = Writer(store.location)
        self.summary = read_summary(store)
        self._config = config
        self._say = say
        self._checkpoints, self._best = Checkpoints(store), Checkpoints(store, BEST)
        self._snapshots = Checkpoints(store, SNAPSHOTS)
        numbers = self._checkpoints.numbers()
        self._number = max(numbers, default=0)
        self._saving: Future[None] | None = None
        self.notes: list[str] = []
        self.resumed = self._checkpoints.latest(self.notes.append)
        if self.resumed:
            check_same_run(store.location, self.resumed.config, config)
        elif self.summary.get("checkpoint") or any(map(self._checkpoints.is_complete, numbers)):
            raise InputError(
                f"{store.location} has no sound checkpoint to resume from; pick another --run-dir. "
                + " ".join(self.notes).replace("; falling back", "")
            )

    def write_first_summary(self) -> None:
        """Marks a new directory as a run's, before any other file could make it look foreign."""
        if not self.summary:
            self.write_summary({"status": "running"})

    def begin(self, summary: dict[str, Any]) -> None:
        """Writes a launch's first summary, its config and its notes."""
        self.write_summary(summary | {"checkpoint": self.resumed and folder(self.resumed.number)})
        self.writer.submit(self.store.write, CONFIG, to_yaml(self._config).encode())
        for note in self.notes:
            self.log(note)

    def log(self, text: str) -> None:
        """Tells the user, and writes to the log file."""
        self.record(text)
        self._say(text)

    def record(self, text: str) -> None:
        """Writes to the log file alone."""
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {text}\n"
        self.writer.submit(self.store.append, LOG, line.encode(errors="replace"))

    def write_summary(self, summary: dict[str, Any]) -> None:
        """Replaces summary.json."""
        self.summary = {"format": FORMAT, "checkpoint": self.summary.get("checkpoint")} | summary
        self.writer.submit(self.store.write, SUMMARY, _json(self.summary))

    def write_progress(self, progress: dict[str, Any]) -> None:
        """Replaces progress.json, which says where a live run stands between its checkpoints."""
        self.writer.submit(self.store.write, PROGRESS, _json(progress))

    def write_failure(self, summary: dict[str, Any]) -> None:
        """Writes the summary without the writer, which skips everything after an error."""
        self.writer.close()
        self.summary = {"format": FORMAT, "checkpoint": read_summary(self.store).get("checkpoint")}
        self.summary |= summary
        self.store.write(SUMMARY, _json(self.summary))

    def latest_parts(self, say: Callable[[str], object]) -> dict[str, Arrays]:
        """The parts of the newest sound checkpoint, if any. Any thread may call this."""
        if self._saving is not None:
            self._saving.result()
        checkpoint = self._checkpoints.latest(say)
        return checkpoint.parts if checkpoint else {}

    def save(
        self,
        state: dict[str, Any],
        parts: dict[str, Arrays],
        cuts: Callable[[], dict[str, Any]],
    ) -> Future[None]:
        """Writes a checkpoint in the background, then prunes. `cuts` gives the logs' states."""
        self._number += 1
        number = self._number

        def write() -> None:
            whole = state | cuts()
            self._checkpoints.write(Checkpoint(number, whole, parts))
            kept = self._checkpoints.prune(self._config.run.keep_checkpoints)
            needed = {f["name"] for saved in kept for log in saved["replay"] for f in log["files"]}
            for name in set(self.store.names("replay")) - needed:
                self.store.remove(name)

        self._saving = self.writer.submit(write)
        self.write_summary(state["summary"] | {"checkpoint": folder(number)})
        return self._saving

    def best(self) -> dict[str, Any] | None:
        """The evaluation of the weights that are kept as the best."""
        if not self.resumed:  # they would be from a launch that has been forgotten
            self._best.prune(keep=0)
        checkpoint = self._best.latest(self.notes.append)
        return checkpoint.state["evaluation"] if checkpoint else None

    def save_best(self, state: dict[str, Any], weights: Arrays) -> None:
        """Replaces the best weights."""

        def write() -> None:
            number = max(self._best.numbers(), default=0) + 1
            self._best.write(Checkpoint(number, state, {"weights": weights}))
            self._best.prune(keep=1)

        self.writer.submit(write)

    def snapshots_up_to(self, step: int) -> list[int]:
        """Returns the steps that have snapshots, after removing those past the one given.

        They come from work that a killed launch lost, which this launch does again.
        """
        self._snapshots.remove_after(step)
        return self._snapshots.complete_numbers()

    def save_snapshot(self, step: int, state: dict[str, Any], weights: Arrays) -> None:
        """Keeps these weights as the snapshot of a step."""
        snapshot = Checkpoint(step, state | {"snapshot": step}, {"weights": weights})
        self.writer.submit(self._snapshots.write, snapshot)


def _json(summary: dict[str, Any]) -> bytes:
    return json.dumps(summary, indent=2).encode() + b"\n"
