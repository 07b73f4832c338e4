import shutil

import numpy as np
import pytest

import distrl
from distrl.storage import bucket
from distrl.storage.checkpoints import read_weights
from tests.support import LOCAL

DEEP = [*LOCAL, "run.snapshot_steps=1000", "learner.final_lr_scale=1", "explore.steps=1000"]
TABLE = ["run.driver=local", "run.snapshot_steps=1001", "explore.kind=random"]


def weights(run_dir, step=None):
    return read_weights(run_dir, print, step=step).parts["weights"]


def steps_of(run_dir):
    return [int(path.name) for path in sorted(run_dir.glob("snapshots/*"))]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    distrl.train("cartpole", DEEP, run_dir := tmp_path_factory.mktemp("snapshots"))
    return run_dir


def test_a_snapshot_is_what_a_run_with_that_budget_ends_with(run, tmp_path):
    assert steps_of(run) == [1000, 2000, 3000]
    for step in steps_of(run):
        policy = distrl.load(run, step=step)
        assert (policy.env_steps, policy.updates) == (step, (step - 500) * 2 // 128)
    distrl.train("cartpole", [*DEEP, "run.steps=1000", "run.snapshot_steps=auto"], tmp_path)
    np.testing.assert_equal(weights(run, "1e3"), weights(tmp_path))
    np.testing.assert_equal(weights(run, 3000), weights(run))
    assert distrl.load(run, step=2e3).evaluate(1)["protocol"]["weights"] == "snapshot"


def test_offline_snapshots_count_updates(lake_run, tmp_path):
    settings = [*LOCAL, f"data.paths={lake_run}", "run.steps=20", "run.snapshot_steps=7"]
    distrl.train("frozenlake-dqn", [*settings, "eval.episodes=0"], tmp_path)
    assert [distrl.load(tmp_path, step=step).updates for step in steps_of(tmp_path)] == [7, 14]


def test_a_resume_replaces_the_snapshots_of_lost_work_and_keeps_the_rest(tmp_path):
    for steps in (2002, 5500):
        distrl.train("frozenlake", [*TABLE, f"run.steps={steps}"], tmp_path)
    kept, lost = (tmp_path / f"snapshots/00{n}/manifest.json" for n in (1001, 3003))
    times = kept.stat().st_mtime_ns, lost.stat().st_mtime_ns
    # As if it had been killed before its second checkpoint, and before the snapshot at its first.
    shutil.rmtree(tmp_path / "checkpoints/000002")
    (tmp_path / "snapshots/002002/manifest.json").unlink()
    distrl.train("frozenlake", [*TABLE, "run.steps=4100"], tmp_path)
    assert steps_of(tmp_path) == [1001, 2002, 3003, 4004]
    assert all(distrl.load(tmp_path, step=n).env_steps == n for n in steps_of(tmp_path))
    assert kept.stat().st_mtime_ns == times[0] and lost.stat().st_mtime_ns > times[1]


def test_snapshots_in_a_bucket(monkeypatch):
    monkeypatch.setattr(bucket, "BEAT_SECONDS", 0.05)
    for steps in (1500, 2500):
        distrl.train("frozenlake", [*TABLE, f"run.steps={steps}"], "memory://snapshots")
    assert distrl.load("memory://snapshots", step=1001).env_steps == 1001
    assert distrl.load("memory://snapshots", step=2002).env_steps == 2002


def test_a_run_starts_from_a_snapshot_or_from_a_run_whose_name_looks_like_one(run, tmp_path):
    lookalike = shutil.copytree(run, tmp_path / "run@1000")
    for index, (name, step) in enumerate([(f"{run}@2e3", 2000), (lookalike, None)]):
        settings = [*LOCAL, "run.steps=8", f"run.init_from={name}"]
        distrl.train("cartpole", settings, child := tmp_path / str(index))
        np.testing.assert_equal(weights(child), weights(run, step))


def test_bad_steps_are_refused_with_the_choices(run, lake_run, tmp_path):
    for location, options, message in [
        (run, {"step": 1500}, "no snapshot of step 1500; it has 1000, 2000, 3000"),
        (run, {"step": "soon"}, "a step is a whole number"),
        (run, {"step": 1000, "best": True}, "not for both"),
        (lake_run, {"step": 1000}, "has no snapshots"),
    ]:
        with pytest.raises(distrl.InputError, match=message):
            distrl.load(location, **options)
    with pytest.raises(distrl.InputError, match="the least for this budget is 20"):
        distrl.train("frozenlake", ["run.snapshot_steps=19"], tmp_path)
