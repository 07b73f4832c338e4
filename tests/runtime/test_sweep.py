import csv
import os
import signal
import subprocess

import pytest

import distrl
from distrl.config.grid import grid
from tests import support
from tests.support import log_of, summary_of, until

SWEEP = [
    "sweep",
    "cartpole",
    "replay.warmup=200",
    "--over",
    "head.kind=mse,c51",
    "--out",
    "my sweep",
]


def test_a_sweep_is_stopped_resumed_and_reported(tmp_path):
    endless = [*support.DISTRL, *SWEEP, "run.steps=1e9", "run.checkpoint_seconds=0.2"]
    endless += ["replay.samples_per_step=200"]  # so that it does not get far
    first = tmp_path / "my sweep/head.kind=mse+run.seed=0"
    with subprocess.Popen([*endless, "--seeds", "1"], cwd=tmp_path, start_new_session=True) as run:
        until(lambda: summary_of(first).get("updates"))
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(30) != 0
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


def test_runs_with_several_cores_use_ray_roles_and_a_failure_spares_the_rest(tmp_path):
    settings = ["env.games=tests.gyms:Faulty-v0", "run.steps=2400", "--cpus", 2]
    settings += ["--over", "env.kwargs.fault=raise,nothing"]
    done = support.distrl("sweep", "cartpole", *settings, "--out", tmp_path, cwd=support.ROOT)
    assert done.returncode == 1 and "1 of 2 runs did not finish" in done.stderr, done.stderr
    assert "the env broke" in done.stderr and (tmp_path / "report/index.html").exists()
    assert distrl.load(tmp_path / "env.kwargs.fault=nothing").config.run.driver == "ray"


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
