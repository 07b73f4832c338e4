"""A Q-table on Blackjack's tuples, against the game's exact solution."""

import io
from functools import cache
from itertools import product

import numpy as np
import pytest
import torch

import distrl
from distrl.export.program import to_program

CARDS = [*range(1, 10), 10, 10, 10, 10]  # equally likely, from an endless deck


def with_card(total, has_ace, card):
    """A hand is its total, and whether an ace in it counts as 11."""
    hard = total - 10 * has_ace + card
    return (hard + 10, True) if (has_ace or card == 1) and hard <= 11 else (hard, False)


@cache
def stand(total, dealer):
    """The value of standing against a dealer's hand, which is drawn to 17."""
    if dealer[0] >= 17:
        return 1 if dealer[0] > 21 else np.sign(total - dealer[0])
    return np.mean([stand(total, with_card(*dealer, card)) for card in CARDS])


def game_value(choose):
    """The mean score when `choose(state, (value of standing, value of a card))` picks actions."""

    @cache
    def value(total, has_ace, shown):
        if total > 21:
            return -1
        drawn = np.mean([value(*with_card(total, has_ace, card), shown) for card in CARDS])
        options = stand(total, with_card(0, False, shown)), drawn
        return options[choose((total, shown, int(has_ace)), options)]

    deals = product(CARDS, repeat=3)
    return np.mean([value(*with_card(*with_card(0, False, a), b), shown) for a, b, shown in deals])


def test_a_table_plays_blackjack_nearly_optimally(tmp_path):
    settings = ["env.games=Blackjack-v1", "env.kwargs=null", "env.kwargs.sab=false"]
    settings += ["run.driver=local", "run.steps=60_000", "explore.end=0.5", "tabular.final_lr=0.01"]
    distrl.train("frozenlake", settings, tmp_path)
    policy, best = distrl.load(tmp_path), game_value(lambda _, options: np.argmax(options))
    assert best == pytest.approx(-0.0466, abs=1e-4)
    assert game_value(lambda state, _: policy.act(state)) > best - 0.02
    assert policy.q_values((20, 6, 0))[0] == pytest.approx(stand(20, (6, False)), abs=0.15)

    states = np.array([20, 12]), np.array([6, 10]), np.array([0, 1])
    program = torch.export.load(io.BytesIO(to_program(policy, 0))).module()
    np.testing.assert_allclose(program(tuple(map(torch.tensor, states))), policy.q_values(states))
    with pytest.raises((IndexError, RuntimeError)):
        program((torch.tensor([4]), torch.tensor([11]), torch.tensor([0])))
