import tracemalloc

import numpy as np
import pytest

from distrl.config.schema import Replay
from distrl.experience import Blobs, Rollout, Segments
from distrl.replay.shard import Request, Shard


def shard(games=1, **settings):
    return Shard(games, Replay(n_step=1, **settings), index=0, seed=0)


def insert(into, numbers, game=0, size=1):
    """A segment's frames spell its number."""
    count = len(numbers)
    zeros = [np.zeros((count, 8), kind) for kind in (np.int16, np.float32, np.uint8)]
    frames = Blobs.of([str(number).encode() * size for number in numbers])
    segments = Segments(np.full(count, game), np.zeros(count, int), *zeros, frames)
    return into.insert([np.array(numbers)], Rollout(segments))


def read_all(held, games=1, newest=10**6, most=10**6, **options):
    found, cursor, has_more = [], np.zeros(games, int), True
    while has_more:
        keys, segments, cursor, has_more = held.read(Request(cursor, newest, most, **options))
        assert len(keys) <= most and list(map(int, segments.frames.strings())) == keys.tolist()
        found += zip(segments.game.tolist(), keys.tolist(), strict=True)
    return sorted(found)


def test_inserting_twice_changes_nothing():
    before = insert(held := shard(capacity=16), [1, 2, 3])
    assert insert(held, [1, 2, 3], size=5) == before and before.transitions == 16
    assert read_all(held) == [(0, 2), (0, 3)]


@pytest.mark.parametrize("learners", [1, 3])
def test_learners_get_every_segment_once_between_them(learners):
    held, expected = shard(games=2), [(0, n) for n in range(1, 50) if n != 9] + [(1, 1), (1, 2)]
    for game in (0, 1):
        insert(held, [number for of, number in expected if of == game], game)
    shares = [read_all(held, 2, most=7, rank=r, learners=learners) for r in range(learners)]
    assert sorted(pair for share in shares for pair in share) == expected
    assert max(map(len, shares)) - min(map(len, shares)) <= 3


def test_a_small_buffer_gets_the_newest_and_then_old_ones_from_all_that_is_held():
    insert(held := shard(capacity=80), range(1, 31))
    assert read_all(held, newest=2) == [(0, 29), (0, 30)]
    old = held.read(Request(np.array([30]), 2, 100, old=2000))
    assert old.cursor == 30 and np.bincount(old.keys)[21:] == pytest.approx([200] * 10, abs=50)


def test_the_stats_count_all_that_is_held():
    tracemalloc.start()
    held = shard(capacity=80_000)
    for first in range(1, 15_000, 500):
        stats = insert(held, range(first, first + 500), size=200)
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used <= stats.nbytes < 1.03 * used
