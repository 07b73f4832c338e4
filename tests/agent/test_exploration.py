from collections import Counter

import numpy as np
import pytest

from distrl.agent.exploration import Explorer, epsilons, ladder_rungs
from distrl.agent.tabular import QTable
from distrl.config.schema import Explore
from distrl.tasks.evaluation import epsilon_greedy


def test_epsilon_falls_by_steps_or_by_the_budget():
    one = np.zeros(1)
    by_steps, by_share = Explore(steps=100, end=0.1), Explore(share=0.5, end=0.1)
    assert [epsilons(by_steps, s, 0, one)[0] for s in (0, 50, 500)] == pytest.approx([1, 0.55, 0.1])
    assert [epsilons(by_share, 0, p, one)[0] for p in (0, 0.25, 1)] == pytest.approx([1, 0.55, 0.1])
    assert epsilons(Explore(kind="random"), 1e9, 1, one) == 1


def test_all_actors_together_make_ape_xs_ladder():
    found = [epsilons(Explore(kind="ladder"), 0, 0, ladder_rungs(4, a, 2)) for a in (0, 1)]
    assert sorted(np.ravel(found), reverse=True) == pytest.approx(
        [0.4 ** (1 + i) for i in range(8)]
    )


def test_random_actions_are_the_games_own():
    counts = np.tile([3, 18], 5000)
    actions = epsilon_greedy(np.zeros(10_000, int), 0.5, counts, np.random.default_rng(0))
    assert set(actions[::2]) == {0, 1, 2} and set(actions[1::2]) == set(range(18))
    assert (actions[::2] == 0).mean() == pytest.approx(0.5 + 0.5 / 3, abs=0.02)


def test_the_table_bootstraps_unless_terminated():
    table = QTable([[1.0, 1.0], [2.0, 4.0]], gamma=0.5, seed=0)
    table.learn(0, 0, 1.0, 1, terminated=False, lr=0.1)
    table.learn(0, 1, 2.0, 1, terminated=True, lr=0.1)
    assert table.rows[0] == pytest.approx([1.2, 1.1])


def test_the_table_breaks_ties_at_random():
    table = QTable([[0.0, -1.0, 0.0]], gamma=0.5, seed=0)
    chosen = Counter(table.act(0, epsilon=0) for _ in range(1000))
    assert set(chosen) == {0, 2} and min(chosen.values()) > 400


@pytest.mark.parametrize("repeat", [1, 4])
def test_held_actions_keep_epsilons_share_and_last_as_long_as_set(repeat):
    explorer = Explorer(np.full(500, 1000), repeat, np.random.default_rng(0))
    actions = np.array([explorer.act(np.full(500, 1000), np.full(500, 0.2)) for _ in range(400)])
    random = actions[50:] < 1000
    starts = random & (actions[50:] != actions[49:-1])
    assert random.mean() == pytest.approx(0.2, abs=0.01)
    assert random.sum() / starts.sum() == pytest.approx(repeat, rel=0.03)
