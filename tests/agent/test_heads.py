import numpy as np
import pytest
import torch
from scipy.stats import truncnorm

import distrl
from distrl.agent.heads import C51, MSE, Backup, OneHot, SoftmaxMSE, TwoHot


def backup(*values):
    return Backup(None, None, None, torch.tensor(values))


def test_value_is_the_mean_of_the_bin_centres():
    head = distrl.HLGauss(v_min=-2.5, v_max=2.5, bins=5)
    logits = torch.tensor([0.1, 0.05, 0.15, 0.5, 0.2]).log()
    assert head.value(logits).item() == pytest.approx(0.65)
    assert head.value(logits.expand(3, 4, 5)).shape == (3, 4)


def test_a_target_worked_by_hand():
    # sigma 1 on edges -2..2: Phi(1) - Phi(0) = .3413, Phi(2) - Phi(1) = .1359, of .9545 in all.
    target = distrl.HLGauss(-2, 2, bins=4, sigma_ratio=1).target(torch.zeros(1))
    np.testing.assert_allclose(target[0], [0.14238, 0.35762, 0.35762, 0.14238], atol=1e-5)


@pytest.mark.parametrize("y", [-10, -9.9, -0.37, 0, 3.3, 10])
def test_targets_are_scipys_truncated_normal(y):
    sigma = 0.75 * 20 / 51
    cdf = truncnorm((-10 - y) / sigma, (10 - y) / sigma, y, sigma).cdf(np.linspace(-10, 10, 52))
    np.testing.assert_allclose(
        distrl.HLGauss().target(torch.tensor([y]))[0], np.diff(cdf), atol=3e-6
    )


def test_targets_outside_the_range_are_clamped():
    far, edge = distrl.HLGauss().target(torch.tensor([[13, -1e30], [10, -10]]))
    assert torch.equal(far, edge)
    np.testing.assert_allclose(far.sum(-1), 1, atol=1e-6)


def test_the_histogram_keeps_the_targets_mean():
    head, y = distrl.HLGauss(), torch.linspace(-8, 8, 101)
    np.testing.assert_allclose(head.value(head.target(y).log()), y, atol=1e-4)


def test_bfloat16_inputs_are_widened():
    head = distrl.HLGauss()
    assert head.value(torch.zeros(2, 51, dtype=torch.bfloat16)).dtype == torch.float32
    assert head.target(torch.zeros(2, dtype=torch.bfloat16)).dtype == torch.float32


def test_losses_worked_by_hand():
    assert MSE().loss(torch.tensor([[1.0], [0.0]]), backup(3.0, -0.5)).tolist() == [4, 0.25]
    logits = torch.tensor([[0.1, 0.2, 0.3, 0.4]]).log()
    expected = -(0.14238 * np.log(0.1 * 0.4) + 0.35762 * np.log(0.2 * 0.3))
    loss = distrl.HLGauss(-2, 2, 4, 1).loss(logits, backup(0.0))
    assert loss.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("bad", [{"v_min": 10}, {"bins": 1}, {"sigma_ratio": 0}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(ValueError, match="HLGauss needs"):
        distrl.HLGauss(**bad)


def test_the_other_histograms_worked_by_hand():
    y, chances = torch.tensor([0.8, -7, 2, -1]), torch.tensor([[0.1, 0.05, 0.15, 0.5, 0.2]])
    ends = [[1, 0, 0, 0, 0], [0, 0, 0, 0, 1], [0, 1, 0, 0, 0]]
    assert OneHot(-2, 2, 5).target(y).tolist() == [[0, 0, 0, 1, 0], *ends]
    np.testing.assert_allclose(TwoHot(-2, 2, 5).target(y), [[0, 0, 0.2, 0.8, 0], *ends], atol=1e-6)
    losses = [
        head(-2, 2, 5).loss(chances.log(), backup(0.8)).item()
        for head in (OneHot, TwoHot, SoftmaxMSE)
    ]
    expected = [-np.log(0.5), -0.2 * np.log(0.15) - 0.8 * np.log(0.5), (0.65 - 0.8) ** 2]
    assert losses == pytest.approx(expected, abs=1e-6)


def test_c51_worked_by_hand():
    # Reward 1.25 and discount 0.5 move -2..2 to .25, .75, 1.25, 1.75 and 2.25, which is clamped.
    later = torch.tensor([0.1, 0.05, 0.15, 0.5, 0.2]).log().expand(2, 5)
    moved = [0, 0, 0.075 + 0.0125, 0.025 + 0.0375 + 0.1125 + 0.125, 0.0375 + 0.375 + 0.2]
    ended = [0, 0.5, 0.5, 0, 0]
    logits = torch.tensor([[0.3, 0.1, 0.2, 0.15, 0.25]] * 2).log()
    both = Backup(torch.tensor([1.25, -0.5]), torch.tensor([0.5, 0]), later, None)
    expected = -(torch.tensor([moved, ended]) * logits).sum(1)
    np.testing.assert_allclose(C51(-2, 2, 5).loss(logits, both), expected, atol=1e-6)


@pytest.mark.parametrize("kind", [distrl.HLGauss, TwoHot])
def test_squashed_bins_keep_small_and_large_means_alike(kind):
    head, y = kind(-60, 60, 101, squash=0.5), torch.tensor([0, 0.01, -0.3, 1, 7, -25, 45])
    np.testing.assert_allclose(head.value(head.target(y).log()), y, rtol=2e-4, atol=1e-5)
    gaps = head.values.diff()
    assert gaps[50] < 0.06 and gaps[-1] > 5
    start = head.initial_outputs().softmax(0)
    assert abs(start @ head.values) < 1e-5 and start @ head.values**2 < 1
