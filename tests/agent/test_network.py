import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from distrl.agent import encoders
from distrl.agent.game_layers import GameLayers
from distrl.agent.network import QNetwork
from distrl.agent.torsos.layers import FlattenWithPeaks, Linear, Motion
from tests.support import resolved

GAME = torch.tensor([0, 0, 1, 2])


def network(*overrides, precision=torch.float32):
    config, task = resolved("pong", "env.games=freeway,boxing,pong", *overrides)
    torch.manual_seed(0)
    return QNetwork(task.spec, config.network, config.head, precision)


def stacks():
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (4, 6, 84, 84), dtype=torch.uint8, generator=generator)[:, 1:5]


def q_values(net):
    return net.predict(stacks(), GAME)


@pytest.mark.parametrize(
    ("kind", "millions"),
    [
        *[("mlp", 3.63), ("resnet_tiny", 0.695), ("nature", 1.684), ("impala", 2.08)],
        *[("resnet_mini", 0.3276), ("resnet_pool", 0.344)],
        *[("resnet18", 21.7), ("resnet34", 31.8), ("resnet50", 62.3), ("resnet101", 81.3)],
    ],
)
def test_every_torso_gives_each_game_its_own_actions(kind, millions):
    net = network(f"network.kind={kind}")
    assert sum(p.numel() for p in net.torso.parameters()) == pytest.approx(
        millions * 1e6, rel=0.005
    )
    with torch.no_grad():
        q = q_values(net)
    assert q.isfinite().sum(1).tolist() == [3, 3, 18, 6]
    assert (q[0, 3:] == -torch.inf).all()


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_frames_are_centred_on_their_own_games_mean(precision):
    net = network("network.kind=resnet_tiny", precision=precision)
    net.encoder.mean_frames.random_(256)
    expected = (stacks().float() - net.encoder.mean_frames[GAME, None].float()) / 32
    assert torch.equal(net.encoder(stacks(), GAME).float(), expected)
    plain = network("network.center=false", "network.kind=nature")
    assert_close(plain.encoder(stacks(), GAME), stacks() / 255)


def test_vectors_are_standardised_by_statistics_that_outliers_do_not_move():
    config, task = resolved("cartpole")
    encoder = encoders.make_encoder(task.spec.observation, 1, config.network)
    obs = torch.randn(2000, 1, 4, generator=torch.Generator().manual_seed(0)) * 1e-3 + 5
    obs[:10, 0, 0], obs[:, 0, 1], obs[:, 0, 2], obs[:50, 0, 1] = 1e9, 0, 300, 1
    encoder.measure(0, obs)
    assert_close(encoder.centers[0], torch.tensor([5.0, 0, 300, 5]), atol=1e-4, rtol=0)
    assert_close(encoder.spreads[0], torch.tensor([1e-3, 1, 300, 1e-3]), atol=0, rtol=0.1)
    assert encoder(obs, torch.zeros(2000).long()).abs().max() < 100


def test_dueling_averages_over_the_games_own_actions_only():
    net = network("head.kind=mse")
    raw = net.games.layers[0](net.torso(net.encoder(stacks(), GAME)))[0]
    assert_close(q_values(net)[0, :3], raw[0] + raw[1:] - raw[1:].mean())


def test_bfloat16_stays_near_float32_and_freezing_changes_nothing():
    exact, reduced = (
        network("head.kind=mse", precision=p) for p in (torch.float32, torch.bfloat16)
    )
    with torch.no_grad():
        found = q_values(reduced)
        assert_close(found, q_values(exact), atol=0.03, rtol=0)
        assert torch.equal(q_values(reduced.frozen()), found)


def test_both_ways_of_applying_the_game_layers_match_a_row_at_a_time():
    torch.manual_seed(0)
    layers, features = GameLayers(5, [2, 4, 3], torch.zeros(7)), torch.randn(6, 5)
    game, weights = torch.tensor([2, 2, 0, 1, 0, 0]), torch.randn(6, 4, 7)
    rows = [layers.layers[g](row).view(-1, 7) for g, row in zip(game, features, strict=True)]
    expected = torch.stack([F.pad(row, (0, 0, 0, 4 - len(row))) for row in rows])
    gradients = torch.autograd.grad(expected, list(layers.parameters()), weights)
    assert_close(found := layers(features, game), expected)
    assert_close(torch.autograd.grad(found, list(layers.parameters()), weights), gradients)
    for room in (), (6, 3), (3, 2):
        layers.stack(*room)
        assert_close(found := layers(features, game), expected)
        by_parameter = layers.unstacked(*torch.autograd.grad(found, layers.stacked, weights))
        assert_close([by_parameter[p] for p in layers.parameters()], list(gradients))


