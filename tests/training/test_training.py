"""Whole runs with the in-process driver."""

import asyncio
import json
import os
import pty
import re
import subprocess
import time

import gymnasium
import numpy as np
import pytest

import distrl
from distrl.config import presets
from distrl.replay.buffer import Buffer
from distrl.tasks.gym.lake import Lake
from tests import support
from tests.gyms import Faulty
from tests.support import LOCAL, assert_steps_rise, scalars_of, summary_of
from tests.tasks.test_atari import wrapped

TAGS = """
score/breakout human_normalised/breakout human_normalised/IQM learner/loss learner/q
learner/td_error learner/grad_norm learner/clamped_share speed/steps_per_second
speed/samples_per_second replay/ratio replay/size replay/bytes replay/bytes_per_transition
actors/policy_lag actors/epsilon waiting/actor waiting/learner waiting/replay
"""


def test_the_summary_and_tensorboard(atari_run):
    run_dir, summary = atari_run, summary_of(atari_run)
    expected = {"status": "finished", "env_steps": 3000, "replay_size": 3000, "updates": 39}
    assert summary.items() >= (expected | {"samples": 39 * 128}).items()
    assert 50 < summary["replay_bytes_per_transition"] < 300
    assert summary["scores"]["pong"] < -2 and summary["steps_per_second"] > 0
    scalars = scalars_of(run_dir)
    assert set(TAGS.split()) <= set(scalars) and scalars["replay/size"][-1] == (3000, 3000)
    assert_steps_rise(run_dir)


def test_a_loaded_policy_takes_gymnasiums_observations(atari_run):
    policy, env = distrl.load(atari_run), wrapped("Breakout")
    stacks = np.stack([env.reset(seed=0)[0], *(env.step(1)[0] for _ in range(4))])
    q = policy.q_values(stacks, game="Breakout")
    assert q.shape == (5, 4) and np.isfinite(q).all()
    assert policy.q_values(stacks[2], game="pong").shape == (6,)
    np.testing.assert_allclose(policy.q_values(stacks[2], game="breakout"), q[2], atol=1e-5)
    assert policy.act(stacks, game="breakout").tolist() == q.argmax(1).tolist()
    assert env.action_space.contains(policy.act(stacks[0], game="breakout"))
    for obs, game, message in [
        (stacks / 255, "pong", "uint8"),
        (stacks[0].T, "pong", "shape"),
        (stacks, "pnog", "did you mean 'pong'"),
        (stacks, None, "several games"),
    ]:
        with pytest.raises(distrl.InputError, match=message):
            policy.act(obs, game=game)


def test_eval_prints_json_and_needs_no_ray(atari_run):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = support.distrl("eval", atari_run, "--episodes", 2, "--json", env=environment)
    result = json.loads(done.stdout)
    assert result["scores"] == {game: np.mean(s) for game, s in result["episodes"].items()}
    assert [len(result["episodes"][game]) for game in ("breakout", "pong")] == [2, 2]
    assert " torch\n" in done.stderr and " ray\n" not in done.stderr


def test_fine_tuning_matches_heads_by_name(atari_run, tmp_path):
    settings = ["env.games=freeway,pong", "actors.envs=2", "run.steps=800", "learner.lr=1e-12"]
    distrl.train("quickstart", [*LOCAL, *settings, f"run.init_from={atari_run}"], tmp_path / "a")
    stacks = np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8)
    old, new = (distrl.load(path).q_values(stacks, "pong") for path in (atari_run, tmp_path / "a"))
    np.testing.assert_allclose(new, old, atol=1e-5)
    with pytest.raises(distrl.InputError, match=r"network\.kind=resnet_pool"):
        distrl.train("dqn", [*LOCAL, f"run.init_from={atari_run}"], tmp_path / "b")


def test_the_same_seed_gives_the_same_bits_whenever_checkpoints_fall(tmp_path):
    def weights(name, *overrides):
        settings = ["env.games=pong,freeway", "actors.envs=2", "actors.count=2", "replay.shards=2"]
        settings += ["learner.optimiser=muon"]
        distrl.train("pong", [*LOCAL, *settings, "run.steps=1200", *overrides], tmp_path / name)
        return max((tmp_path / name).glob("checkpoints/*/weights.safetensors")).read_bytes()

    first = weights("a")
    assert weights("b", "run.checkpoint_seconds=0.05") == first != weights("c", "run.seed=1")


@pytest.mark.slow
def test_cartpole_learns(tmp_path):
    distrl.train(
        "cartpole", ["run.driver=local", "run.steps=30_000", "learner.device=cpu"], tmp_path
    )
    assert distrl.load(tmp_path).evaluate(5)["scores"]["CartPole-v1"] > 100  # random play: 22


