"""The plug-ins in examples/, and the parts of the interface that they use."""

import numpy as np
import pytest
import torch
from scipy.special import softmax

import distrl
from distrl.training import build
from examples.shifts import Shifts
from tests.support import LOCAL, random_batches, resolved, scalars_of

CONDITIONED = ["network.kind=examples.conditioned:Conditioned", "network.kwargs.channels=4"]


def cartpole(*overrides):
    config, task = resolved("cartpole", "learner.batch_size=32", *overrides)
    return build.optimisation(config, task), random_batches(config, task, 1)[0]


def test_munchausen_targets_follow_the_papers_equation():
    settings = ["learner.loss=examples.munchausen:Munchausen", "learner.loss_kwargs.alpha=0.5"]
    optimisation, batch = cartpole(*settings, "head.kind=mse")
    online, game = optimisation.online, batch["game"]
    q, next_q = (online.predict(batch[n], game).detach().numpy() for n in ("obs", "next_obs"))
    policy, next_policy = softmax(q / 0.03, axis=1), softmax(next_q / 0.03, axis=1)
    bonus = np.maximum(0.03 * np.log(policy[np.arange(32), batch["action"]]), -1)
    soft_value = (next_policy * (next_q - 0.03 * np.log(next_policy))).sum(axis=1)
    expected = batch["reward"].numpy() + 0.5 * bonus + batch["discount"].numpy() * soft_value
    encoded = {name: online.encoder(batch[name], game) for name in ("obs", "next_obs")}
    backup = optimisation.loss.backup(online, optimisation.target, batch | encoded)
    np.testing.assert_allclose(backup.value, expected, atol=1e-5)


def test_the_auxiliary_loss_trains_its_own_parameters():
    optimisation, batch = cartpole("learner.loss=examples.auxiliary:PredictsReward")
    batch["reward"] = batch["obs"][:, 0, 1].clone()
    errors = [optimisation.step(batch)[1]["reward_error"].mean() for _ in range(100)]
    assert errors[-1] < errors[0] / 10
    assert optimisation.state()["loss"].keys() == {"predictor.weight", "predictor.bias"}


def test_resets_come_on_time_and_alike_on_every_learner():
    def weights_by_update(seed):
        loss = ["learner.loss=examples.resets:Resets", "learner.loss_kwargs.updates=3"]
        optimisation, _ = cartpole(*loss)
        torch.manual_seed(seed)
        for _ in range(4):
            optimisation.count_update()
            yield optimisation.online.arrays()["torso.1.weight"]

    first, second = list(weights_by_update(0)), list(weights_by_update(1))
    assert [bool((first[i] != first[i + 1]).any()) for i in range(3)] == [False, True, False]
    np.testing.assert_equal(first, second)


def test_each_shifted_screen_is_a_crop_of_its_padded_self():
    torch.manual_seed(0)
    screens = torch.rand(200, 2, 6, 5)
    padded = torch.nn.functional.pad(screens, (1,) * 4, "replicate")
    crops = torch.stack([padded[..., y : y + 6, x : x + 5] for y in range(3) for x in range(3)])
    matches = (crops == Shifts(pixels=1).shifted(screens)).flatten(2).all(2)
    assert (matches.sum(0) == 1).all() and matches.any(1).all()


def test_a_conditioned_torso_keeps_each_games_own_embedding(tmp_path):
    settings = [*LOCAL, *CONDITIONED, "learner.loss=examples.shifts:Shifts", "actors.envs=2"]
    settings += ["run.steps=400", "replay.warmup=200", "learner.warmup_updates=10"]
    for name in ("first", "again"):
        distrl.train("pong", [*settings, "env.games=pong,breakout"], tmp_path / name)
    first, again = (distrl.load(tmp_path / n, trust_code=True) for n in ("first", "again"))
    np.testing.assert_equal(first.network.arrays(), again.network.arrays())  # shifts are seeded
    scalars = scalars_of(tmp_path / "first")
    assert {"learner/game_loss/pong", "learner/game_loss/breakout"} <= scalars.keys()
    assert max(lr for _, lr in scalars["learner/lr"]) < 3e-3 * 4 / 10

    obs = torch.randint(256, (3, 4, 84, 84), dtype=torch.uint8)
    alone = first.network.only(1).predict(obs, torch.zeros(3).long())
    np.testing.assert_allclose(alone, first.q_values(obs.numpy(), "breakout"), atol=1e-6)

    tuned = ["env.games=breakout,boxing", f"run.init_from={tmp_path / 'first'}", "run.steps=16"]
    distrl.train("pong", [*settings, *tuned], tmp_path / "tuned")
    name, old = "torso.scale.by_game", first.network.arrays()
    new = distrl.load(tmp_path / "tuned", trust_code=True).network.arrays()
    assert old[name][1].any() and (new[name][0] == old[name][1]).all() and not new[name][1].any()


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("learner.loss=q_lerning", "did you mean 'q_learning'"),
        ("learner.loss=torch.nn:ReLU", "must make a distrl.Loss"),
        ("learner.loss=examples.resets:Resets learner.loss_kwargs.evry=3", "evry"),
        ("learner.loss=distrl:Loss learner.cql=1", "no conservative term"),
        ("learner.loss=examples.resets:Resets learner.targets=sarsa", "does not go with"),
        ("network.kwargs.units=3", "mlp takes none"),
        ("head.kwargs.delta=3", "hl_gauss takes none"),
    ],
)
def test_plug_ins_that_cannot_work_are_refused(overrides, cause):
    with pytest.raises(distrl.InputError, match=cause):
        resolved("cartpole", *overrides.split())


def test_adamw_equals_torchs():
    optimisation, batch = cartpole("learner.optimiser=adamw", "learner.weight_decay=0.5")
    weight = optimisation.online.torso[1].weight
    copy = torch.nn.Parameter(weight.detach().clone())
    reference = torch.optim.AdamW([copy], 3e-3, eps=1e-5, weight_decay=0.5)
    for _ in range(3):
        copy.grad = optimisation.gradients(batch)[0][weight]
        reference.step()
        optimisation.step(batch)
    torch.testing.assert_close(weight, copy)
