import math
from collections import defaultdict
from functools import cache

import numpy as np
import pytest
import torch

from distrl.agent.heads import C51, MSE
from distrl.agent.losses import make_loss
from distrl.agent.networks import make_network
from distrl.agent.optimisation import Optimisation
from distrl.config.schema import Learner as Settings
from distrl.roles.learner import BufferPlan, Learner
from distrl.tasks.wordle.board import LAYOUT
from tests.roles.test_learner import OnlyOnDevice
from tests.support import resolved
from tests.wordle import TINY, colours_of, frames_of

WON_IN_TWO = [("aaaaa", "bbbbb"), ("bbbbb", "ggggg")]


class Fixed:
    """Stands for a network whose (B, 30, 26, W) outputs are given."""

    def __init__(self, outputs, head=None):
        self.outputs, self.head = outputs, head or MSE()

    def __call__(self, obs, game):
        return self.outputs


def batch_of(games):
    boards = LAYOUT.unpack(frames_of(games))
    obs = {name: torch.tensor(boards[name]) for name in ("letters", "colours")}
    return {"obs": obs, "game": torch.zeros(len(games), dtype=torch.long)}


def loss_with(gamma=1, **settings):
    return make_loss(Settings(**settings), "token_q_learning", None, gamma)


def everywhere(a, b, games=1):
    """The same Q-values at every position: these for a and b, and -100 for other letters."""
    return Fixed(torch.tensor([a, b] + [-100.0] * 24).expand(games, 30, 26)[..., None])


@pytest.mark.parametrize(("double", "bootstrap"), [(True, -4), (False, -3)])
def test_q_learning_by_hand(double, bootstrap):
    loss = loss_with(
        0.5, cql=2, double=double, loss_kwargs={"temperature": 0.5, "multi_step": False}
    )
    found = loss(everywhere(-1, -2), everywhere(-4, -3), batch_of([WON_IN_TWO]))
    errors = [bootstrap + 1] * 4 + [-1 + 0.5 * bootstrap + 1] + [bootstrap + 2] * 4 + [0 + 2]
    soft_maximum = 0.5 * math.log(math.exp(-2) + math.exp(-4))
    penalty = 5 * (soft_maximum + 1) + 5 * (soft_maximum + 2)
    assert found.losses.item() == pytest.approx((np.square(errors).sum() + 2 * penalty) / 30)
    assert found.priorities.item() == pytest.approx(np.abs(errors).mean())


def test_multi_step_targets_by_hand():
    # A letter takes the next one's target if that is an a, the best letter, in the same guess.
    network, game = everywhere(-1, -2), [("aabaa", "bbbbb"), ("abaab", "ggggg")]
    found = loss_with(0.5)(network, network, batch_of([game]))
    targets = [-1, -1, -1.5, -1.5, -1.5, -1, -1, -1, -1, 0]
    errors = np.subtract(targets, [-1, -1, -2, -1, -1, -1, -2, -1, -1, -2])
    assert found.losses.item() == pytest.approx(np.square(errors).sum() / 30)


def test_c51_shifts_the_next_letters_distribution():
    # Every letter has these chances of -2, -1 and 0.
    chances = torch.tensor([0.2, 0.3, 0.5])
    network = Fixed(chances.log().expand(1, 30, 26, 3), C51(-2, 0, 3))
    targets = 8 * chances + torch.tensor([0.5, 0.5, 0]) + torch.tensor([0, 0, 1])
    loss = loss_with(loss_kwargs={"multi_step": False})
    found = loss(network, network, batch_of([WON_IN_TWO]))
    assert found.losses.item() == pytest.approx(-(targets @ chances.log()).item() / 30)


def test_the_clonings_by_hand():
    batch, network = batch_of([WON_IN_TWO, WON_IN_TWO[1:]]), everywhere(math.log(3) / 4, 0, 2)
    whole = [-5 * (math.log(0.75) + math.log(0.25)) / 30, -5 * math.log(0.25) / 30]
    assert loss_with(loss="cloning")(network, network, batch).losses.tolist() == pytest.approx(
        whole
    )
    for least, kept in [(-1, [1, 1]), (0, [0, 1])]:
        loss = loss_with(loss="filtered_cloning", loss_kwargs={"least_return": least})
        found = loss(network, network, batch)
        assert found.losses.tolist() == pytest.approx(np.multiply(whole, kept))
        assert found.priorities.tolist() == kept


