"""A dataset that is open for reading. It may come from anyone, so every file is checked."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
from pydantic import ValidationError

from distrl.config.schema import Config
from distrl.datasets.manifest import MAX_BYTES, NAME, UNFINISHED, Index, Manifest, Shard, not_valid
from distrl.errors import InputError
from distrl.experience import SEGMENT_STEPS, Blobs, Segments
from distrl.replay import codec, files
from distrl.storage.stores import open_store, reading
from distrl.storage.tensors import DamagedError, checksum, read_arrays
from distrl.tasks.spec import ObservationSpec, TaskSpec

IN_RUN = "dataset/"
_CHECKED_AHEAD = 2_000_000  # transitions; the files past these are checked as they are read
_CHECKED_BYTES = 1 << 24  # of frames that are decoded at once


class Dataset:
    """A dataset opened from its folder, or from the directory of a run that recorded one.

    `manifest.shards` lists every shard file, including those that index files name.
    """

    def __init__(self, location: str | PathLike[str]) -> None:
        self._store = store = open_store(location)
        self.location = store.location
        with reading(store, "a dataset"):
            self._folder = IN_RUN if store.names(IN_RUN) else ""
            self._present = set(store.names(self._folder))
            if UNFINISHED in self._present:
                raise InputError(f"the import into {self.location} is unfinished; run it again")
            if self._folder + NAME not in self._present:
                raise InputError(
                    f"{self.location} has no {NAME}; record one with data.record=true, "
                    "or see `distrl dataset import`"
                )
            data = store.read(self._folder + NAME, MAX_BYTES)
            self.manifest = self._with_all_shards(Manifest.from_bytes(data, self._path(NAME)))

    def read(self, shard: Shard) -> Segments:
        """Returns a shard file's segments, and raises `InputError` if the file is unsound."""
        spec = self.manifest.tasks
        try:
            arrays = read_arrays(self._store, self._folder + shard.name, shard.sha256, MAX_BYTES)
        except DamagedError as error:
            raise InputError(f"the dataset {self.location} is damaged: {error}") from None
        if (fault := files.fault(arrays, spec, self.manifest.lookahead)) is None:
            _, segments = files.unpack(arrays)
            if np.bincount(segments.game, minlength=len(spec.games)).tolist() != shard.segments:
                fault = f"it has other segments than {NAME} says"
            elif not _are_finite(segments.frames, spec.observation):
                fault = "it has an observation that is not finite, or cannot be decoded"
            else:
                return segments
        raise InputError(f"{self._path(shard.name)} is not a sound shard: {fault}")

    def check(self, transitions: float = np.inf) -> None:
        """Checks that every file exists, and that those of the first `transitions` are sound."""
        for shard in self.manifest.shards:
            if transitions > 0 or self._folder + shard.name not in self._present:
                transitions -= len(self.read(shard)) * SEGMENT_STEPS

    def info(self) -> dict[str, Any]:
        """Returns the totals that `distrl dataset info` prints."""
        manifest = self.manifest
        games = {
            game: tally.model_dump(exclude={"score_sum"}) | {"mean_score": tally.mean_score}
            for game, tally in zip(manifest.tasks.games, manifest.tallies, strict=True)
        }
        return {
            "transitions": sum(tally.transitions for tally in manifest.tallies),
            "files": len(manifest.shards),
            "max_n_step": manifest.lookahead,
            "games": games,
        }

    def _with_all_shards(self, manifest: Manifest) -> Manifest:
        lists, link, allowance = [manifest.shards], manifest.earlier, MAX_BYTES
        while link:
            path = self._path(link.name)
            if self._folder + link.name not in self._present:
                raise InputError(f"{path} is missing")
            data = self._store.read(self._folder + link.name, allowance + 1)
            allowance -= len(data)
            if allowance < 0 or checksum(data) != link.sha256:
                raise InputError(f"{path} is damaged: it fails its checksum, or is too large")
            try:
                index = Index.model_validate_json(data)
            except ValidationError as error:
                raise not_valid(path, error) from None
            if any(len(shard.segments) != len(manifest.tallies) for shard in index.shards):
                raise InputError(f"{path} is not valid: it lacks one entry for each game")
            lists.append(index.shards)
            link = index.earlier
        shards = [shard for each in reversed(lists) for shard in each]
        return manifest.model_copy(update={"shards": shards, "earlier": None})

    def _path(self, name: str) -> str:
        return f"{self.location}/{self._folder}{name}"


def _are_finite(frames: Blobs, layout: ObservationSpec) -> bool:
    if not layout.floats(layout.frames(1)):
        return True
    sizes = codec.declared_sizes(frames)
    count = max(1, _CHECKED_BYTES // int(sizes.max(initial=1)))
    for start in range(0, len(sizes), count):
        stop = min(start + count, len(sizes))
        decoded = np.zeros(sizes[start:stop].sum(), np.uint8)
        try:
            codec.decode(frames[start:stop].joined, decoded)
        except (RuntimeError, ValueError):
            return False
        floats = layout.floats(decoded.view(layout.dtype).reshape(-1, *layout.frame_shape))
        if not all(np.isfinite(values).all() for values in floats):
            return False
    return True


def check_fit(config: Config, spec: TaskSpec, datasets: Sequence[Dataset]) -> None:
    """Raises `InputError` for datasets that this run cannot learn from."""
    held: dict[str, int] = {}
    for dataset in datasets:
        manifest, where = dataset.manifest, dataset.location
        theirs = manifest.tasks
        if not (shared := [game for game in theirs.games if game in spec.games]):
            raise InputError(f"{where} has none of env.games; it has {', '.join(theirs.games)}")
        for game in shared:
            mine, at = spec.games.index(game), theirs.games.index(game)
            found = theirs.observation, theirs.actions[at]
            differ = theirs.spaces and spec.spaces and theirs.spaces[at] != spec.spaces[mine]
            if differ or found != (spec.observation, spec.actions[mine]):
                raise InputError(f"{where} has other observations or actions than {game}'s")
            if theirs.vocabulary != spec.vocabulary:
                raise InputError(f"{where} was made with other words than env.kwargs.words has")
            held[game] = held.get(game, 0) + manifest.tallies[at].transitions
        if config.run.agent == "deep" and (over := config.lookahead - manifest.lookahead) > 0:
            raise InputError(
                f"{where} does not look far enough ahead for replay.n_step={config.replay.n_step}; "
                f"the most is {config.replay.n_step - over}"
            )
        dataset.check(_CHECKED_AHEAD / len(datasets))
    if datasets and (lacking := [game for game in spec.games if not held.get(game)]):
        raise InputError(f"data.paths has no {lacking[0]}; set env.games to games that it has")
