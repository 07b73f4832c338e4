"""Checkpoints: numbered folders of safetensors, complete once their manifest is written."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter, ValidationError

from distrl.config.schema import Config
from distrl.errors import InputError
from distrl.experience import Arrays
from distrl.storage import migrations
from distrl.storage.sealed import sealed, unsealed
from distrl.storage.stores import Store, open_store, reading
from distrl.storage.tensors import DamagedError, read_arrays, write_arrays
from distrl.tasks.spec import TaskSpec

FORMAT = 3
LATEST, BEST, SNAPSHOTS = "checkpoints", "best", "snapshots"
_MANIFEST_BYTES = 1 << 28
_LISTED_STEPS = 8


@dataclass(frozen=True)
class Checkpoint:
    """A run at one moment: its state as JSON, and named parts of arrays."""

    number: int
    state: dict[str, Any]
    parts: dict[str, Arrays]

    @cached_property
    def config(self) -> Config:
        """The settings that it was trained with."""
        return self._validated(Config, "config")

    @cached_property
    def spec(self) -> TaskSpec:
        """Its games, actions and observations."""
        return self._validated(TaskSpec, "tasks")

    @property
    def kind(self) -> str:
        """Which of a run's weights it has: latest, best or snapshot."""
        if "snapshot" in self.state:
            return "snapshot"
        return "best" if "evaluation" in self.state else "latest"

    def _validated[T](self, kind: type[T], key: str) -> T:
        try:
            return TypeAdapter(kind).validate_python(self.state.get(key))
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise InputError(f"checkpoint {self.number} has unusable {key}: {cause}") from None


def folder(number: int, root: str = LATEST) -> str:
    """A checkpoint's folder within the run directory."""
    return f"{root}/{number:06d}"


class Checkpoints:
    """The numbered checkpoints under one folder of a run directory."""

    def __init__(self, store: Store, root: str = LATEST) -> None:
        self._store, self._root = store, root
        self._damaged: set[int] = set()

    def numbers(self) -> list[int]:
        """The numbers of all folders, complete or not, oldest first."""
        found = (re.match(r"\w+/(\d+)/", name) for name in self._store.names(self._root))
        return sorted({int(match[1]) for match in found if match})

    def complete_numbers(self) -> list[int]:
        """The numbers of the folders that have a manifest, oldest first."""
        names = self._store.names(self._root)
        found = (re.fullmatch(r"\w+/(\d+)/manifest\.json", name) for name in names)
        return sorted(int(match[1]) for match in found if match)

    def latest(
        self, say: Callable[[str], object], parts: Collection[str] | None = None
    ) -> Checkpoint | None:
        """The newest sound checkpoint, with the given parts or all. Says which were passed over."""
        for number in sorted(set(self.numbers()) - self._damaged, reverse=True):
            try:
                return self.read(number, parts)
            except DamagedError as error:
                self._damaged.add(number)
                say(f"Checkpoint {number} is damaged or unfinished ({error}); falling back.")
        return None

    def peek(self) -> Checkpoint | None:
        """The newest sound manifest, with no parts and no word of those passed over."""
        return self.latest(lambda _: None, parts=())

    def read(self, number: int, parts: Collection[str] | None = None) -> Checkpoint:
        """Reads the given parts, or all. Raises `DamagedError` if any fails its checksum."""
        manifest = self._manifest(number)
        loaded = {
            part: read_arrays(self._store, f"{self._folder(number)}/{part}.safetensors", expected)
            for part, expected in manifest["parts"].items()
            if parts is None or part in parts
        }
        upgraded = migrations.upgraded_parts(loaded, manifest["state"], manifest["format"])
        return Checkpoint(number, manifest["state"], upgraded)

    def is_complete(self, number: int) -> bool:
        """Whether the checkpoint has a manifest, which is written last."""
        return f"{self._folder(number)}/manifest.json" in self._store.names(self._folder(number))

    def write(self, checkpoint: Checkpoint) -> None:
        """Writes the parts, and then the manifest."""
        where = self._folder(checkpoint.number)
        try:
            parts = {
                part: write_arrays(self._store, f"{where}/{part}.safetensors", arrays)
                for part, arrays in checkpoint.parts.items()
            }
            manifest = {"format": FORMAT, "parts": parts, "state": checkpoint.state}
            self._store.write(f"{where}/manifest.json", sealed(manifest))
        except OSError:
            self._remove(checkpoint.number)  # on a full disk, this frees room to report it
            raise

    def prune(self, keep: int) -> list[dict[str, Any]]:
        """Leaves the `keep` newest sound checkpoints, and returns their states."""
        kept: list[dict[str, Any]] = []
        for number in reversed(self.numbers()):
            try:
                if len(kept) < keep and number not in self._damaged:
                    kept.append(self._manifest(number)["state"])
                    continue
            except DamagedError:
                pass
            self._remove(number)
        return kept

    def remove_after(self, last: int) -> None:
        """Removes the checkpoints whose numbers are above `last`, and any unfinished ones."""
        kept = {number for number in self.complete_numbers() if number <= last}
        for number in set(self.numbers()) - kept:
            self._remove(number)

    def _folder(self, number: int) -> str:
        return folder(number, self._root)

    def _manifest(self, number: int) -> dict[str, Any]:
        name = f"{self._folder(number)}/manifest.json"
        try:
            manifest = unsealed(self._store.read(name, _MANIFEST_BYTES), "its manifest")
        except FileNotFoundError:
            raise DamagedError("it has no manifest") from None
        if manifest["format"] not in range(1, FORMAT + 1):
            raise InputError(
                f"{self._store.location} has a checkpoint of format {manifest['format']}, "
                f"and this distrl reads up to {FORMAT}; upgrade distrl"
            )
        return manifest | {
            "state": migrations.upgraded_state(manifest["state"], manifest["format"])
        }

    def _remove(self, number: int) -> None:
        # The manifest goes first, so that a half-removed checkpoint never claims to be complete.
        for name in sorted(
            self._store.names(self._folder(number)), key=lambda n: "manifest" not in n
        ):
            self._store.remove(name)