def test_dueling_on_the_weights_of_a_large_batch_equals_dueling_on_its_outputs():
    config, task = resolved("cartpole")
    net = QNetwork(task.spec, config.network, config.head, torch.float32)
    x, game, weights = torch.randn(300, 4), torch.zeros(300).long(), torch.randn(300, 2, 51)
    found, expected = net(x, game), torch.cat([net(part, game[:100]) for part in x.split(100)])
    assert_close(found, expected)
    gradients = (torch.autograd.grad(y, list(net.parameters()), weights) for y in (found, expected))
    assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_the_fast_linear_layer_is_the_plain_one():
    torch.manual_seed(0)
    layer, x, weights = (
        Linear(1000, 300),
        torch.randn(40, 1000, requires_grad=True),
        torch.randn(40, 300),
    )
    found, expected = layer(x), F.linear(x, layer.weight, layer.bias)
    assert_close(found, expected)
    gradients = (
        torch.autograd.grad(y, [x, *layer.parameters()], weights) for y in (found, expected)
    )
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_motion_is_the_differences_and_half_the_last_frame():
    x = stacks().float()
    assert torch.equal(Motion()(x), torch.cat([x.diff(dim=1), x[:, 3:] / 2], 1))


def test_peaks_follow_the_flat_features_and_ignore_position():
    x = torch.rand(2, 5, 4, 4)
    here, moved = FlattenWithPeaks()(x), FlattenWithPeaks()(x.roll((1, 2), (2, 3)))
    assert torch.equal(here[:, :80], x.permute(0, 2, 3, 1).flatten(1))
    assert torch.equal(here[:, 80:], 2 * x.amax((2, 3)))
    assert torch.equal(here[:, 80:], moved[:, 80:])


def test_halving_equals_average_pooling(monkeypatch):
    expected = (F.avg_pool2d(stacks().float(), 2) + 0.5).floor().byte()
    assert (network().encoder.shrink(stacks().numpy()) == expected.numpy()).all()
    fast = network().encoder(stacks(), GAME)
    monkeypatch.setattr(encoders, "_is_plain", lambda _: True)
    assert torch.equal(network().encoder(expected, GAME), fast)
    assert torch.equal(network().encoder(stacks(), GAME), fast) and fast.shape == (4, 4, 42, 42)


@pytest.mark.parametrize(("experts", "slots"), [(1, 121), (2, 61), (4, 31), (8, 16)])
def test_soft_moe_equals_its_formula_a_slot_at_a_time(experts, slots):
    net = network("network.kind=impala", f"network.experts={experts}")
    moe, x = net.torso[-1], torch.randn(2, 32, 11, 11)
    assert moe.slots.out_features == experts * slots and q_values(net).shape == (4, 18)
    tokens = x[1].reshape(32, 121).T
    logits = tokens @ moe.slots.weight.T
    outputs = [
        moe.experts[slot // slots](logits[:, slot].softmax(0) @ tokens)
        for slot in range(experts * slots)
    ]
    expected = [logits[token].softmax(0) @ torch.stack(outputs) for token in range(121)]
    assert_close(moe(x)[1], torch.cat(expected))


@pytest.mark.parametrize("kind", ["nature", "impala", "resnet_pool", "resnet_tiny", "resnet18"])
def test_width_multiplies_the_channels(kind):
    def channels(net):
        assert q_values(net).shape == (4, 18)
        return [m.out_channels for m in net.modules() if isinstance(m, torch.nn.Conv2d)]

    narrow = network(f"network.kind={kind}")
    wide = network(f"network.kind={kind}", "network.width=2")
    assert channels(wide) == [2 * count for count in channels(narrow)]
