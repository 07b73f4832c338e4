"""Spreads batches over games and shards, so that many shards sample as one table would."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from distrl.experience import Samples
from distrl.replay.shard import ShardStats


@dataclass(frozen=True)
class Order:
    """Several batches' rows: which game each wants, and from which shard."""

    game: np.ndarray
    shard: np.ndarray
    scale: np.ndarray  # turns a chance within the shard into a multiple of the uniform chance

    def by_shard(self) -> dict[int, np.ndarray]:
        return {int(shard): np.flatnonzero(self.shard == shard) for shard in np.unique(self.shard)}


class Sampler:
    def __init__(
        self, batch_size: int, games_per_batch: int, importance_exponent: float, seed: int
    ) -> None:
        self._batch_size = batch_size
        self._games_per_batch = min(games_per_batch, batch_size)
        self._importance_exponent = importance_exponent
        self._rng = np.random.default_rng(seed)
        self._turn = 0

    def order(self, censuses: Mapping[int, ShardStats], batches: int) -> Order:
        """Games share each batch equally; a game's rows go to shards by their priority mass."""
        size = np.sum([census.size for census in censuses.values()], axis=0)
        mass = np.array([census.mass for census in censuses.values()]).T
        game = self._games(np.flatnonzero(size), batches)
        edges = mass.cumsum(axis=1)[game]
        total = edges[:, -1]
        column = (edges > (self._rng.random(len(game)) * total)[:, None]).argmax(axis=1)
        shard = np.array(list(censuses))[column]
        return Order(game, shard, mass[game, column] / total * size[game])

    def assemble(self, order: Order, parts: Mapping[int, Samples]) -> Samples:
        """The shards' answers in the order's row order, with importance weights."""
        rows = order.by_shard()
        samples, *others = (parts[shard] for shard in rows)
        if others:
            samples = Samples.concatenate([samples, *others])
            samples = samples[np.argsort(np.concatenate(list(rows.values())))]
        weights = (samples.weight * order.scale) ** -self._importance_exponent
        weights = weights.reshape(-1, self._batch_size)
        samples.weight = (weights / weights.max(axis=1, keepdims=True)).astype(np.float32).ravel()
        return samples

    def _games(self, held: np.ndarray, batches: int) -> np.ndarray:
        width = min(self._games_per_batch, len(held))
        turns = self._turn + np.arange(batches * width).reshape(batches, width)
        self._turn += batches * width
        # A random offset decides which games get the rows that do not divide evenly.
        seats = (self._rng.integers(width, size=(batches, 1)) + np.arange(self._batch_size)) % width
        games = held[np.take_along_axis(turns, seats, axis=1) % len(held)]
        return np.sort(games, axis=1).ravel()  # a game's rows together make one matrix product
