"""Writes segments as a dataset: the replay's own files, all kept, and a manifest."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from distrl.config.schema import Env
from distrl.datasets.manifest import NAME, Manifest, Shard, Tally
from distrl.experience import PADDING, SEGMENT_STEPS, Segments, TaskSpec
from distrl.storage.replay_log import ReplayLog
from distrl.storage.stores import Store
from distrl.storage.writer import Writer

_FILE_BYTES = 4_000_000  # small, since files are the unit that a stream shuffles first
_ENDLESS = 2**62


class Recorder:
    def __init__(
        self,
        store: Store,
        writer: Writer,
        folder: str,
        tasks: TaskSpec,
        env: Env,
        lookahead: int,
        saved: dict[str, Any] | None = None,
    ) -> None:
        self._store, self._folder = store, folder
        self._empty = Manifest(
            tasks=tasks,
            env=env,
            lookahead=lookahead,
            tallies=[Tally(**t) for t in (saved["tallies"] if saved else [{}] * len(tasks.games))],
            shards=[],
        )
        self.tallies = self._empty.tallies
        self._log = ReplayLog(store, writer, folder, len(tasks.games), _ENDLESS, saved, _FILE_BYTES)

    def add(self, segments: Segments) -> None:
        self._log.append(segments)
        real = ((segments.ends[:, :SEGMENT_STEPS] & PADDING) == 0).sum(axis=1)
        for tally, count in zip(self.tallies, np.bincount(segments.game, real), strict=False):
            tally.transitions += int(count)

    def cut(self) -> Callable[[], dict[str, Any]]:
        """Marks the present. On the writer's thread, the result writes the manifest for it."""
        log, manifest = self._log.cut(), self._empty.model_copy(deep=True)

        def write() -> dict[str, Any]:
            state, before = log(), [0] * len(self.tallies)
            for file in state["files"]:
                segments, before = np.subtract(file["last"], before).tolist(), file["last"]
                name = PurePosixPath(file["name"]).name
                manifest.shards.append(Shard(name=name, sha256=file["sha256"], segments=segments))
            self._store.write(self._folder + NAME, manifest.to_bytes())
            return state | {"tallies": [tally.model_dump() for tally in manifest.tallies]}

        return write