@pytest.mark.parametrize("multi_step", [False, True])
def test_the_backups_converge_to_the_values_of_dynamic_programming(multi_step):
    words, gamma = ("caked", "cakes", "crown"), 0.9

    @cache
    def value(secrets, turn, guess):
        groups = defaultdict(list)
        for secret in set(secrets) - {guess}:
            groups[colours_of(guess, secret)].append(secret)
        total = 0
        for group in groups.values():
            later = max(value(frozenset(group), turn + 1, w) for w in words) if turn < 5 else 0
            total += len(group) * (-1 + gamma * later)
        return total / len(secrets)

    def all_games(secret, turns):
        if len(turns) == 6 or (secret, "ggggg") in turns:
            return [turns]
        following = [(*turns, (word, colours_of(word, secret))) for word in words]
        return [game for each in following for game in all_games(secret, each)]

    # Every game of a random player, weighted by its chance, trains a table of all states.
    games = [game for secret in words for game in all_games(secret, ())]
    weights = torch.tensor([3.0 ** -len(game) for game in games], dtype=torch.float64)
    states, rows, exact, visits = {None: 0}, np.zeros((len(games), 30), int), {}, defaultdict(float)
    for index, game in enumerate(games):
        for position in range(5 * len(game)):
            turn, place = divmod(position, 5)
            earlier, guess = game[:turn], game[turn][0]
            rows[index, position] = states.setdefault((earlier, guess[:place]), len(states))
            secrets = frozenset(w for w in words if all(colours_of(g, w) == c for g, c in earlier))
            cell = rows[index, position], ord(guess[place]) - 97
            endings = [word for word in words if word.startswith(guess[: place + 1])]
            exact[cell] = max(value(secrets, turn, word) for word in endings)
            visits[cell] += weights[index].item()

    cells, batch = tuple(np.array([*exact]).T), batch_of(games)
    loss = loss_with(gamma, target_updates=1, loss_kwargs={"multi_step": multi_step})
    table = torch.full((len(states), 26), -50.0, dtype=torch.float64, requires_grad=True)
    curvature = 2 / 30 * torch.tensor([*visits.values()], dtype=torch.float64)
    for _ in range(30):  # Newton's step is one exact backup, and no game has more letters
        network = Fixed(table[rows][..., None])
        (gradient,) = torch.autograd.grad(loss(network, None, batch).losses @ weights, table)
        table.data[cells] -= gradient[cells] / curvature
    np.testing.assert_allclose(table.data[cells], [*exact.values()], atol=1e-6)
    assert table[1, 2].item() == pytest.approx(-2 / 3)  # opening with caked or cakes


def test_a_position_sees_what_the_player_saw_then_and_nothing_later():
    config, task = resolved("wordle", *TINY)
    network = make_network(task.spec, config.network, config.head)
    game = [(guess, colours_of(guess, "abide")) for guess in ["speed", "crane", "sloth"] * 2]
    so_far = [[*game[:t], (game[t][0][:place], "")] for t in range(6) for place in range(5)]
    observations = torch.from_numpy(frames_of(so_far)[:, None])
    acting = network.predict(observations, torch.zeros(30, dtype=torch.long))
    batch = batch_of([game])
    learning = network.head.value(network(batch["obs"], batch["game"]))[0]
    torch.testing.assert_close(acting, learning)


@pytest.mark.parametrize(
    "overrides",
    [
        "head.kind=hl_gauss",
        "head.kind=c51 learner.target_updates=10 learner.double=false network.dueling=false",
        "head.kind=mse learner.loss=filtered_cloning learner.optimiser=adamw",
    ],
)
def test_a_whole_update_compiles_and_reads_nothing_on_the_host(overrides, monkeypatch):
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *_, **__: None)  # the meta device lacks it
    config, task = resolved("wordle", *TINY, *overrides.split())
    network = make_network(task.spec, config.network, config.head).to("meta")
    loss = make_loss(config.learner, task.default_loss, network)
    optimisation = Optimisation(network, loss, config.learner)
    learner = Learner(optimisation, config.learner, config.replay, BufferPlan(100, 1, False, 0), 0)
    game, uniform = learner._games_of(1)[0], learner._uniform(1)[0]
    with OnlyOnDevice():
        metrics = learner.update(game, uniform)
    torch.compiler.reset()
    optimisation.compile(fullgraph=True, backend="eager")
    assert learner.update(game, uniform).keys() == metrics.keys()
