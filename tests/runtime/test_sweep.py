import csv
import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

import distrl
from distrl import heartbeat
from distrl.config.grid import grid
from distrl.runtime.signals import StopRequest
from distrl.sweep import Share, sweep
from distrl.training.launch import train_until
from tests import support
from tests.support import log_of, summary_of, until

SWEEP = [
    "sweep",
    "cartpole",
    "replay.warmup=200",
    "replay.samples_per_step=50",  # so that an endless run does not get far
    "--over",
    "head.kind=mse,c51",
    "--out",
    "my sweep",
]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_sweep_is_stopped_resumed_and_reported(tmp_path):
    endless = [*support.DISTRL, *SWEEP, "run.steps=1e9", "run.checkpoint_seconds=0.2"]
    endless += ["--seeds", "1"]
    first = tmp_path / "my sweep/head.kind=mse+run.seed=0"
    options = {"cwd": tmp_path, "start_new_session": True, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen(endless, **options) as run:
        until(lambda: summary_of(first).get("updates") or run.poll() is not None)
        family = run.children(recursive=True)
        os.killpg(run.pid, signal.SIGTERM)
        said = run.communicate(timeout=30)[1]
    assert run.returncode == 143 and "Traceback" not in said and "PC: @" not in said, said
    assert summary_of(first)["status"] == "stopped" and "SIGTERM: saving" in log_of(first)
    until(lambda: not any(map(is_alive, family)), 5)
    steps = max(summary_of(each)["env_steps"] for each in tmp_path.glob("*/head*")) + 800

    arguments = [*SWEEP, f"run.steps={steps}", "--seeds", 2]
    done = support.distrl(*arguments, cwd=tmp_path)
    assert done.returncode == 0 and "head.kind=c51" in done.stdout, done.stderr
    assert "Resuming" in log_of(first) and summary_of(first)["env_steps"] == steps
    scores = list(
        csv.DictReader((tmp_path / "my sweep/report/scores.csv").read_text().splitlines())
    )
    assert [(row["group"][10:13], row["seed"]) for row in scores] == [
        (kind, seed) for kind in ("mse", "c51") for seed in "01"
    ]
    assert "4 are finished already" in support.distrl(*arguments, cwd=tmp_path).stderr


@pytest.mark.slow
def test_runs_with_several_cores_use_ray_roles_and_a_failure_spares_the_rest(tmp_path):
    settings = ["env.games=tests.gyms:Faulty-v0", "run.steps=2400", "--cpus", 2]
    settings += ["--over", "env.kwargs.fault=raise,nothing"]
    done = support.distrl("sweep", "cartpole", *settings, "--out", tmp_path, cwd=support.ROOT)
    assert done.returncode == 1 and "1 of 2 runs did not finish" in done.stderr, done.stderr
    assert "the env broke" in done.stderr and (tmp_path / "report/index.html").exists()
    assert distrl.load(tmp_path / "env.kwargs.fault=nothing").config.run.driver == "ray"


STICKY = """
import ctypes, time
from tests.gyms import Faulty

class Sticky(Faulty):
    def step(self, action):
        if self.steps == 20 and self.fault == "hang":
            ctypes.PyDLL(None).sleep(1000)  # with the GIL held
        if 20 < self.steps < 24 and self.fault == "dawdle":
            time.sleep(0.1)
        return super().step(action)
"""


@pytest.mark.slow
def test_a_hung_run_is_restarted_and_then_fails_while_a_slow_one_finishes(tmp_path):
    (tmp_path / "sticky.py").write_text(STICKY)
    settings = ["env.games=sticky:Sticky", "run.steps=800", "run.hang_seconds=0.5"]
    settings += ["--over", "env.kwargs.fault=hang,dawdle", "--out", "out"]
    environment = os.environ | {"PYTHONPATH": str(support.ROOT)}
    done = support.distrl(
        "sweep", "cartpole", *settings, cwd=tmp_path, env=environment, timeout=150
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert done.stderr.count("Restarting") == 2, done.stderr
    hung, slow = (summary_of(tmp_path / f"out/env.kwargs.fault={k}") for k in ("hang", "dawdle"))
    assert hung["status"] == "failed" and "it hung" in hung["error"]
    assert slow["status"] == "finished"


@pytest.mark.parametrize("status", ["finished", "stopped"])
def test_a_rerun_never_passes_off_other_runs_as_its_own(status, tmp_path, monkeypatch):
    fixed = {"run.steps": 160, "run.driver": "local", "learner.lr": 0.002, "actors.envs": 2}
    stop = StopRequest()
    if status == "stopped":
        monkeypatch.setattr(heartbeat, "listeners", [lambda: next(beats, None) or halt()])
        beats = iter(range(1, 100))

    def halt():
        stop.signal = signal.SIGTERM

    def settings(changes):
        return [f"{key}={value}" for key, value in (fixed | changes).items() if value]

    def rerun(changes, seeds=None):
        return sweep(
            "cartpole",
            settings(changes),
            [],
            seeds,
            str(tmp_path),
            None,
            Share(1, 0),
            print,
            StopRequest(),
        )

    assert train_until(stop, "cartpole", settings({}), tmp_path / "run", None)["status"] == status
    changed, added = {"learner.lr": 0.004}, {"explore.end": 0.5}
    removed = [{"learner.lr": None}, {"actors.envs": None}]
    for changes in (changed, added, *removed, {"head.kind": "mse"}, {"run.steps": 16}):
        with pytest.raises(distrl.InputError, match=f"{min(changes)}=.*another --out"):
            rerun(changes)

    monkeypatch.setattr("distrl.sweep.write_report", lambda *_: "the report")
    monkeypatch.setattr("distrl.sweep._run_all", lambda left, *_: started.extend(left) or {})
    started = []
    rerun({"run.steps": 320, "run.log_seconds": 1, "eval.episodes": 3})
    assert started == [f"{tmp_path}/run"]
    started.clear()
    rerun({}, seeds=2)
    unfinished = [f"{tmp_path}/run"] if status == "stopped" else []
    assert started == [*unfinished, f"{tmp_path}/run.seed=1"]


def test_the_grid():
    cells = grid("paper-heads", ["head.kind=mse", "learner.lr=[1e-3, 2e-3]"], 1, ["env.games=pong"])
    assert cells == {
        f"head.kind=mse+learner.lr={lr}+run.seed=0": [
            *("env.games=pong", 'head.kind="mse"', f"learner.lr={lr}", "run.seed=0")
        ]
        for lr in (0.001, 0.002)
    }
    with pytest.raises(distrl.InputError, match=r"data\.reward_noise is swept twice"):
        grid("paper-reward-noise", ["data.reward_noise=0.5"], None, [])
    names = grid("pong", ["data.paths=../a/b,.._a_b", "env.games=[[pong, qbert]]"], None, [])
    assert len(names) == 2 and not any("/" in name for name in names)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--over head.kind=mse,c52", "did you mean 'c51'"),
        ("--over head.kind", "write key=value"),
        ("--over run.seed=5,6 --seeds 2", "swept twice"),
        ("--over replay.warmup=10,1e9", "is more than replay.capacity"),
        ("--seeds 1000000", "over 10,000 runs"),
        ("run.seed=1 --seeds 2", "both fixed and swept"),
    ],
)
def test_bad_input_starts_nothing(arguments, message, tmp_path):
    done = support.distrl("sweep", "cartpole", *arguments.split(), "--out", "out", cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr and not list(tmp_path.iterdir())
