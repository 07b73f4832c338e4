import os
import sys
from dataclasses import asdict

import numpy as np
import pytest

import distrl
from distrl.agent.greedy import Greedy
from distrl.export.exporting import export
from distrl.storage.checkpoints import Checkpoint
from tests.support import ROOT, resolved

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # else onnxruntime reports its use over the network


def session_of(policy, game, folder):
    import onnxruntime

    export(policy, game, None, folder / "policy.onnx")
    assert str(ROOT).encode() not in (folder / "policy.onnx").read_bytes()
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    assert {each.shape[0] for each in session.get_inputs() + session.get_outputs()} == {"batch"}
    return session


def assert_same_q_values(policy, game, batch, folder):
    session, expected = session_of(policy, game, folder), policy.q_values(batch, game)
    for size in (1, len(batch)):
        (found,) = session.run(["q_values"], {"observations": batch[:size]})
        np.testing.assert_allclose(found, expected[:size], atol=1e-3 * np.ptp(expected))


def random_stacks():
    return np.random.default_rng(0).integers(256, size=(5, 4, 84, 84), dtype=np.uint8)


def test_the_default_torso(atari_run, tmp_path):
    policy = distrl.load(atari_run)
    assert policy.config.network.kind == "resnet_pool"
    assert_same_q_values(policy, "pong", random_stacks(), tmp_path)


def with_random_weights(*settings):
    """A policy in which no layer is still zero, so that every one of them shows in the values."""
    config, task = resolved(*settings)
    rng = np.random.default_rng(0)
    weights = Greedy(task.spec, config.network, config.head, "cpu", "float32").network.arrays()
    for array in weights.values():
        if array.dtype == np.float32 and not array.any():
            array += 0.1 * rng.random(array.shape, np.float32)
    state = {"config": config.model_dump(mode="json"), "tasks": asdict(task.spec)}
    state["summary"] = {"env_steps": 0, "updates": 0}
    return distrl.Policy(Checkpoint(1, state, {"weights": weights}), trust_code=True)


@pytest.mark.parametrize(
    "settings",
    [
        "network.kind=nature head.kind=mse network.center=false",
        "network.kind=impala network.experts=2 head.kind=c51",
        "network.kind=resnet18",
    ],
)
def test_the_other_families_of_torso(settings, tmp_path):
    policy = with_random_weights("quickstart", "env.games=pong", *settings.split())
    assert_same_q_values(policy, None, random_stacks(), tmp_path)


def test_a_table(lake_run, tmp_path):
    assert_same_q_values(distrl.load(lake_run), None, np.array([14, 0, 9]), tmp_path)


def test_each_part_of_an_observation_is_an_input(tmp_path):
    policy = with_random_weights("cartpole", "env.games=Blackjack-v1")
    parts = np.array([[14, 21, 4], [10, 1, 3], [0, 1, 0]])
    inputs = {f"observations.{index}": part for index, part in enumerate(parts)}
    (found,) = session_of(policy, None, tmp_path).run(None, inputs)
    expected = [policy.q_values(tuple(each)) for each in parts.T]
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.ptp(expected))


def test_a_missing_library_is_named(lake_run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(distrl.InputError, match="pip install onnx onnxscript"):
        export(distrl.load(lake_run), None, "onnx", tmp_path / "policy.onnx")
