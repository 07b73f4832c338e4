import json
import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

import distrl
from distrl.config.schema import Run
from distrl.metrics.counters import Counters
from distrl.storage.checkpoints import Checkpoints
from distrl.storage.stores import open_store
from tests import support
from tests.support import LOCAL, assert_steps_rise, launched, log_of, scalars_of, summary_of


def train(run_dir, *overrides):
    return distrl.train("frozenlake-dqn", [*LOCAL, *overrides], run_dir)


def contents(run_dir):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in run_dir.rglob("*") if p.is_file()}


def latest(run_dir):
    return Checkpoints(open_store(run_dir)).latest(pytest.fail)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Checkpoint 1 at 2,000 steps, and checkpoint 2 at 3,000."""
    run_dir = tmp_path_factory.mktemp("original")
    train(run_dir, "run.steps=2000")
    train(run_dir)
    return run_dir


@pytest.fixture
def run_dir(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def test_a_finished_run_is_left_alone(run_dir):
    before = contents(run_dir)
    assert support.distrl("train", run_dir / "config.yaml", "--run-dir", run_dir).returncode == 0
    assert train(run_dir) == summary_of(run_dir)
    assert contents(run_dir) == before


def test_everything_is_restored(run_dir):
    before = latest(run_dir)
    summary = train(run_dir, "run.steps=3008")  # too few for an update
    after = latest(run_dir)
    assert (summary["env_steps"], summary["replay_size"]) == (3008, 3008)
    assert summary["updates"] == before.state["summary"]["updates"] == 23 + 15
    for part in ("weights", "target", "optimiser"):
        np.testing.assert_equal(after.parts[part], before.parts[part])
    old, new = (c.parts["priorities-0"]["priority"][: 3000 // 8] for c in (before, after))
    assert np.array_equal(old, new) and len(np.unique(old)) > 100


def test_raising_the_budget_goes_on_with_no_warm_up_or_debt(run_dir):
    files = contents(run_dir / "replay")
    summary = train(run_dir, "run.steps=9400")
    assert summary["updates"] == 38 + 100 and summary["status"] == "finished"
    steps, epsilon = np.array([p for p in scalars_of(run_dir)["actors/epsilon"] if p[0] > 3000]).T
    # As in a run that had this budget from the start. A point is a mean since the one before.
    assert epsilon == pytest.approx(np.maximum(1 - 0.95 * steps / (0.8 * 9400), 0.05), abs=0.07)
    assert contents(run_dir / "replay").items() > files.items()  # only what is new was written
    assert sorted(p.name for p in run_dir.glob("checkpoints/*")) == ["000002", "000003"]
    assert_steps_rise(run_dir)


def test_schedules_depend_only_on_what_is_spent_and_the_budget():
    trial = Counters(Run(steps=100), None, lambda: 30)
    trial.add(env_steps=100)
    assert trial.progress == 1
    assert Counters(Run(steps=1000), trial.state(), float).progress == 0.1
    assert Counters(Run(minutes=2), trial.state(), float).progress == 0.25


def test_a_short_trial_does_not_ruin_the_run_that_follows_it(tmp_path):
    distrl.train("frozenlake-slippery", ["run.driver=local", "run.steps=1000"], tmp_path)
    summary = distrl.train("frozenlake-slippery", ["run.driver=local"], tmp_path)
    assert summary["env_steps"] == 2_000_000 and summary["success_rate"] > 0.71


def test_a_resume_keeps_the_saved_settings_but_for_those_that_are_passed(run_dir):
    train(run_dir, "run.steps=3008", "learner.lr=0.0123", "replay.gamma=0.9")
    train(run_dir, "run.steps=3016", "replay.gamma=0.8")
    config = distrl.load(run_dir).config
    assert (config.learner.lr, config.replay.gamma) == (0.0123, 0.8)


def test_a_higher_discount_is_refused_where_it_would_outgrow_the_automatic_range(tmp_path):
    settings = [*LOCAL, "replay.clip_rewards=true", "run.steps=800"]
    distrl.train("cartpole", settings, tmp_path)
    with pytest.raises(distrl.InputError, match=r"too narrow for a higher replay\.gamma"):
        distrl.train("cartpole", [*settings, "run.steps=900", "replay.gamma=0.999"], tmp_path)


def test_overwritten_replay_leaves_the_disk(tmp_path):
    for steps in range(1000, 7000, 1000):
        summary = train(tmp_path, f"run.steps={steps}", "replay.capacity=800")
    assert summary["replay_size"] == 800 and len(list(tmp_path.glob("replay/*"))) == 2


@pytest.mark.parametrize(
    "change", ["env.games=FrozenLake8x8-v1", "network.dueling=false", "run.seed=2"]
)
def test_another_run_is_refused_by_key(run_dir, change):
    before = contents(run_dir)
    with pytest.raises(distrl.InputError, match=change.partition("=")[0]):
        train(run_dir, "run.steps=4000", change)
    assert contents(run_dir) == before


@pytest.mark.parametrize(
    "name", ["weights.safetensors", "priorities-0.safetensors", "manifest.json"]
)
@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_checkpoint_falls_back_and_says_so(run_dir, name, damage):
    path = run_dir / "checkpoints/000002" / name
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink() if damage == "remove" else path.write_bytes(
        data[: 99 if damage == "cut" else None]
    )
    assert train(run_dir)["replay_size"] == 3000
    assert "Checkpoint 2 is damaged" in log_of(run_dir)
    assert log_of(run_dir).count("Resuming at 2,000") == 2
    assert sorted(p.name for p in run_dir.glob("checkpoints/*")) == ["000001", "000003"]
    assert_steps_rise(run_dir)


def test_with_no_sound_checkpoint_nothing_is_overwritten(run_dir):
    for path in run_dir.glob("checkpoints/*/weights.safetensors"):
        path.write_bytes(b"")
    before = contents(run_dir)
    with pytest.raises(distrl.InputError, match="no sound checkpoint"):
        train(run_dir, "run.steps=4000")
    assert contents(run_dir) == before


def test_a_damaged_replay_file_costs_only_its_own_transitions(run_dir):
    min(run_dir.glob("replay/*")).write_bytes(b"junk")
    assert train(run_dir, "run.steps=4000")["replay_size"] == 2000
    assert "fails its checksum" in log_of(run_dir)


def test_a_newer_format_is_refused(run_dir):
    (run_dir / "summary.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(distrl.InputError, match="upgrade distrl"):
        train(run_dir)


def test_a_live_run_holds_its_directory_and_a_killed_one_does_not(tmp_path):
    settings = [*LOCAL, "run.steps=1e9", "run.checkpoint_seconds=0.2", "run.log_seconds=0.02"]
    with launched(tmp_path / "run", "frozenlake-dqn", *settings) as run:
        run.passes()
        with pytest.raises(distrl.InputError, match="another live run"):
            train(run.run_dir)
        run.passes()
    steps = summary_of(run.run_dir)["env_steps"] + 40_000
    assert train(run.run_dir, f"run.steps={steps}")["env_steps"] == steps
    assert_steps_rise(run.run_dir)


def test_ctrl_c_in_a_script_saves_and_then_interrupts_it(tmp_path):
    script = (
        "import distrl; distrl.train('frozenlake', ['run.driver=local', 'run.steps=1e12'], 'r')"
    )
    with subprocess.Popen(
        [support.DISTRL[0], "-c", script], cwd=tmp_path, stderr=subprocess.PIPE
    ) as run:
        support.until(lambda: log_of(tmp_path / "r"))
        time.sleep(1)
        run.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in run.stderr.read()
    assert latest(tmp_path / "r").state["summary"]["status"] == "stopped"


@pytest.mark.skipif(os.geteuid() != 0, reason="mounts a small disk")
def test_a_full_disk_is_named_and_the_last_checkpoint_stays(run_dir, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    size = sum(path.stat().st_size + 4096 for path in run_dir.rglob("*")) + 200_000
    script = f"""mount -t tmpfs -o size={size} none "$0" && cp -r "{run_dir}" "$0" &&
        "$@" --run-dir "$0/run"; status=$?; cp -r "$0/run" "{tmp_path}/after"; exit $status"""
    command = [*support.DISTRL, "train", "frozenlake-dqn", *LOCAL, "run.steps=4000"]
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, disk, *command], capture_output=True, text=True
    )
    assert (
        done.returncode == 1 and "No space left" in done.stderr and "Traceback" not in done.stderr
    )
    assert latest(tmp_path / "after").number == 2
    assert summary_of(tmp_path / "after")["status"] == "failed"
    assert train(tmp_path / "after", "run.steps=4000")["replay_size"] == 4000


def test_ctrl_c_saves_even_if_it_also_ends_the_reader_of_the_output(tmp_path):
    arguments = ["train", "frozenlake", "run.driver=local", "run.steps=1e12", "run.log_seconds=0.1"]
    with subprocess.Popen(
        [*support.DISTRL, *arguments, "--run-dir", tmp_path], stdout=subprocess.PIPE
    ) as run:
        support.until(lambda: b"steps/s" in run.stdout.readline())
        run.stdout.close()
        run.send_signal(signal.SIGINT)
    assert run.returncode == 130 and latest(tmp_path).state["summary"]["status"] == "stopped"