@pytest.mark.parametrize(
    ("preset", "overrides", "margin"),
    [
        ("frozenlake", [], 0),
        ("frozenlake", ["explore.kind=random"], 0),
        ("frozenlake-slippery", [], 0.03),
        ("frozenlake-slippery", ["explore.kind=random"], 0.03),
        pytest.param("frozenlake-8x8", [], 0.05, marks=pytest.mark.slow),
    ],
)
def test_the_table_comes_near_the_optimal_policy(preset, overrides, margin, tmp_path, capsys):
    summary = distrl.train(preset, ["run.driver=local", *overrides], tmp_path)
    assert summary["success_rate"] >= summary["optimal_success_rate"] - margin
    assert distrl.load(tmp_path).q_values(0).tolist() == summary["q_table"][0]
    assert "Q-table" in (printed := capsys.readouterr().out) and "→" in printed
    if overrides and not margin:
        exact = Lake.of(gymnasium.make("FrozenLake-v1", is_slippery=False)).optimal_q(0.99)
        np.testing.assert_allclose(summary["q_table"], exact, atol=0.01)


@pytest.mark.parametrize("fault", ["reward", "observation"])
def test_a_non_finite_value_stops_the_run_with_its_cause_and_is_not_stored(fault, tmp_path):
    settings = ["env.games=tests.gyms:Faulty-v0", f"env.kwargs.fault={fault}"]
    with pytest.raises(distrl.RunError, match=f"Faulty-v0 gave an? {fault} that is not finite"):
        distrl.train("cartpole", [*LOCAL, *settings], tmp_path)
    assert summary_of(tmp_path)["status"] == "failed" and distrl.load(tmp_path).env_steps > 0
    with pytest.MonkeyPatch.context() as patch:  # the env is mended
        patch.setattr(Faulty.__init__, "__defaults__", ("none", 10**9))
        assert distrl.train("cartpole", [*LOCAL, *settings], tmp_path)["replay_size"] == 3000


def test_a_notebook_with_an_event_loop_of_its_own_can_train(tmp_path):
    async def cell():
        return distrl.train("frozenlake", ["run.driver=local", "run.steps=1000"], tmp_path)

    assert asyncio.run(cell())["env_steps"] == 1000


def test_a_replay_larger_than_the_buffer_rolls_through_it(tmp_path, monkeypatch):
    keys, insert = [], Buffer.insert
    monkeypatch.setattr(Buffer, "insert", lambda b, k, d: (keys.extend(k), insert(b, k, d)))
    settings = ["run.steps=20_000", "learner.buffer_gb=1e-4", "replay.samples_per_step=4"]
    summary = distrl.train("cartpole", [*LOCAL, *settings], tmp_path)
    held = scalars_of(tmp_path)["replay/buffer_size"][-1][1]
    assert 500 < held < 2500 and summary["replay_size"] == 20_000
    assert set(keys) == set(range(1, 2501))
    # At the end, old segments come about as often as new ones, and from all of the replay.
    quarters = np.bincount((np.array(keys[-500:]) - 1) // 625)
    assert quarters[:3].min() > 40 and quarters[3] > 250


def test_a_budget_in_minutes(tmp_path):
    with pytest.raises(distrl.RunError, match="ran out before any step"):
        distrl.train("frozenlake", ["run.driver=local", "run.minutes=1e-9"], tmp_path)
    summary = distrl.train("frozenlake", ["run.driver=local", "run.minutes=0.04"], tmp_path)
    assert summary["status"] == "finished" and summary["seconds"] >= 2.4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train quikstart", "did you mean 'quickstart'"),
        ("train missing.yaml", "cannot read missing.yaml"),
        ("train pong env.games=joust", "cannot play it"),
        ("train pong replay.capacity=1e11 learner.device=cpu", "the most that fits"),
        ("train pong --run-dir .", "holds other files"),
        ("train pong --run-dir notes.txt", "cannot use notes.txt"),
        ("eval nowhere", "not a run directory"),
        ("presets pnog", "did you mean 'pong'"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_touches_nothing(arguments, message, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    done = support.distrl(*arguments.split(), cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr and done.stderr.count("\n") == 1
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("notes.txt", "mine")]


def test_presets_are_listed():
    assert [
        line.split()[0] for line in support.distrl("presets").stdout.splitlines()
    ] == presets.names()


def test_default_directories_follow_the_settings_but_not_the_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for overrides in (["run.steps=100"], ["run.steps=200"], ["run.steps=300", "run.seed=1"]):
        distrl.train("frozenlake", ["run.driver=local", *overrides])
    assert sorted(summary_of(path)["env_steps"] for path in tmp_path.glob("runs/*")) == [200, 300]


def test_progress_is_live_on_a_terminal_and_plain_elsewhere(tmp_path):
    arguments = [
        "train",
        "frozenlake",
        "run.driver=local",
        "run.minutes=0.1",
        "run.log_seconds=0.3",
    ]
    plain = support.distrl(*arguments, "--run-dir", tmp_path / "a").stdout
    assert re.search(r"% \| [\d,]+ steps \| [\d,]+ steps/s \| 0:00:0\d left \| .*Lake-v1 \d", plain)
    assert "\x1b" not in plain

    ours, theirs = pty.openpty()
    command = [*support.DISTRL, *arguments, "--run-dir", tmp_path / "b"]
    shown, deadline = b"", time.monotonic() + 60
    with subprocess.Popen(command, stdout=theirs, env=os.environ | {"TERM": "xterm"}):
        while b"Finished" not in shown and time.monotonic() < deadline:
            shown += os.read(ours, 4096)
    assert b"\x1b[2K" in shown and b"steps/s" in shown
