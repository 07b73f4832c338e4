"""Writes segments as a dataset: shard files, index files and a manifest."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from distrl.config.schema import Env
from distrl.datasets.manifest import NAME, Index, Link, Manifest, Shard, Tally
from distrl.experience import PADDING, SEGMENT_STEPS, Numbered, Segments
from distrl.replay import files
from distrl.replay.segments import numbered
from distrl.storage.stores import Store
from distrl.storage.tensors import checksum, write_arrays
from distrl.storage.writer import Writer
from distrl.tasks.spec import TaskSpec

_FILE_BYTES = 4_000_000  # small, since files are the unit that a stream shuffles first
_INDEX_SHARDS = 128  # in each index file; the manifest and a checkpoint list fewer than this


class Recorder:
    """Adds segments to a dataset in the background, at a cost that does not grow with its size.

    `saved` is a state that `cut` gave. The recording then goes on from that point, and overwrites
    any files that came after it.
    """

    def __init__(
        self,
        store: Store,
        writer: Writer,
        folder: str,
        spec: TaskSpec,
        env: Env,
        lookahead: int,
        saved: dict[str, Any] | None = None,
    ) -> None:
        self._store, self._writer, self._folder = store, writer, folder
        self._spec, self._env, self._lookahead = spec, env, lookahead
        self.tallies = [Tally() for _ in spec.games]
        self._counts = np.zeros(len(spec.games), np.int64)  # of segments, by game
        self._files_written = 0
        self._unwritten: list[Numbered] = []
        self._unwritten_bytes = 0
        self._newest = Index(shards=[])  # not yet in an index file; only the writer changes it
        if saved:
            self.tallies = [Tally(**tally) for tally in saved["tallies"]]
            self._counts[:] = saved["counts"]
            self._files_written = saved["files_written"]
            self._newest = _saved_index(saved)

    def add(self, segments: Segments) -> None:
        """Records segments, and counts their transitions in `tallies`."""
        # A copy, since what comes from Ray would pin its object store.
        self._unwritten.append(
            (numbered(segments.game, self._counts), Segments.concatenate([segments]))
        )
        self._unwritten_bytes += segments.frames.joined.nbytes + 2 * segments.rewards.nbytes
        if self._unwritten_bytes >= _FILE_BYTES:
            self.flush()
        real = ((segments.ends[:, :SEGMENT_STEPS] & PADDING) == 0).sum(axis=1)
        for tally, count in zip(self.tallies, np.bincount(segments.game, real), strict=False):
            tally.transitions += int(count)

    def cut(self) -> Callable[[], dict[str, Any]]:
        """Returns a job for the writer that publishes the dataset as it is at this call.

        The job writes the manifest, and returns the state from which a recorder can resume.
        """
        self.flush()
        tallies = [tally.model_copy() for tally in self.tallies]
        state = {"files_written": self._files_written, "counts": self._counts.tolist()}
        # Taken in the writer's order, since more files may be written before the job runs.
        taken: list[Index] = []
        self._writer.submit(lambda: taken.append(self._write_full_indexes()))

        def publish() -> dict[str, Any]:
            (index,) = taken
            manifest = Manifest(
                tasks=self._spec,
                env=self._env,
                lookahead=self._lookahead,
                tallies=tallies,
                shards=index.shards,
                earlier=index.earlier,
            )
            self._store.write(self._folder + NAME, manifest.to_bytes())
            return state | manifest.model_dump(include={"tallies", "shards", "earlier"})

        return publish

    def flush(self) -> None:
        """Ends the current shard file, if anything has been added to it."""
        if self._unwritten:
            self._files_written += 1
            name = f"{self._files_written:09d}.safetensors"
            self._writer.submit(self._write_shard, name, self._unwritten)
            self._unwritten, self._unwritten_bytes = [], 0

    def _write_shard(self, name: str, parts: list[Numbered]) -> None:
        numbers, pieces = zip(*parts, strict=True)
        segments = Segments.concatenate(pieces)
        arrays = files.pack(np.concatenate(numbers), segments)
        shard = Shard(
            name=name,
            sha256=write_arrays(self._store, self._folder + name, arrays),
            segments=np.bincount(segments.game, minlength=len(self._spec.games)).tolist(),
        )
        self._newest = Index(shards=[*self._newest.shards, shard], earlier=self._newest.earlier)
        self._write_full_indexes()

    def _write_full_indexes(self) -> Index:
        """Moves shards to index files while they fill one, and returns the list of the rest."""
        shards, earlier = self._newest.shards, self._newest.earlier
        while len(shards) >= _INDEX_SHARDS:
            full, shards = shards[:_INDEX_SHARDS], shards[_INDEX_SHARDS:]
            data = Index(shards=full, earlier=earlier).model_dump_json().encode()
            name = f"index-{PurePosixPath(full[-1].name).stem}.json"
            self._store.write(self._folder + name, data)
            earlier = Link(name=name, sha256=checksum(data))
        self._newest = Index(shards=shards, earlier=earlier)
        return self._newest


def _saved_index(saved: dict[str, Any]) -> Index:
    if "files" not in saved:
        return Index(shards=saved["shards"], earlier=saved["earlier"])
    # With datasets of format 1, a checkpoint listed every file, with running totals of segments.
    shards, before = [], [0] * len(saved["counts"])
    for file in saved["files"]:
        name, segments = PurePosixPath(file["name"]).name, np.subtract(file["last"], before)
        shards.append(Shard(name=name, sha256=file["sha256"], segments=segments.tolist()))
        before = file["last"]
    return Index(shards=shards)
