import itertools
import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict

from distrl.agent.heads import HEADS
from distrl.agent.losses import make_loss
from distrl.agent.networks.robot import RobotNetwork
from distrl.agent.optimisation import Optimisation
from distrl.config.schema import Head, Learner, Network, Replay
from distrl.errors import InputError
from distrl.roles import learner
from distrl.tasks.robot.frames import describe_spaces, spec_of
from distrl.tasks.robot.returns import DISCOUNTS, discount_weights, range_of_returns, returns_to_go

K = len(DISCOUNTS)


def network(head="mse", dimensions=2, choices=3, observations=None, kind=RobotNetwork, **range_):
    own = describe_spaces(observations or Box(0, 9, (1,)), Box(-1, 1, (dimensions,)), None)
    head = Head(**{"kind": head, "v_min": -0.15, "v_max": 1.15, "squash": 0} | range_)
    config = Network(kind="transformer", depth=1)
    made = kind(spec_of(own, choices), config, head, torch.float32)
    made.encoder.return_range[0, 1] = 1
    return made


class Table(RobotNetwork):
    """Two dimensions, with outputs by state and bin, and by state and both bins."""

    def dimension_outputs(self, inputs, game, dimensions=None):
        state, first = inputs["state"][:, 0].long(), inputs["action"][:, 0]
        return torch.stack([self.first[state], self.second[state, first]], 1)[:, :dimensions]


def table(first, second, head="mse", **range_):
    made = network(head, choices=len(first[0]), kind=Table, **range_)
    made.first, made.second = (torch.as_tensor(x, dtype=torch.float32) for x in (first, second))
    if head == "mse":
        made.first, made.second = made.first[..., None], made.second[..., None]
    return made


def batch_of(rows):
    """From (state, bins, reward, discount, next state, next bins or None, logged return)."""
    state, bins, reward, discount, following, next_bins, logged = zip(*rows, strict=True)

    def obs(states, actions):
        return {
            "state": torch.tensor(states).float()[:, None],
            "action": torch.tensor([each or (0, 0) for each in actions]),
            "chosen": torch.tensor([2 if each else 0 for each in actions]),
            "returns": torch.tensor(logged).float()[:, None].expand(-1, K),
        }

    columns = {"reward": torch.tensor(reward).float(), "discount": torch.tensor(discount).float()}
    columns["game"] = torch.zeros(len(rows), dtype=torch.long)
    return columns | {"obs": obs(state, bins), "next_obs": obs(following, next_bins)}


def loss_of(online, name=None, cql=0, double=False, gamma=0.9, **kwargs):
    settings = Learner(loss=name, cql=cql, double=double, loss_kwargs=kwargs)
    return make_loss(settings, "q_transformer", online, gamma)


FIRST = [[0.1, 0.2, 0.3], [0.6, 0.5, 0.4]]
SECOND = [[[0, 0, 0], [0.4, 0.1, 0.2], [0, 0, 0]], [[0, 0, 0], [0, 0, 0], [0.1, 0.8, 0.3]]]
# Its first dimension's value is 0.2, and its second's is 0.1.
ROW = 0, (1, 1), 0.25, 0.5, 1, (2, 0)


@pytest.mark.parametrize(
    ("kwargs", "next_bins", "logged", "targets"),
    [
        ({}, (2, 0), 0, (0.4, 0.25 + 0.5 * 0.6)),
        ({}, (2, 0), 0.5, (0.5, 0.55)),
        ({"monte_carlo": False}, (2, 0), 0.9, (0.4, 0.55)),
        ({"skip_dimensions": True}, (2, 0), 0, (0.25 + 0.5 * 0.8,) * 2),
        ({"skip_dimensions": True}, None, 0, (0.55, 0.55)),
    ],
)
def test_the_loss_by_hand(kwargs, next_bins, logged, targets):
    online = table(FIRST, SECOND)
    batch = batch_of([(*ROW[:5], next_bins, logged)])
    output = loss_of(online, cql=2, **kwargs)(online, online, batch)
    errors = np.subtract(targets, (0.2, 0.1))
    penalty = (0.1**2 + 0.3**2 + 0.4**2 + 0.2**2) / 4
    assert output.losses.item() == pytest.approx((errors**2).mean() + 2 * penalty)
    assert output.priorities.item() == pytest.approx(errors.mean())


