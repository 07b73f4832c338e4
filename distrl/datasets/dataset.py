"""A dataset that is open for reading. It may come from anyone, so every file is checked."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np

from distrl.config.schema import Config
from distrl.datasets.manifest import MAX_BYTES, NAME, Manifest, Shard
from distrl.errors import InputError
from distrl.experience import SEGMENT_STEPS, Segments, TaskSpec
from distrl.plugins import is_path
from distrl.replay import files
from distrl.storage.stores import open_store, reading
from distrl.storage.tensors import DamagedError, read_arrays

IN_RUN = "dataset/"
_CHECKED_AHEAD = 2_000_000  # transitions; the files past these are checked as they are read


class Dataset:
    def __init__(self, location: str | PathLike[str]) -> None:
        """`location` is a dataset's folder, or that of a run that recorded one."""
        self._store = store = open_store(location)
        self.location = store.location
        with reading(store, "a dataset"):
            self._folder = IN_RUN if store.names(IN_RUN) else ""
            self._present = set(store.names(self._folder))
            if self._folder + NAME not in self._present:
                raise InputError(
                    f"{self.location} has no {NAME}; record one with data.record=true, "
                    "or see `distrl dataset import`"
                )
            data = store.read(self._folder + NAME, MAX_BYTES)
        self.manifest = Manifest.from_bytes(data, self._path(NAME))

    def read(self, shard: Shard) -> Segments:
        tasks = self.manifest.tasks
        try:
            arrays = read_arrays(self._store, self._folder + shard.name, shard.sha256, MAX_BYTES)
        except DamagedError as error:
            raise InputError(f"the dataset {self.location} is damaged: {error}") from None
        if (fault := files.fault(arrays, tasks, self.manifest.lookahead)) is None:
            _, segments = files.unpack(arrays)
            if np.bincount(segments.game, minlength=len(tasks.games)).tolist() == shard.segments:
                return segments
            fault = f"it has other segments than {NAME} says"
        raise InputError(f"{self._path(shard.name)} is not a sound shard: {fault}")

    def check(self, transitions: float = np.inf) -> None:
        """That every file is there, and that those of the first `transitions` are sound."""
        for shard in self.manifest.shards:
            if transitions > 0 or self._folder + shard.name not in self._present:
                transitions -= len(self.read(shard)) * SEGMENT_STEPS

    def info(self) -> dict[str, Any]:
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

    def _path(self, name: str) -> str:
        return f"{self.location}/{self._folder}{name}"


def with_logged_env(config: Config, datasets: Sequence[Dataset]) -> Config:
    """Env settings that nothing has set are those that the data was made with."""
    if not datasets:
        return config
    games = dict.fromkeys(game for dataset in datasets for game in dataset.manifest.tasks.games)
    logged = dict(datasets[0].manifest.env) | {"games": tuple(games)}
    unset = {key: v for key, v in logged.items() if key not in config.env.model_fields_set}
    filled = config.with_values(env=unset)
    if foreign := set(filter(is_path, filled.env.games)) - set(config.env.games):
        raise InputError(
            f"the data was made with the env {min(foreign)}, which would be imported; "
            "if you trust it, name it in env.games"
        )
    return filled


def check_fit(config: Config, tasks: TaskSpec, datasets: Sequence[Dataset]) -> None:
    """Refuses datasets that this run cannot learn from."""
    held: dict[str, int] = {}
    for dataset in datasets:
        manifest, where = dataset.manifest, dataset.location
        theirs = manifest.tasks
        if not (shared := [game for game in theirs.games if game in tasks.games]):
            raise InputError(f"{where} has none of env.games; it has {', '.join(theirs.games)}")
        for game in shared:
            mine, at = tasks.games.index(game), theirs.games.index(game)
            found = theirs.kind, theirs.size, theirs.actions[at]
            if found != (tasks.kind, tasks.size, tasks.actions[mine]):
                raise InputError(f"{where} has other observations or actions than {game}'s")
            held[game] = held.get(game, 0) + manifest.tallies[at].transitions
        if config.run.agent == "deep" and (over := config.lookahead - manifest.lookahead) > 0:
            raise InputError(
                f"{where} does not look far enough ahead for replay.n_step={config.replay.n_step}; "
                f"the most is {config.replay.n_step - over}"
            )
        dataset.check(_CHECKED_AHEAD / len(datasets))
    if datasets and (lacking := [game for game in tasks.games if not held.get(game)]):
        raise InputError(f"data.paths has no {lacking[0]}; set env.games to games that it has")