def read_weights(
    location: str | PathLike[str],
    say: Callable[[str], object],
    best: bool = False,
    step: float | str | None = None,
) -> Checkpoint:
    """A run's newest sound weights, the best that were evaluated, or its snapshot of a step.

    The run may be live.
    """
    store = open_store(location)
    if step is not None:
        if best:
            raise InputError("ask for the best weights or for a step's, not for both")
        with reading(store):
            return _snapshot(store, _whole_number(step))
    notes: list[str] = []
    with reading(store):
        checkpoint = Checkpoints(store, BEST).latest(notes.append) if best else None
        if best and checkpoint is None:
            notes.append("No evaluated weights were found, so these are the latest.")
        checkpoint = checkpoint or Checkpoints(store).latest(notes.append, ["weights"])
    if checkpoint is None:
        details = " ".join(note for note in notes if "damaged" in note)
        raise InputError(
            f"{store.location} is not a run directory with a checkpoint. "
            f"{details.replace('; falling back', '')}".strip()
        )
    for note in notes:
        say(note)
    return checkpoint


class WeightsName(NamedTuple):
    """Which weights of which run `run.init_from` names."""

    location: str
    best: bool = False
    step: str | None = None

    @classmethod
    def of(cls, text: str) -> Self:
        """Reads `RUN_DIR`, `RUN_DIR@best` or `RUN_DIR@STEP`. A run that is called so wins."""
        if not (parts := re.fullmatch(r"(?i)(.+)@(best|\d[\d_,.e]*)", text)):
            return cls(text)
        with reading(store := open_store(text)):
            if store.names(LATEST):
                return cls(text)
        return (
            cls(parts[1], best=True) if parts[2].lower() == "best" else cls(parts[1], step=parts[2])
        )


def list_steps(steps: Sequence[int]) -> str:
    """Steps as a user would type them, with the middle of a long list left out."""
    texts = list(map(str, steps))
    return ", ".join(texts if len(texts) <= _LISTED_STEPS else [*texts[:3], "...", *texts[-2:]])


def _whole_number(step: float | str) -> int:
    with suppress(ValueError):
        if (number := float(str(step).replace(",", ""))).is_integer() and number >= 0:
            return int(number)
    raise InputError(f"a step is a whole number, such as 100000 or 1e5, and {step!r} is not")


def _snapshot(store: Store, step: int) -> Checkpoint:
    snapshots = Checkpoints(store, SNAPSHOTS)
    if step in (steps := snapshots.complete_numbers()):
        try:
            return snapshots.read(step)
        except DamagedError as error:
            raise InputError(f"{store.location} has a damaged snapshot: {error}") from None
    if steps:
        raise InputError(
            f"{store.location} has no snapshot of step {step}; it has {list_steps(steps)}"
        )
    if not store.names(LATEST):
        raise InputError(f"{store.location} is not a run directory with a checkpoint or a snapshot")
    raise InputError(f"{store.location} has no snapshots; run.snapshot_steps=N keeps them")
