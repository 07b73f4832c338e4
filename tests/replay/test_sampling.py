import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from distrl.config.schema import Replay
from distrl.experience import Blobs, Segments, TaskSpec
from distrl.replay.limiter import Limiter, least_window
from distrl.replay.priorities import SumTrees
from distrl.replay.sampler import Sampler
from distrl.replay.shard import ShardStats, Table


def table(games=1, seed=0, **settings):
    config = Replay(**{"n_step": 1, "priority_exponent": 1} | settings)
    return Table(TaskSpec(("g",) * games, (2,) * games, "discrete", 2), config, seed)


def insert(into, numbers, game=0, frames=b"\0x\0"):
    count = len(numbers)
    zeros = [np.zeros((count, 8), kind) for kind in (np.int16, np.float32, np.uint8)]
    segments = Segments(
        np.full(count, game), np.zeros(count, int), *zeros, Blobs.of([frames] * count)
    )
    return into.insert(np.array(numbers), segments)


@given(st.integers(1, 700), st.integers(0, 1000))
def test_a_tree_draws_as_a_cumulative_sum_does(size, seed):
    rng = np.random.default_rng(seed)
    leaves = rng.integers(4, size=(2, size)).astype(float)
    trees = SumTrees(leaves)
    tree, leaf = np.divmod(rng.permutation(2 * size)[: size // 2], size)
    leaves[tree, leaf] = rng.integers(4, size=len(leaf))
    leaves[:, -1] = 1
    trees.set(np.r_[tree, 0, 1], np.r_[leaf, size - 1, size - 1], np.r_[leaves[tree, leaf], 1, 1])
    for index, row in enumerate(leaves):
        uniform = np.r_[0, (np.arange(row.sum()) + 0.5) / row.sum(), np.nextafter(1, 0)]
        drawn = trees.draw(np.full(len(uniform), index), uniform)
        assert (
            drawn.tolist() == np.searchsorted(row.cumsum(), uniform * row.sum(), "right").tolist()
        )
        assert set(drawn) == set(np.flatnonzero(row))


def test_sums_do_not_drift():
    rng, trees = np.random.default_rng(0), SumTrees(np.zeros((1, 1000)))
    for _ in range(500):
        trees.set(np.zeros(64, int), rng.integers(1000, size=64), 10 ** rng.uniform(-9, 9, 64))
    trees.set(np.zeros(1000, int), np.arange(1000), np.arange(1000) == 7)
    assert trees.totals[0] == 1
    assert set(trees.draw(np.zeros(100, int), rng.random(100))) == {7}


@pytest.mark.parametrize("bad", [np.nan, -1, np.inf])
def test_bad_priorities_are_refused(bad):
    insert(held := table(), [1])
    with pytest.raises(ValueError, match="finite and not negative"):
        held.update_priorities(np.array([8, 9]), np.array([5, bad]))
    assert held.census().mass == 8


def test_an_update_for_an_overwritten_slot_is_dropped_and_counted():
    insert(held := table(capacity=16), [1, 2, 3])
    census = held.update_priorities(np.array([1 * 8, 2 * 8]), np.array([100.0, 3.0]))
    assert (census.stale_updates, census.mass[0]) == (1, 15 + 3)
    assert insert(held, [4]).mass[0] == 8 + 8 * 3  # new ones get the top priority


def test_inserting_twice_changes_nothing():
    insert(held := table(capacity=16), [1, 2, 3])
    before = held.update_priorities(np.array([16]), np.array([0.25]))
    assert insert(held, [1, 2, 3], frames=b"other") == before
    assert set(held.sample(np.zeros(50, int)).frames.strings()) == {b"\0x\0"}


def test_saved_priorities_load_into_another_capacity():
    insert(first := table(capacity=24), [1, 2, 3, 4])
    first.update_priorities(np.array([16, 33]), np.array([5.0, 7.0]))
    for capacity, mass in (24, 24 + 4 + 6), (80, 32 + 4 + 6), (8, 8 + 6):
        insert(second := table(capacity=capacity), [1, 2, 3, 4])
        assert second.load_priorities(first.priorities()).mass == mass


def test_the_census_counts_all_that_is_held():
    tracemalloc.start()
    held = table(capacity=80_000)
    for first in range(1, 15_000, 500):
        census = insert(held, range(first, first + 500), frames=bytes(1000))
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used <= census.nbytes < 1.03 * used


@pytest.mark.parametrize("sizes", [[4], [1, 2, 1]])
def test_shards_sample_and_weigh_as_one_table(sizes):
    rng, shards, priority = np.random.default_rng(0), {}, {}
    for shard, size in enumerate(sizes):
        shards[shard] = table(games=2, seed=shard, priority_exponent=0.5)
        for game in (0, 1):
            insert(shards[shard], range(1, size + game + 1), game)
            keys = ((np.arange(1, size + game + 1)[:, None] * 2 + game) * 8 + np.arange(8)).ravel()
            errors = rng.uniform(0.1, 1, len(keys)) * 10 ** (shard + game)
            shards[shard].update_priorities(keys, errors)
            priority |= {(game, shard, k): e**0.5 for k, e in zip(keys, errors, strict=True)}
    sampler = Sampler(64, 2, importance_exponent=0.4, seed=0)
    order = sampler.order({s: held.census() for s, held in shards.items()}, 1000)
    parts = {s: shards[s].sample(order.game[rows]) for s, rows in order.by_shard().items()}
    samples = sampler.assemble(order, parts)

    of_game = [[p for key, p in priority.items() if key[0] == game] for game in (0, 1)]
    drawn = list(
        zip(samples.game.tolist(), order.shard.tolist(), samples.key.tolist(), strict=True)
    )
    expected = [32_000 * p / sum(of_game[key[0]]) for key, p in priority.items()]
    assert chisquare([drawn.count(key) for key in priority], expected).pvalue > 0.001
    weights = np.reshape([priority[k] / np.mean(of_game[k[0]]) for k in drawn], (-1, 64)) ** -0.4
    np.testing.assert_allclose(samples.weight, (weights / weights.max(1)[:, None]).ravel(), 1e-5)


@pytest.mark.parametrize(("games", "batch", "at_once"), [(5, 32, 5), (57, 32, 57), (6, 30, 4)])
def test_games_get_equal_shares_whatever_they_hold(games, batch, at_once):
    size = np.arange(1, games + 1) * 8
    order = Sampler(batch, at_once, 0, seed=0).order({0: ShardStats(size, size**2.0, 0, 0)}, 570)
    assert np.bincount(order.game) == pytest.approx([570 * batch / games] * games, rel=0.02)
    assert max(len(set(rows)) for rows in order.game.reshape(-1, batch)) == min(at_once, batch)


@given(st.floats(0.1, 32), st.integers(1, 200), st.integers(1, 512), st.randoms())
def test_the_least_window_never_refuses_both_sides(ratio, round_steps, batch, random):
    limiter, window = Limiter(ratio, warmup=300), least_window(ratio, round_steps, batch)
    steps = samples = 0
    for _ in range(200):
        moves = ["step"] * limiter.may_step(round_steps, window)
        moves += ["sample"] * bool(limiter.batches_allowed(batch, 0))
        if random.choice(moves) == "step":
            limiter.stepped(round_steps)
            steps += round_steps
        else:
            limiter.sampled(batch)
            samples += batch
        assert -1e-6 <= ratio * max(0, steps - 300) - samples <= window + 1e-6