def test_with_double_the_online_network_picks_and_the_target_values():
    online = table(FIRST, SECOND)
    target = table([[0, 0, 0], [0.2, 0.9, 0.9]], [[[0] * 3, [0.3, 0.9, 0.9], [0] * 3]] * 2)
    output = loss_of(online, double=True)(online, target, batch_of([(*ROW, 0)]))
    assert output.losses.item() == pytest.approx(((0.3 - 0.2) ** 2 + (0.35 - 0.1) ** 2) / 2)


@pytest.mark.parametrize("head", ["two_hot", "c51"])
def test_a_histograms_loss_by_hand(head):
    def logits(values):  # over the values 0 and 1
        return torch.stack([1 - torch.tensor(values), torch.tensor(values)], -1).log()

    outputs = logits([[0.5] * 2, [0.75, 0.1]]), logits([[[0.2, 0.6]] * 2] * 2)
    online = table(*outputs, head, v_min=0, v_max=1, bins=2)
    batch = batch_of([(0, (0, 0), 0.25, 0.5, 1, None, 0)])
    found = loss_of(online, cql=1)(online, online, batch).losses.item()
    first = -math.log(0.5)
    second = -0.625 * math.log(0.2) - 0.375 * math.log(0.8)  # 0.25 + 0.5 * 0.75 is 0.625
    penalty = -math.log(1 - 0.5) - math.log(1 - 0.6)
    assert found == pytest.approx((first + second + penalty) / 2)


def test_cloning_by_hand():
    online = table(FIRST, SECOND)
    output = loss_of(online, "cloning")(online, online, batch_of([(*ROW, 0)]))
    shares = np.exp([0.2, 0.1]) / np.exp([FIRST[0], SECOND[0][1]]).sum(1)
    assert output.losses.item() == pytest.approx(-np.log(shares).mean())


@pytest.mark.parametrize("double", [False, True])
def test_repeated_backups_equal_value_iteration_over_whole_actions(double):
    rng, states, gamma = np.random.default_rng(0), 4, 0.9
    shape = states, 3, 3
    following, reward = rng.integers(states, size=shape), rng.uniform(-2, 1, shape)
    discount = np.where(rng.random(shape) < 0.2, 0, gamma)
    exact = np.zeros(shape)
    for _ in range(300):
        exact = reward + discount * exact.max(axis=(1, 2))[following]

    low, high = -20, 10
    online = table(np.zeros(shape[:2]), np.zeros(shape))
    online.encoder.return_range[0] = torch.tensor([[low], [high]])
    cells = itertools.product(*map(range, shape))
    batch = batch_of(
        [(c[0], c[1:], reward[c], discount[c], following[c], None, low) for c in cells]
    )
    loss = loss_of(online, double=double)
    for _ in range(300):
        outputs = online.dimension_outputs(batch["obs"], batch["game"])
        targets = loss.backup(online, online, outputs, batch)[0].value.view(*shape, 2, 1)
        online.first, online.second = targets[:, :, 0, 0], targets[:, :, :, 1]
    for found, expected in (online.second, exact), (online.first, exact.max(axis=2)):
        np.testing.assert_allclose(low + (high - low) * found[..., 0], expected, atol=1e-3)


@pytest.mark.parametrize("head", ["mse", "hl_gauss"])
def test_the_penalty_shrinks_rare_bins_alike_under_mse_and_hl_gauss(head):
    # Bins 0 and 1 are taken 3 times and once, for a reward of 0.8. Bin 2 is never taken.
    width = 1 if head == "mse" else 51
    online = network(head, kind=Table)
    online.first = torch.zeros(1, 3, width)
    online.second = torch.zeros(1, 3, 3, width, requires_grad=True)
    batch = batch_of([(0, (0, each), 0.8, 0, 0, None, 0) for each in (0, 0, 0, 1)])
    loss, optimiser = loss_of(online, cql=1), torch.optim.Rprop([online.second], 0.1)
    for _ in range(40):
        optimiser.zero_grad()
        loss(online, online, batch).losses.sum().backward()
        optimiser.step()
    expected = [0.8 * share / (share + (1 - share) / 2) for share in (0.75, 0.25, 0)]
    found = online.head.value(online.second[0, 0]).detach()
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_returns_are_exact_at_stored_discounts_and_interpolated_between_them():
    rewards = np.random.default_rng(0).random(50)

    def direct(gamma):
        return sum(gamma**step * r for step, r in enumerate(rewards)) + gamma**50 * 3

    stored = returns_to_go(rewards, 3)[0]
    for gamma in 0, 0.98, 0.999:
        assert stored @ discount_weights(gamma) == pytest.approx(direct(gamma))
    # A horizon of 25 is 3/8 of the way from that of 0.95 to that of 0.97.
    between = 5 / 8 * direct(0.95) + 3 / 8 * direct(0.97)
    assert stored @ discount_weights(0.96) == pytest.approx(between)
    assert range_of_returns([-1, 2]) @ discount_weights(0.96) == pytest.approx([-25, 50])


