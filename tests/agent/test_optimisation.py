import copy

import numpy as np
import pytest
import torch

from distrl.agent.losses import Loss, LossOutput
from distrl.agent.optimisation import Optimisation
from distrl.agent.optimisers import Optimiser
from distrl.config.schema import Learner
from distrl.training import build
from tests.support import assert_same_step, random_batches, resolved

SETTINGS = ["env.games=freeway,boxing,pong", "actors.envs=3", "learner.batch_size=32"]
SETTINGS += ["learner.precision=float32", "learner.target_updates=3", "learner.lr=1e-4"]
SETTINGS += ["learner.optimiser=adam", "replay.n_step=3", "head.v_min=-3", "head.v_max=3"]


def setup(*overrides):
    config, task = resolved("pong", *SETTINGS, *overrides)
    return config, task, random_batches(config, task, 7)


def train(optimisation, batches):
    """Returns every sample's priority, and the last metrics."""
    priorities = []
    for batch in batches:
        found, metrics = optimisation.step(batch)
        optimisation.count_update()
        priorities += found.tolist()
    return priorities, metrics


def textbook(network, config, batches):
    """A sample at a time, with torch's own Adam."""
    online = copy.deepcopy(network)
    target, head = copy.deepcopy(online), online.head
    adam = torch.optim.Adam(online.parameters(), config.learner.lr, eps=config.learner.adam_eps)

    def outputs(network, stack, game):
        inputs = network.encoder(stack[None], game[None])
        return network(inputs, game[None])[0, : online.spec.actions[game]]

    errors = []
    names = "obs", "next_obs", "game", "action", "next_action", "reward", "discount", "weight"
    for update, batch in enumerate(batches, 1):
        adam.zero_grad()
        rows = zip(*(batch[name] for name in names), strict=True)
        for obs, next_obs, game, action, logged, reward, discount, weight in rows:
            with torch.no_grad():
                chooser = online if config.learner.double else target
                best = head.value(outputs(chooser, next_obs, game)).argmax()
                best = logged if config.learner.targets == "sarsa" and logged >= 0 else best
                y = reward + discount * head.value(outputs(target, next_obs, game))[best]
            taken = (every := outputs(online, obs, game))[action]
            if config.head.kind == "mse":
                loss = (taken[0] - y) ** 2
            else:
                loss = torch.nn.functional.cross_entropy(taken, head.target(y))
            loss = loss - config.learner.cql * head.value(every).log_softmax(0)[action]
            (loss * weight / 32).backward()
            errors.append(abs(y - head.value(taken).item()))
        limit = config.learner.max_grad_norm or 1e9
        norm = torch.nn.utils.clip_grad_norm_(online.parameters(), limit)
        adam.step()
        if update % 3 == 0:
            target = copy.deepcopy(online)
    return online.arrays(), np.array(errors), norm.item()


@pytest.mark.parametrize(
    ("way", "overrides"),
    [
        ("plain", ["learner.games_per_batch=2"]),
        ("split", []),
        ("stacked", ["learner.cql=0.5", "learner.targets=sarsa"]),
        ("split", ["learner.max_grad_norm=0.1", "head.kind=mse", "learner.double=false"]),
    ],
)
def test_updates_match_the_textbook(way, overrides):
    config, task, batches = setup(*overrides)
    optimisation = build.optimisation(config, task)
    before = optimisation.online.arrays()
    weights, errors, last_norm = textbook(optimisation.online, config, batches)
    if way == "split":
        optimisation.split_over_threads(2)
    if way == "stacked":
        optimisation.stack_game_layers(32, 11)
    priorities, metrics = train(optimisation, batches)
    np.testing.assert_allclose(priorities, errors, atol=5e-3)
    assert metrics["grad_norm"] == pytest.approx(last_norm, rel=0.01)
    assert_same_step(optimisation.online.arrays(), weights, before)


def test_a_restored_state_goes_on_bit_for_bit():
    config, task, batches = setup("learner.precision=bfloat16", "learner.optimiser=muon")
    batches = batches[:2]  # most CPUs emulate bfloat16, slowly
    first, second = (build.optimisation(config.with_values(run={"seed": s}), task) for s in (0, 9))
    for each in (first, second):
        each.split_over_threads(2)
    train(first, batches)
    second.load_state(first.state())
    assert train(second, batches)[0] == train(first, batches)[0]
    np.testing.assert_equal(second.state(), first.state())


def test_the_learning_rate_falls_with_progress():
    config, task, batches = setup("learner.final_lr_scale=0")
    optimisation = build.optimisation(config, task)
    before = optimisation.online.arrays()
    optimisation.set_progress(1)
    train(optimisation, batches)
    np.testing.assert_equal(optimisation.online.arrays(), before)


def test_clamped_targets_are_counted():
    config, task, (batch, *_) = setup()
    batch["reward"][::4] = 50
    priorities, metrics = build.optimisation(config, task).step(batch)
    assert metrics["clamped_share"].mean() == 0.25 and priorities.max() < 6


class Labels(Loss):
    """Fits a label from the torso's features, with a layer of its own and no target network."""

    needs_target = False

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(128, 1)

    def forward(self, online, target, batch):
        features = online.features(batch["obs"], batch["game"])
        errors = (self.layer(features)[:, 0] - batch["label"]).abs()
        return LossOutput(errors.square(), errors, {"error": errors})


def test_a_loss_may_own_parameters_read_features_and_learn_from_plain_rows():
    config, task = resolved("cartpole")
    torch.manual_seed(0)
    first, second = (
        Optimisation(build.optimisation(config, task).online, Labels(), config.learner)
        for _ in range(2)
    )
    obs = torch.randn(64, 1, 4)
    rows = {"obs": obs, "game": torch.zeros(64).long(), "label": obs.sum((1, 2))}
    rows["weight"] = torch.ones(64)
    assert train(first, [rows] * 200)[1]["error"].mean() < 0.1
    assert first.state().keys() == {"weights", "optimiser", "loss"}
    assert first.state()["optimiser"]["loss.layer.weight/step"] == 200
    second.load_state(first.state())
    assert train(second, [rows] * 2)[0] == train(first, [rows] * 2)[0]


def test_muon_leaves_a_torsos_embeddings_to_adam():
    torso = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 3))
    config = Learner(optimiser="muon", lr=1e-3, adam_eps=1e-8)
    optimiser = Optimiser(dict(torso.named_parameters()), torso, config, torch.float32)
    assert [name for name in optimiser.tensors if "momentum" in name] == ["1.weight/momentum"]
