import json

import pytest
from typer.testing import CliRunner

import distrl
from distrl.analysis import forecast, trial_run
from distrl.cli import app
from distrl.runtime.machine import Machine


def test_a_run_is_planned_by_a_trial_that_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(trial_run, "_SETTLING_SECONDS", 0)
    monkeypatch.setattr(trial_run, "_TIMED_SECONDS", 0.4)
    arguments = ["plan", "frozenlake", "run.driver=local", "run.steps=1e10", "--json"]
    result = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert result["steps_per_game"] == 1e10 and result["bottleneck"] == "tabular"
    assert 1e3 < result["steps_per_second"] < 1e8 and result["memory_bytes"] > 1e7
    assert result["seconds"] == pytest.approx(1e10 / result["steps_per_second"], rel=0.01)
    assert not list(tmp_path.iterdir())


def test_a_run_that_would_fail_says_why():
    settings = ["run.driver=local", "env.kwargs.reward_schedule=[1e300, 0, 0]"]
    with pytest.raises(distrl.RunError, match=r"a trial of this run failed: .* not finite"):
        forecast.forecast("frozenlake", settings, print)


def planned(monkeypatch, *overrides, gpus=0):
    """The plan of a run whose trial began to train after 10 s, at 1,000 steps a second."""

    def reading(seconds):
        steps = 1000 * (seconds - 10)
        busy = {"learner": [seconds / 4, 1], "actor": [2 * seconds, 2], "driver": [0, 1]}
        counts = {"env_steps": 5000 + steps, "samples": 4 * steps, "seconds": seconds}
        return counts | {"is_warm": True, "busy": busy, "replay_bytes_per_transition": 300}

    trial = trial_run.Trial([reading(seconds) for seconds in range(11, 31)], 2, 10**9)
    monkeypatch.setattr(forecast, "run_trial", lambda *_: trial)
    monkeypatch.setattr(forecast, "this_machine", lambda _: Machine(8, 10**11, gpus))
    monkeypatch.setattr("distrl.agent.hardware.free_memory", lambda _: 10**9)
    settings = ["replay.warmup=105_000", "replay.capacity=1e6", "eval.episodes=0", *overrides]
    return forecast.forecast("quickstart", settings, print)


def test_the_budget_is_worked_out_from_the_trials_speed(monkeypatch):
    result = planned(monkeypatch, "run.steps=4_105_000")
    # Importing, starting, the rest of the warm-up, training and closing.
    assert result["seconds"] == pytest.approx(2 + 10 + 100 + 4000 + 1)
    assert (result["bottleneck"], result["actor_cores"]) == ("actor", 2)
    assert result["useful_actor_cores"] == 8
    # A transition takes about 2 kB in the learner's buffer, as well as its 300 B in the replay.
    assert result["memory_bytes"] == pytest.approx(1e9 + 2.3e9, rel=0.15)
    assert result["disk_bytes"] == pytest.approx(300 * (1e6 + 240_000), rel=0.2)
    assert planned(monkeypatch, "run.minutes=10")["steps_per_game"] == (105_000 + 490_000) / 4


def test_a_gpu_holds_the_buffer(monkeypatch):
    result = planned(monkeypatch, "run.steps=4e6", "actors.inference=cpu", gpus=1)
    assert result["gpu_buffer_bytes"] == pytest.approx(0.85e9, rel=0.05)
    assert result["memory_bytes"] < 1.4e9 and "did not compile" in result["notes"][0]
