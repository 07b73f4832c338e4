"""Runs on a real, private Ray."""

import os
import signal
import time

import gymnasium
import numpy as np
import psutil
import pytest
import ray

import distrl
from distrl.tasks.gym.lake import Lake
from tests import support
from tests.gyms import Faulty
from tests.support import SMALL, launched, log_of, scalars_of, summary_of, until

# One at a time: two runs that both restart roles would make each other late.
pytestmark = pytest.mark.xdist_group("deadlines")

QUICK = [*SMALL, "eval.episodes=0"]
ENDLESS = [*QUICK, "run.steps=1e9", "run.checkpoint_seconds=0.5", "run.log_seconds=0.2"]
FAULTS = (signal.SIGKILL, "died"), (signal.SIGSTOP, "hung")


def assert_all_end(processes):
    def alive():
        return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]

    until(lambda: not alive(), seconds=5)


def test_frozenlake_dqn_learns_q_star_and_the_table_runs_after_it(tmp_path):
    summary = distrl.train("frozenlake-dqn", run_dir=tmp_path / "deep")
    lake = Lake.of(gymnasium.make("FrozenLake-v1", is_slippery=False))
    exact, q = lake.optimal_q(0.99), distrl.load(tmp_path / "deep").q_values(np.arange(16))
    assert lake.success_rate(q) == 1 and summary["samples"] == 8 * 38_000
    errors = np.abs(q - exact)[exact.any(axis=1)]
    assert errors.mean() < 0.005 and errors.max() < 0.03

    assert distrl.train("frozenlake", run_dir=tmp_path / "table")["success_rate"] == 1
    assert not ray.is_initialized() and "RAY_AUTH_TOKEN" not in os.environ


@pytest.mark.slow
def test_the_ratio_holds_throughout_with_more_actors_than_cores(tmp_path):
    settings = ["actors.count=5", "run.steps=60_000", "replay.window=2048", "actors.envs=4"]
    distrl.train("frozenlake-dqn", [*QUICK, *settings], tmp_path)
    points = [(step, n) for step, n in scalars_of(tmp_path)["learner/updates"] if step > 25_000]
    assert len(points) > 5
    assert all(n * 128 / (step - 500) == pytest.approx(2, rel=0.05) for step, n in points)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_no_process_behind(how, tmp_path):
    settings = [*ENDLESS, "env.games=pong,breakout,boxing", "actors.count=2", "actors.envs=1"]
    with launched(tmp_path / "run", "quickstart", *settings) as run:
        before, family = run.passes(), run.children(recursive=True)
        until(lambda: scalars_of(run.run_dir)["learner/updates"][-1][1] > before["updates"])
        os.killpg(run.pid, how)  # as a terminal does
        status = run.wait(15)
        assert_all_end(family)
    if how != signal.SIGKILL:
        summary = summary_of(run.run_dir)
        assert (status, summary["status"]) == (128 + how, "stopped")
        assert summary["updates"] > before["updates"] and "Traceback" not in run.output.read_text()


@pytest.mark.parametrize(
    ("kinds", "overrides"),
    [
        pytest.param(["Actor", "Replay", "Learner"], [], marks=pytest.mark.slow),
        (
            ["Actor", "Inference", "Replay", "Learner"],
            ["actors.inference=service", "replay.shards=2", "learner.count=2"],
        ),
    ],
)
def test_training_goes_on_when_any_role_dies_or_hangs(kinds, overrides, tmp_path):
    settings = [*ENDLESS, "run.hang_seconds=4", "replay.capacity=1e7", *overrides]
    with launched(tmp_path / "run", "frozenlake-dqn", *settings) as run:
        run.passes()
        for kind in kinds:
            for how, word in FAULTS[: 1 if overrides and kind != "Actor" else 2]:
                logged, count = len(log_of(run.run_dir)), len(run.roles(kind))
                (victim := run.roles(kind)[-1]).send_signal(how)
                until(lambda: word in log_of(run.run_dir)[logged:])  # noqa: B023
                until(lambda: victim not in (now := run.roles(kind)) and len(now) == count)  # noqa: B023
                run.passes(), run.passes()
                assert f"{kind} " in log_of(run.run_dir)[logged:]
    steps = summary_of(run.run_dir)["env_steps"] + 16_000
    summary = distrl.train("frozenlake-dqn", [*settings, f"run.steps={steps}"], run.run_dir)
    assert summary["replay_size"] == steps  # nothing lost, and nothing twice
    assert scalars_of(run.run_dir)["incidents/restarts"][-1][1] == summary["restarts"] >= 5
    support.assert_steps_rise(run.run_dir)


@pytest.mark.slow
def test_with_the_learner_paused_actors_wait_and_the_stall_is_named(tmp_path):
    settings = [*ENDLESS, "run.hang_seconds=600", "run.stall_seconds=15", "replay.window=5000"]
    with launched(tmp_path / "run", "frozenlake-dqn", *settings) as run:
        run.passes()
        run.roles("Learner")[0].suspend()
        assert run.wait(60) == 1
    summary = summary_of(run.run_dir)
    assert "stalled" in summary["error"] and "learner is in" in summary["error"]
    assert 2 * (summary["env_steps"] - 500) - summary["samples"] <= 5000


def test_a_roles_exception_ends_the_run_with_its_cause(tmp_path):
    gymnasium.register("OnlyKnownHere-v0", Faulty, kwargs={"fault": "raise"})
    with pytest.raises(distrl.RunError, match="actor 0 failed: OSError: the env broke"):
        distrl.train("cartpole", [*SMALL, "env.games=OnlyKnownHere-v0"], tmp_path)
    assert distrl.load(tmp_path).env_steps > 0
    assert summary_of(tmp_path)["status"] == "failed" and "gyms.py" in log_of(tmp_path)


@pytest.mark.slow
def test_a_slow_env_is_neither_hung_nor_stalled(tmp_path):
    # The first rollout is quick, so the second is far longer than the supervisor expects.
    slow = ["env.games=tests.gyms:Faulty-v0", "env.kwargs={fault: slow, after: 10}"]
    slow += ["actors.envs=2", "run.steps=32", "replay.window=160", "replay.warmup=32"]
    summary = distrl.train("cartpole", [*QUICK, *slow, "run.hang_seconds=3"], tmp_path)
    assert (summary["env_steps"], summary["restarts"]) == (32, 0)


@pytest.mark.slow
def test_a_pause_is_not_charged_to_the_budget_and_is_no_stall(tmp_path):
    settings = ["run.driver=local", "run.minutes=0.1", "run.stall_seconds=4"]
    with launched(tmp_path / "run", "frozenlake", *settings, "run.checkpoint_seconds=0.2") as run:
        before = run.passes()["seconds"]
        run.suspend()
        time.sleep(7)
        run.resume()
        assert run.wait(30) == 0
    assert before < 3 and 6 <= summary_of(run.run_dir)["seconds"] < 7.5


@pytest.mark.slow
def test_a_role_that_keeps_crashing_ends_the_run(tmp_path):
    faulty = ["env.games=tests.gyms:Faulty-v0", "env.kwargs={fault: exit, after: 1}"]
    with pytest.raises(distrl.RunError, match="actor 0 keeps crashing"):
        distrl.train("cartpole", [*SMALL, *faulty], tmp_path)
