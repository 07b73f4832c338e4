import copy
import multiprocessing

import numpy as np
import pytest
import torch

from distrl.agent.loss import observations
from distrl.errors import DivergedError
from distrl.training import build
from tests.support import fitted, random_samples

SETTINGS = ["env.games=freeway,boxing,pong", "actors.envs=3", "learner.batch_size=32"]
SETTINGS += ["learner.precision=float32", "learner.target_updates=3", "learner.lr=1e-4"]
SETTINGS += ["learner.optimiser=adam", "replay.n_step=3", "head.v_min=-3", "head.v_max=3"]


def setup(*overrides):
    config, tasks = fitted("pong", *SETTINGS, *overrides)
    samples = random_samples(config, tasks, batches=7)
    rng = np.random.default_rng(0)
    samples.reward, samples.weight = (
        rng.uniform(-1, 1, len(samples)).astype("f"),
        rng.random(len(samples), "f"),
    )
    return config, tasks, samples


def assert_same_step(found, expected, before):
    """As whole vectors: where a gradient is rounding noise, Adam magnifies it."""
    ours, theirs = (
        np.concatenate([(arrays[name] - before[name].astype("f")).ravel() for name in before])
        for arrays in (found, expected)
    )
    assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)


def textbook(learner, config, samples):
    """A sample at a time, with torch's own Adam."""
    online = copy.deepcopy(learner.online)
    target, head = copy.deepcopy(online), online.head
    adam = torch.optim.Adam(online.parameters(), config.learner.lr, eps=config.learner.adam_eps)

    def outputs(network, stack, game):
        inputs = network.prepare(stack[None], game[None])
        return network(inputs, game[None])[0, : online.tasks.actions[game]]

    errors = []
    for update, batch in enumerate(learner.feed.batches(samples), 1):
        adam.zero_grad()
        for now, later, game, action, logged, reward, discount, weight in zip(
            *observations(batch, 4), *batch[2:], strict=True
        ):
            with torch.no_grad():
                chooser = online if config.learner.double else target
                best = head.value(outputs(chooser, later, game)).argmax()
                best = logged if config.learner.targets == "sarsa" and logged >= 0 else best
                y = reward + discount * head.value(outputs(target, later, game))[best]
            taken = (every := outputs(online, now, game))[action]
            if config.head.kind == "mse":
                loss = (taken[0] - y) ** 2
            else:
                loss = torch.nn.functional.cross_entropy(taken, head.target(y))
            loss = loss - config.learner.cql * head.value(every).log_softmax(0)[action]
            (loss * weight / 32).backward()
            errors.append(abs(y - head.value(taken).item()))
        norm = torch.nn.utils.clip_grad_norm_(
            online.parameters(), config.learner.max_grad_norm or 1e9
        )
        adam.step()
        if update % 3 == 0:
            target = copy.deepcopy(online)
    return online.arrays(), np.array(errors), norm.item()


@pytest.mark.parametrize(
    "overrides",
    [
        ["learner.threads=1", "learner.games_per_batch=2"],
        ["learner.threads=2"],
        ["learner.threads=1", "learner.cql=0.5", "learner.targets=sarsa"],
        ["learner.threads=2", "learner.max_grad_norm=0.1", "head.kind=mse", "learner.double=false"],
    ],
)
def test_updates_match_the_textbook(overrides):
    config, tasks, samples = setup(*overrides)
    plain = build.learner(config.with_values(learner={"threads": 1}), tasks)
    learner = build.learner(config, tasks)
    for each in (plain, learner):
        each.measure_frames(samples)
    before = learner.weights()
    weights, errors, last_norm = textbook(plain, config, samples)
    lessons = [learner.train(part, 0) for part in (samples[:64], samples[64:192], samples[192:])]
    np.testing.assert_allclose(np.concatenate([each.errors for each in lessons]), errors, atol=5e-3)
    assert lessons[-1].metrics["grad_norm"] == pytest.approx(last_norm, rel=0.01)
    assert_same_step(learner.weights(), weights, before)


def test_stepping_aside_changes_nothing_under_muon_in_bfloat16():
    config, tasks, samples = setup("learner.optimiser=muon", "learner.precision=bfloat16")
    plain, fast = (build.learner(config.with_values(learner={"threads": n}), tasks) for n in (1, 2))
    before = plain.weights()
    expected, found = plain.train(samples, 0), fast.train(samples, 0)
    assert found.metrics == pytest.approx(expected.metrics, rel=1e-3)
    assert_same_step(fast.weights(), plain.weights(), before)


def test_a_restored_learner_goes_on_bit_for_bit():
    config, tasks, samples = setup("learner.precision=bfloat16", "learner.threads=2")
    first = build.learner(config, tasks)
    first.measure_frames(samples)
    first.train(samples, 0)
    second = build.learner(config.with_values(run={"seed": 9}), tasks)
    second.load_state(first.state())
    np.testing.assert_equal(second.train(samples, 0.5), first.train(samples, 0.5))
    np.testing.assert_equal(second.state(), first.state())


def test_the_learning_rate_falls_with_progress():
    config, tasks, samples = setup("learner.final_lr_scale=0")
    learner = build.learner(config, tasks)
    before = learner.weights()
    learner.train(samples, progress=1)
    np.testing.assert_equal(learner.weights(), before)


def test_mean_frames_are_measured_once_per_game():
    config, tasks, samples = setup()
    learner = build.learner(config, tasks)
    learner.measure_frames(samples)
    stacks = torch.cat([batch.frames[:, 3] for batch in learner.feed.batches(samples)]).numpy()
    expected = [stacks[samples.game == game].mean(0).round() for game in range(3)]
    learner.measure_frames(samples[:40])
    np.testing.assert_array_equal(learner.weights()["mean_frames"], expected)


def test_clamped_targets_are_counted():
    config, tasks, samples = setup()
    samples.reward[::4] = 50
    lesson = build.learner(config, tasks).train(samples, 0)
    assert lesson.metrics["clamped_share"] == 0.25 and lesson.errors.max() < 6


def test_divergence_is_named_and_never_saved():
    config, tasks, samples = setup("head.kind=mse", "learner.lr=1e9", "network.kind=nature")
    learner = build.learner(config, tasks)
    with pytest.raises(DivergedError, match=r"not finite at update \d.*lower learner.lr"):
        learner.train(samples, 0)
    with pytest.raises(DivergedError):
        learner.state()


def one_of_two(rank, config, tasks, samples, meeting, results):
    learner = build.learner(config, tasks)
    if rank == 0:
        meeting.put(where := learner.host("127.0.0.1"))
    learner.join("127.0.0.1", where if rank == 0 else meeting.get(), rank)
    learner.train(samples[rank::2], 0)
    results.put(learner.weights())


def test_two_learners_equal_one_with_the_doubled_batch():
    config, tasks, samples = setup("learner.games_per_batch=2")
    spawn, doubled = multiprocessing.get_context("spawn"), config.with_values(learner={"count": 2})
    queues = spawn.Queue(), spawn.Queue()
    for rank in (0, 1):
        spawn.Process(
            target=one_of_two, args=(rank, doubled, tasks, samples, *queues), daemon=True
        ).start()
    alone = build.learner(config, tasks)
    before = alone.weights()
    alone.train(samples, 0)
    first, second = (queues[1].get(timeout=120) for _ in range(2))
    np.testing.assert_equal(first, second)
    assert_same_step(first, alone.weights(), before)
