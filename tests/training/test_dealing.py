import heapq

import numpy as np
import pytest

from distrl.config.schema import Actors
from distrl.training.dealing import Dealer, Groups


def groups_of(games, envs=32, envs_per_game=8, inference="cpu"):
    return Groups.of(Actors(envs=envs, envs_per_game=envs_per_game, inference=inference), games)


@pytest.mark.parametrize("games", [1, 3, 5, 57, 66])
@pytest.mark.parametrize("inference", ["cpu", "gpu"])
def test_every_game_is_in_equally_many_groups(games, inference):
    groups = groups_of(games, inference=inference)
    counts = np.bincount(np.concatenate(groups.games))
    assert len(counts) == games and len(set(counts)) == 1
    assert len(groups.games) >= groups.at_once and np.ptp([*map(len, groups.games)]) <= 1


@pytest.mark.parametrize("actors", [1, 4, 15, 100])
def test_games_keep_even_shares_at_uneven_speeds_as_actors_come_and_go(actors):
    rng, groups = np.random.default_rng(0), groups_of(57)
    dealer, steps, opened = Dealer(groups), np.zeros(57), 0
    seconds = rng.uniform(1, 3, len(groups.games))  # some games emulate three times as slowly
    events = [(0, actor, []) for actor in range(actors)]
    for rollout in range(1, 20_000):
        now, actor, played = heapq.heappop(events)
        if rollout % 4000 == 0:  # it dies, and another joins
            dealer.take_back(played, 4)
            dealer.remove(actor)
            actor = actors + rollout
        elif played:
            steps[groups.games[played[0]]] += 1
        dealt, new = dealer.deal(actor, 4)
        opened += len(new)
        heapq.heappush(events, (now + seconds[dealt[0]] * (1 + actor % 2), actor, dealt))
    assert steps.min() > 0.97 * steps.max()
    if actors >= 15:  # each opens a few of the 15 groups, not all
        assert opened / (actors + 4) < 4
