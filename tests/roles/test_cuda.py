"""The CUDA path against eager float32 on the CPU."""

import numpy as np
import pytest
import torch

from distrl.agent.greedy import Greedy
from distrl.roles.feed import CudaFeed, Feed
from distrl.training import build
from tests.support import fitted, random_samples

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SETTINGS = ["env.games=pong,boxing,breakout", "actors.envs=6", "learner.target_updates=5"]
SETTINGS += ["learner.optimiser=adam"]


def learner(*overrides):
    config, tasks = fitted("pong", *SETTINGS, "learner.lr=1e-4", *overrides, cores=8, gpus=1)
    return config, tasks, build.learner(config, tasks)


def relative(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def flat(arrays):
    return np.concatenate([a.ravel() for name, a in arrays.items() if name != "mean_frames"])


@pytest.fixture(autouse=True)
def full_precision():
    torch.set_float32_matmul_precision("highest")


def test_the_feed_delivers_every_batch_while_the_gpu_lags():
    config, tasks = fitted("pong", *SETTINGS, "learner.batch_size=256")
    samples = random_samples(config, tasks, batches=11)
    fast = CudaFeed(tasks, 3, 256, torch.device("cuda"), threads=3)
    expected = list(Feed(tasks, 3, 256, torch.device("cpu")).batches(samples))
    for count in (11, 1, 2, 11):
        found = []
        for batch in fast.batches(samples[: count * 256]):
            torch.cuda._sleep(20_000_000)
            found.append([column.clone() for column in batch])
        for ours, theirs in zip(found, expected[:count], strict=True):
            assert all(torch.equal(a.cpu(), b) for a, b in zip(ours, theirs, strict=True))


@pytest.mark.parametrize(
    ("overrides", "tolerance"),
    [
        (["learner.precision=float32", "learner.compile=false", "learner.max_grad_norm=1"], 0.02),
        (["learner.precision=float32", "learner.compile=false", "head.kind=mse"], 0.02),
        (["learner.precision=float32", "learner.compile=false", "learner.optimiser=muon"], 0.1),
        (["learner.precision=float32", "head.kind=c51", "learner.cql=1"], 0.02),
        (["learner.precision=bfloat16"], 0.15),
    ],
)
def test_graphed_updates_match_eager_float32(overrides, tolerance, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    config, tasks, plain = learner(*overrides, "learner.device=cpu", "learner.precision=float32")
    _, _, fast = learner(*overrides, "learner.device=cuda")
    samples, before = random_samples(config, tasks, batches=12), flat(plain.weights())
    for each in (plain, fast):
        each.measure_frames(samples)
    for progress in (0, 1):  # the graph must follow the learning rate and the target's copies
        expected, found = plain.train(samples, progress), fast.train(samples, progress)
        assert found.metrics["loss"] == pytest.approx(expected.metrics["loss"], rel=tolerance)
        assert relative(found.errors, expected.errors) < tolerance * 2
    assert relative(flat(fast.weights()) - before, flat(plain.weights()) - before) < tolerance


def test_a_restored_learner_goes_on_as_the_first_does():
    config, tasks, first = learner("learner.compile=false", "learner.precision=float32")
    _, _, second = learner("learner.compile=false", "learner.precision=float32", "run.seed=1")
    samples = random_samples(config, tasks, batches=7)
    first.train(samples, 0)
    second.load_state(first.state())
    assert relative(second.train(samples, 0).errors, first.train(samples, 0).errors) < 0.01


def test_graphed_inference_follows_new_weights_and_overlapping_batches():
    config, tasks, trained = learner("learner.device=cpu", "head.kind=mse")
    plain, fast = (
        Greedy(tasks, config.network, config.head, d, "float32") for d in ("cpu", "cuda")
    )
    rng, game = np.random.default_rng(0), np.arange(6) % 3
    for step in range(8):
        weights = {k: a * np.float32(1 + step / 10) for k, a in trained.weights().items()}
        plain.load(weights)
        fast.load(weights)
        halves = rng.integers(256, size=(2, 6, 4, 84, 84), dtype=np.uint8)
        for half, result in [(half, fast.submit(half, game)) for half in halves]:
            np.testing.assert_allclose(result(), plain.submit(half, game)(), atol=0.02)
