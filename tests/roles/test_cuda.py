"""The CUDA path against eager float32 on the CPU. With one seed, both draw the same samples.

With DISTRL_REHEARSE set, these run on the CPU alone, which checks only the tests themselves.
"""

import os
import shutil

import numpy as np
import pytest
import torch

import distrl
from distrl.agent.greedy import Greedy
from tests.support import distrl as command_line
from tests.support import fed_learner, random_play, resolved, scalars_of

DEVICE = "cpu" if "DISTRL_REHEARSE" in os.environ else "cuda"
pytestmark = pytest.mark.skipif(
    DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a GPU"
)
SETTINGS = ["env.games=pong,boxing,breakout", "actors.envs=6", "learner.target_updates=5"]
SETTINGS += ["learner.optimiser=adam", "learner.lr=1e-4", "learner.batch_size=32"]
SETTINGS += ["actors.inference=cpu", "learner.precision=float32", "learner.compile=false"]
# Else rounding in a priority could make the two draw different samples.
SETTINGS += ["replay.priority_exponent=0", "replay.capacity=10_000"]


def learner(device, *overrides):
    config, task = resolved("pong", *SETTINGS, f"learner.device={device}", *overrides, gpus=1)
    made = fed_learner(config, task, random_play(config, task, 6))
    made._rng = np.random.default_rng(0)  # a learner on a GPU has drawn some to warm up
    return config, task, made


def relative(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def flat(learner):
    arrays = learner.weights(0).arrays
    return np.concatenate([a.ravel() for name, a in arrays.items() if "encoder" not in name])


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    torch.set_float32_matmul_precision("highest")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize(
    ("overrides", "tolerance"),
    [
        ("learner.compile=true learner.cql=1", 0.02),
        ("learner.compile=true learner.precision=bfloat16 learner.optimiser=muon", 0.3),
        ("learner.optimiser=muon learner.max_grad_norm=1", 0.1),
        ("network.kind=nature head.kind=mse learner.targets=sarsa", 0.02),
        ("network.kind=resnet_mini head.kind=c51", 0.02),
        ("network.kind=resnet_tiny head.kind=two_hot", 0.02),
        ("network.kind=impala network.experts=2 head.kind=softmax_mse", 0.02),
        ("network.kind=resnet18 learner.batch_size=6", 0.1),
        ("env.games=CartPole-v1 head.kind=one_hot", 0.05),
        ("env.games=FrozenLake-v1", 0.02),
    ],
)
def test_graphed_updates_match_eager_float32(overrides, tolerance):
    *_, plain = learner("cpu", *overrides.split(), "learner.precision=float32")
    *_, fast = learner(DEVICE, *overrides.split())
    before = flat(plain)
    for progress in (0, 1):  # the graph must follow the learning rate and the target's copies
        expected, found = plain.train(6, progress), fast.train(6, progress)
        assert found.metrics["loss"] == pytest.approx(expected.metrics["loss"], rel=tolerance)
    assert relative(flat(fast) - before, flat(plain) - before) < tolerance


@pytest.mark.skipif(DEVICE == "cpu", reason="compiles for a GPU")
def test_compiled_sampling_reads_frames_beyond_the_first_2_gb():
    *_, made = learner(DEVICE, "learner.compile=true", "replay.capacity=2.6e6")
    assert made.buffer._store.frames.nbytes > 2**32
    game, uniform = made._games_of(1)[0], made._uniform(1)[0]
    found, expected = (sample(game, uniform)[1] for sample in (made._sample, made.sample))
    assert torch.equal(found["obs"], expected["obs"]) and expected["obs"].any()


def test_a_graph_writes_priorities_and_a_restored_learner_goes_on_as_the_first_does():
    *_, first = learner(DEVICE, "replay.priority_exponent=0.5")
    *_, second = learner(DEVICE, "replay.priority_exponent=0.5", "run.seed=1")
    first.train(5, 0)
    early = first.priorities()["priority"]
    first.train(5, 0)
    assert 0 < (first.priorities()["priority"] == 1).sum() < (early == 1).sum()
    second.load_state(first.state())
    second.load_priorities(first.priorities())
    second.measure_inputs()
    first._rng, second._rng = np.random.default_rng(1), np.random.default_rng(1)
    assert second.train(1, 0).metrics == pytest.approx(first.train(1, 0).metrics, rel=0.01)


def test_graphed_inference_follows_new_weights_and_overlapping_batches():
    config, task, trained = learner("cpu", "head.kind=mse")
    plain, fast = (
        Greedy(task.spec, config.network, config.head, d, "float32") for d in ("cpu", DEVICE)
    )
    rng, game = np.random.default_rng(0), np.arange(6) % 3
    for step in range(8):
        weights = {k: a * np.float32(1 + step / 10) for k, a in trained.weights(0).arrays.items()}
        plain.load(weights)
        fast.load(weights)
        halves = rng.integers(256, size=(2, 6, 4, 84, 84), dtype=np.uint8)
        for half, result in [(half, fast.submit(half, game)) for half in halves]:
            np.testing.assert_allclose(result(), plain.submit(half, game)(), atol=0.02)


def test_a_run_is_evaluated_resumed_and_learnt_from_offline(tmp_path):
    inference = "gpu" if DEVICE == "cuda" else "service"
    both = [*SETTINGS, f"learner.device={DEVICE}", f"actors.inference={inference}"]
    both += ["replay.priority_exponent=0.5", "eval.steps=1000", "eval.episodes=1"]
    both += ["env.max_frames=400", "actors.count=1", "actors.threads=2"]
    online = [*both, "replay.warmup=500", "replay.samples_per_step=1", "data.record=true"]
    for steps in (1200, 2400):
        summary = distrl.train("pong", [*online, f"run.steps={steps}"], tmp_path / "online")
        assert summary["evaluation"]["step"] == summary["replay_size"] == steps
    assert scalars_of(tmp_path / "online")["replay/buffer_size"][-1][1] > 2000
    offline = [*both, f"data.paths={tmp_path / 'online'}", "run.steps=30", "learner.buffer_gb=2e-3"]
    summary = distrl.train("offline", [*offline, "run.driver=local"], tmp_path / "offline")
    assert summary["evaluation"]["updates"] == 30 and len(summary["scores"]) == 3


@pytest.mark.parametrize("preset", ["wordle", "robot", "chess"])
def test_a_transformer_task_learns_as_it_does_on_the_cpu(preset, tmp_path):
    if preset == "chess" and not shutil.which("stockfish", path=f"{os.environ['PATH']}:/usr/games"):
        pytest.skip("needs Stockfish")
    data = tmp_path / "data"
    made = command_line(
        "dataset", "make", preset, "data.size=64", "run.driver=local", "--out", data
    )
    assert made.returncode == 0, made.stderr
    settings = [f"data.paths={data}", "run.driver=local", "run.steps=30", "learner.batch_size=32"]
    settings += ["learner.buffer_gb=0.1", "replay.capacity=1e4", "eval.episodes=1"]
    losses = []
    for name, device in (("plain", "cpu"), ("fast", DEVICE)):
        distrl.train(preset, [*settings, f"learner.device={device}"], tmp_path / name)
        losses.append(scalars_of(tmp_path / name)["learner/loss"][-1][1])
    assert losses[1] == pytest.approx(losses[0], rel=0.2)
