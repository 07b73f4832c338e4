"""What earlier releases wrote still opens, and damaged files never give wrong numbers."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import distrl
from distrl.analysis.report import write_report
from distrl.datasets.dataset import Dataset
from distrl.storage.checkpoints import Checkpoints
from distrl.storage.stores import open_store
from distrl.training.planning import plan
from tests.support import ROOT, assert_steps_rise, damages

FIXTURES = ROOT / "tests/fixtures"
OBSERVATIONS = {
    "pong": (np.arange(4 * 84 * 84) % 251).astype(np.uint8).reshape(4, 84, 84),
    "cartpole": [0.1, -0.2, 0.03, 0.4],
    "tabular": 14,
}
FORMATS = ["format-1", "format-2", "format-3"]


@pytest.mark.parametrize("version", FORMATS)
def test_saved_weights_give_the_q_values_that_they_gave(version, tmp_path):
    expected = json.loads((FIXTURES / version / "q_values.json").read_text())
    for name, values in expected.items():
        found = distrl.load(FIXTURES / version / name).q_values(OBSERVATIONS[name])
        np.testing.assert_allclose(found, values, rtol=1e-4, atol=1e-5)
    assert len(write_report([FIXTURES / version], tmp_path, print).finals) == len(expected)


@pytest.mark.parametrize("version", FORMATS)
def test_saved_runs_resume_whole(version, tmp_path):
    runs = shutil.copytree(FIXTURES / version, tmp_path / "runs")
    summary = distrl.train(runs / "cartpole/config.yaml", ["run.steps=1536"], runs / "cartpole")
    assert (summary["replay_size"], summary["updates"]) == (1536, 64)
    assert distrl.train("frozenlake", ["run.driver=local"], runs / "tabular")["success_rate"] == 1
    assert_steps_rise(runs / "cartpole")


@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_priorities_saved_by_shard_reach_the_learner(version, tmp_path):
    run = shutil.copytree(FIXTURES / version / "cartpole", tmp_path / "run")
    old = load_file(max(run.glob("checkpoints/*/priorities-0.safetensors")))
    distrl.train(run / "config.yaml", ["run.steps=1512"], run)  # too few for an update
    new = Checkpoints(open_store(run)).latest(pytest.fail).parts["priorities-0"]
    assert (
        new["key"][:188].tolist() == list(range(1, 189)) and len(np.unique(old["priority"])) > 100
    )
    np.testing.assert_array_equal(new["priority"][:188].ravel(), old["priority"][0, :1504])


def test_a_run_keeps_its_settings_when_its_preset_has_changed(tmp_path, monkeypatch):
    run = shutil.copytree(FIXTURES / "format-1/cartpole", tmp_path / "run")
    before, text = distrl.load(run).config, distrl.config.presets.text("gym")
    changed = text.replace("lr: 3e-3", "lr: 1") + "head: {bins: 7}"
    monkeypatch.setattr("distrl.config.presets.text", lambda _: changed)
    for steps in (1600, 1700):
        distrl.train("cartpole", ["run.driver=local", f"run.steps={steps}"], run)
    after = distrl.load(run).config
    assert (after.head, after.learner.lr) == (before.head, before.learner.lr)
    with pytest.raises(distrl.InputError, match=r"head\.bins"):
        distrl.train("cartpole", ["run.driver=local", "run.steps=1800", "head.bins=7"], run)


@pytest.mark.parametrize(
    ("version", "torso"), [("format-1", "resnet_tiny"), ("format-2", "resnet_mini")]
)
def test_an_old_pong_run_goes_on_with_its_own_torso(version, torso):
    assert plan("pong", [], FIXTURES / version / "pong").config.network.kind == torso


def test_a_saved_dataset_opens_and_trains(tmp_path):
    (dataset := Dataset(source := FIXTURES / "format-2/cartpole")).check()
    assert dataset.info()["transitions"] == 1504
    settings = ["run.driver=local", f"data.paths={source}", "run.steps=3", "eval.episodes=0"]
    assert distrl.train("cartpole", settings, tmp_path)["replay_size"] == 1504


@given(st.sampled_from(["manifest.json", "weights.safetensors"]), damages)
def test_a_damaged_checkpoint_is_an_error(tmp_path_factory, name, damage):
    run = shutil.copytree(FIXTURES / "format-2/tabular", tmp_path_factory.mktemp("run") / "run")
    path = run / "checkpoints/000001" / name
    path.write_bytes(damage(path.read_bytes()))
    try:
        found = distrl.load(run).q_values(range(16))
    except distrl.InputError as error:
        assert "damaged" in str(error)
    else:  # as when a space becomes a tab
        assert (found == distrl.load(FIXTURES / "format-2/tabular").q_values(range(16))).all()


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({"network": {"kind": "os:abort"}, "games": ["os:abort"]}, "needs the code of os:abort"),
        ({"network": {"kind": "resnet101", "width": 16}}, "fewer weights than"),
        ({"network": {"width": 99}}, "unusable config"),
        ({"actions": [10**6]}, "past distrl's limits"),
    ],
)
def test_a_checkpoints_claims_run_nothing_and_build_nothing(claims, message, tmp_path):
    saved = Checkpoints(open_store(FIXTURES / "format-1/pong")).read(1, ["weights"])
    saved.state["config"]["network"] |= claims.get("network", {})
    saved.state["tasks"] |= {key: value for key, value in claims.items() if key != "network"}
    Checkpoints(open_store(tmp_path)).write(saved)
    with pytest.raises(distrl.InputError, match=message):
        distrl.load(tmp_path)
