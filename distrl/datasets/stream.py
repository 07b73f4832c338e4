"""Reads datasets in a shuffled order, a slice at a time, in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distrl.config.schema import Config
from distrl.datasets.dataset import Dataset
from distrl.datasets.manifest import Shard
from distrl.experience import Segments
from distrl.tasks.spec import TaskSpec

_OPEN_FILES = 16
_SLICE_SEGMENTS = 128


class _File(NamedTuple):
    dataset: Dataset
    shard: Shard
    games: np.ndarray  # the run's index for each of the dataset's games, or -1
    kept: np.ndarray  # segments that the run uses, by the dataset's games


class Stream:
    """Part `index` of `parts` of the datasets. Its rewards are clipped, and then made noisy."""

    def __init__(
        self,
        datasets: Sequence[Dataset],
        spec: TaskSpec,
        config: Config,
        seed: int,
        index: int = 0,
        parts: int = 1,
    ) -> None:
        self._config, self._rng = config, np.random.default_rng(seed)
        self._files = list(_files(datasets, spec, config.data.fraction))[index::parts]
        self.segments = np.zeros(len(spec.games), np.int64)  # of each game, in one pass
        for file in self._files:
            np.add.at(self.segments, file.games, file.kept)

    def slices(self) -> Iterator[Segments]:
        """Yields shuffled slices without end, one pass over the data after another."""
        while self._files:
            yield from self._one_pass()

    def _one_pass(self) -> Iterator[Segments]:
        """Every segment once. Files open in random order, and slices come from any open one."""
        waiting = [self._files[i] for i in self._rng.permutation(len(self._files))]
        opened: list[Segments] = []
        while waiting or opened:
            while waiting and len(opened) < _OPEN_FILES:
                opened.append(self._read(waiting.pop()))
            segments = opened.pop(self._rng.integers(len(opened)))
            if len(segments) > _SLICE_SEGMENTS:
                opened.append(segments[_SLICE_SEGMENTS:])
            yield Segments.concatenate([segments[:_SLICE_SEGMENTS]])  # apart from the whole file

    def _read(self, file: _File) -> Segments:
        config, segments = self._config, file.dataset.read(file.shard)
        # By the file and the run alone, so that every pass and launch sees the same data.
        fixed = np.random.default_rng([config.run.seed, int(file.shard.sha256[:16], 16)])
        rewards = segments.rewards.clip(-1, 1) if config.replay.clip_rewards else segments.rewards
        rewards = rewards + config.data.reward_noise * fixed.random(rewards.shape, np.float32)
        rows = [
            fixed.permutation(np.flatnonzero(segments.game == game))[:kept]
            for game, kept in enumerate(file.kept)
        ]
        segments = replace(segments, game=file.games[segments.game], rewards=rewards)
        return segments[self._rng.permutation(np.concatenate(rows))]


def _files(datasets: Sequence[Dataset], spec: TaskSpec, fraction: float) -> Iterator[_File]:
    for dataset in datasets:
        manifest = dataset.manifest
        index = [spec.games.index(g) if g in spec.games else -1 for g in manifest.tasks.games]
        games = np.array(index, np.int16)
        counts = np.where(games >= 0, [shard.segments for shard in manifest.shards], 0)
        # Rounded as a running total, so that small files do not skew the share.
        kept = np.diff(np.ceil(counts.cumsum(axis=0) * fraction), axis=0, prepend=0).astype(int)
        for shard, of_shard in zip(manifest.shards, kept, strict=True):
            if of_shard.any():
                yield _File(dataset, shard, games, of_shard)
