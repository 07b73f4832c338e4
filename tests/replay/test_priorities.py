import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from distrl.config.schema import Replay
from distrl.experience import Blobs, Segments
from distrl.replay import codec
from distrl.replay.buffer import Buffer, BufferSize
from distrl.replay.decoding import decode
from distrl.replay.priorities import SumTrees
from distrl.tasks.spec import TaskSpec

CPU = torch.device("cpu")
LAYOUT = TaskSpec(("g",), (2,), "discrete", 2).observation
CONFIG = Replay(n_step=1, priority_exponent=1, importance_exponent=0.4)


def buffer(slots, games=1, config=CONFIG):
    return Buffer(games, LAYOUT, BufferSize(slots, 9 * slots, 0), config, CPU)


def insert(into, keys, game=0):
    count, frames = len(keys), codec.encode(LAYOUT.frames(9))
    zeros = [np.zeros((count, 8), kind) for kind in (np.int16, np.float32, np.uint8)]
    segments = Segments(np.full(count, game), np.zeros(count), *zeros, Blobs.of([frames] * count))
    into.insert(np.array(keys), decode(segments, LAYOUT, CONFIG))


def uniform(rows, count, seed=0):
    return torch.rand(rows, count, generator=torch.Generator().manual_seed(seed))


@given(st.sampled_from([1, 7, 512, 513, 700, 20_000]), st.integers(0, 1000))
def test_a_tree_draws_each_leaf_in_proportion_and_no_empty_one(size, seed):
    rng, trees = np.random.default_rng(seed), SumTrees(2, size, CPU)
    leaves = np.unique(np.r_[0, size - 1, rng.integers(size, size=6)])
    for tree in (0, 1):
        index, priority = torch.tensor(tree * trees.width + leaves), rng.uniform(1, 4, len(leaves))
        trees.set(index, torch.tensor(priority).float())
        numbers = uniform(trees.depth + 1, 4000, seed)
        numbers[:, 0], numbers[:, 1] = 0, 1 - 2**-24
        drawn, probability = trees.draw(torch.full((4000,), tree), numbers)
        found, first, counts = np.unique(drawn, return_index=True, return_counts=True)
        assert found.tolist() == index.tolist()
        np.testing.assert_allclose(probability[first], priority / priority.sum(), 1e-5)
        np.testing.assert_allclose(counts / 4000, priority / priority.sum(), atol=0.04)


def test_sums_do_not_drift():
    rng, trees = np.random.default_rng(0), SumTrees(1, 20_000, CPU)
    for _ in range(500):
        values = torch.tensor(10 ** rng.uniform(-9, 9, 64)).float()
        trees.set(torch.tensor(rng.integers(20_000, size=64)), values)
    trees.set(torch.arange(20_000), (torch.arange(20_000) == 7).float())
    drawn, probability = trees.draw(torch.zeros(100).long(), uniform(trees.depth + 1, 100))
    assert set(drawn.tolist()) == {7} and set(probability.tolist()) == {1}


@pytest.mark.parametrize("bad", [np.nan, -1, np.inf])
def test_bad_priorities_are_refused(bad):
    insert(held := buffer(2), [1])
    held.set_priorities(torch.tensor([0, 1, 8]), torch.tensor([5, bad, 9]))  # 8 is an empty slot
    assert held.priorities()["priority"].tolist() == [[5] + [1] * 7]
    assert held.priorities()["top"] == 5


def test_a_new_segment_takes_the_oldest_slot_at_the_top_priority():
    insert(held := buffer(2), [1, 2])
    held.set_priorities(torch.tensor([0, 8]), torch.tensor([3.0, 0.5]))
    insert(held, [3])
    assert held.priorities()["key"].tolist() == [3, 2]
    assert held.priorities()["priority"].tolist() == [[3] * 8, [0.5] + [1] * 7]


@pytest.mark.parametrize(("slots", "mass"), [(3, 24 + 4 + 6), (10, 32 + 4 + 6), (1, 8 + 6)])
def test_saved_priorities_load_into_another_size(slots, mass):
    insert(first := buffer(3), [1, 2, 3, 4])
    first.set_priorities(torch.tensor([8, 1]), torch.tensor([5.0, 7.0]))  # of keys 2 and 4
    insert(second := buffer(slots), [1, 2, 3, 4])
    second.load_priorities(first.priorities())
    assert second.priorities()["priority"].sum() == mass


def test_samples_and_weights_follow_the_priorities_within_each_game():
    rng, held = (
        np.random.default_rng(0),
        buffer(4, 3, CONFIG.model_copy(update={"priority_exponent": 0.5})),
    )
    priority = {}
    for game in (0, 1):
        insert(held, range(1, 4 + game), game)
        index = game * 32 + np.arange(8 * (3 + game))
        errors = rng.uniform(0.1, 1, len(index)) * 10**game
        held.set_priorities(torch.tensor(index), torch.tensor(errors).float())
        priority |= zip(index.tolist(), np.sqrt(errors) / np.sqrt(errors).mean(), strict=True)
    game = torch.arange(3).repeat_interleave(30_000)
    index, weight = held.draw(game, uniform(held.random_numbers, len(game)))
    assert torch.equal(held.gather(index)["game"], game)
    assert not weight[60_000:].any()  # the game that has no transitions

    drawn = index[:60_000].tolist()
    expected = [30_000 * p / (24 if i < 32 else 32) for i, p in priority.items()]
    assert chisquare(np.bincount(drawn)[list(priority)], expected).pvalue > 0.001
    weights = np.array([priority[i] for i in drawn]) ** -0.4
    np.testing.assert_allclose(weight[:60_000], weights / weights.max(), 1e-4)