@pytest.mark.parametrize(("rewards", "terminal"), [([0], [0, 1]), ([1, 2], [0.5]), ([-1], [100])])
def test_the_range_is_that_of_all_episodes_with_these_rewards(rewards, terminal):
    returns = [
        r * 0.9**n + each * (0.9 ** np.arange(n)).sum()
        for each in rewards
        for r in terminal
        for n in range(200)
    ]
    found = range_of_returns(rewards, terminal) @ discount_weights(0.9)
    assert found == pytest.approx([min(returns), max(returns)], abs=1e-6)


CAMERA = Dict(pixels=Box(0, 255, (20, 16, 3), np.uint8), gripper=Box(0, 1, (2,)))


@pytest.mark.parametrize("observations", [None, CAMERA])
def test_a_dimension_sees_only_the_bins_before_it(observations):
    online = network("hl_gauss", dimensions=3, observations=observations)
    actions = [[0, 1, 2], [0, 1, 0], [0, 2, 2], [1, 1, 2]]
    obs = torch.from_numpy(online.spec.observation.pack(action=actions, chosen=[0, 1, 2, 3]))
    game = torch.zeros(4, dtype=torch.long)
    outputs = online.dimension_outputs(online.encoder(obs[:, None], game), game)
    differs = (outputs[1:] - outputs[0]).abs().amax((2, 3)) > 1e-5
    assert differs.tolist() == [[False] * 3, [False, False, True], [False, True, True]]
    acting = online.action_outputs(obs[:, None], game)[0]
    torch.testing.assert_close(acting, outputs[range(4), [0, 1, 2, 2]])


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("dimensions", [1, 3])
def test_every_head_gets_finite_gradients(head, dimensions):
    online = network(head, dimensions)
    frames = online.spec.observation.pack(action=np.ones((2, dimensions)), chosen=[dimensions, 0])
    obs, numbers = torch.from_numpy(frames)[:, None], torch.tensor([0.0, 0.9])
    batch = {"obs": obs, "next_obs": obs, "game": torch.zeros(2, dtype=torch.long)}
    batch |= {"reward": numbers, "discount": numbers, "weight": torch.ones(2)}
    for loss in loss_of(online, cql=1, double=True), loss_of(online, "cloning"):
        gradients, _ = Optimisation(online, loss, Learner(lr=1, adam_eps=1)).gradients(batch)
        assert 0 < torch.nn.utils.get_total_norm(gradients.values()) < math.inf


@pytest.mark.parametrize(
    ("head", "observations", "kwargs"),
    [("c51", None, {"double": True}), ("hl_gauss", CAMERA, {"skip_dimensions": True})],
)
def test_a_whole_update_compiles_and_reads_nothing_on_the_host(
    head, observations, kwargs, monkeypatch
):
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *_, **__: None)  # which meta tensors lack
    online = network(head, observations=observations).to("meta")
    settings = Learner(batch_size=4, games_per_batch=1, lr=1, adam_eps=1)
    optimisation = Optimisation(online, loss_of(online, cql=1, **kwargs).to("meta"), settings)
    replay, plan = Replay(importance_exponent=1), learner.BufferPlan(10, 3, False, 0)
    role = learner.Learner(optimisation, settings, replay, plan, 0)
    torch.compiler.reset()
    role.compile(fullgraph=True, backend="eager")
    assert role.update(role._games_of(1)[0], role._uniform(1)[0])["floored_share"].is_meta


def test_settings_that_the_loss_cannot_use_are_refused():
    with pytest.raises(InputError, match="true or false"):
        loss_of(network(), monte_carlo="no")
    with pytest.raises(InputError, match=r"head\.scale_rewards=false"):
        loss_of(network(scale_rewards=True))
    with pytest.raises(InputError, match=r"replay\.gamma can be at most 0\.999"):
        loss_of(network(), gamma=1)
