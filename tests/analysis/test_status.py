import json
import time

import pytest
from typer.testing import CliRunner

import distrl
from distrl.analysis.status import read_status
from distrl.cli import app
from distrl.storage import bucket
from distrl.storage.bucket import Bucket
from tests.support import ROOT, launched, until


def printed(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_a_live_run_is_told_from_a_killed_one_and_nothing_is_changed(tmp_path):
    settings = ["run.driver=local", "run.steps=1e9", "run.log_seconds=0.1"]
    with launched(run := tmp_path / "run", "frozenlake", *settings, "run.snapshot_steps=1e5"):
        until(lambda: list(run.glob("snapshots/*/manifest.json")))
        until(lambda: read_status(run)["seconds_left"])
        live = read_status(run)
    assert (live["status"], live["checkpoint_step"]) == ("running", None)
    assert live["steps"] > 0 and live["share"] == live["steps"] / 1e9
    files = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    killed = json.loads(printed("status", run, "--json"))
    assert (killed["status"], killed["seconds_left"]) == ("killed", None)
    assert killed["steps"] >= live["steps"] and killed["snapshots"][0] == 100_000
    assert f"distrl train {run}" in printed("status", run)
    assert files == {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    assert distrl.train(run, ["run.steps=1000"])["status"] == "finished"
    assert read_status(run)["snapshots"] == []  # no checkpoint led to them


def test_the_best_evaluation_is_shown_before_any_checkpoint(tmp_path):
    settings = ["run.driver=local", "run.steps=1e9", "run.log_seconds=0.1", "eval.steps=100"]
    with launched(run := tmp_path / "run", "cartpole", *settings):
        until(lambda: (run / "progress.json").exists() and read_status(run)["evaluation"])
        live = read_status(run)
    assert live["checkpoint_step"] is None
    assert live["best"]["scores"]["CartPole-v1"] >= live["evaluation"]["scores"]["CartPole-v1"]


def test_a_finished_run_shows_each_games_scores(atari_run):
    status, text = read_status(atari_run), printed("status", atari_run)
    assert (status["status"], status["share"], status["checkpoint_step"]) == ("finished", 1, 3000)
    assert "evaluated at 3,000" in text and f"{status['best']['scores']['pong']:,.2f}" in text
    assert read_status(ROOT / "tests/fixtures/format-1/tabular")["status"] == "finished"
    with pytest.raises(distrl.InputError, match="not a run directory"):
        read_status(ROOT / "docs")


def test_in_a_bucket_only_a_beating_lock_is_a_live_run(monkeypatch):
    monkeypatch.setattr(bucket, "BEAT_SECONDS", 0.2)
    summary = distrl.train("frozenlake", ["run.driver=local", "run.steps=500"], "memory://status")
    assert read_status("memory://status")["status"] == "finished"
    with (store := Bucket("memory://status")).locked():
        store.write("summary.json", json.dumps(summary | {"status": "running"}).encode())
        assert read_status("memory://status")["status"] == "running"
    store.write(".lock", f"owner {time.time()}".encode())
    assert read_status("memory://status")["status"] == "killed"


def test_the_version_is_printed():
    assert printed("--version").startswith("distrl 0.")
