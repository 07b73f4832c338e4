"""The loggers other than TensorBoard's. W&B and MLflow write to a folder, and use no network."""

import io
import json
import os
import struct
import subprocess
import sys
import threading
from pathlib import Path
from typing import ClassVar
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import distrl
from distrl.analysis.runs import read_runs
from distrl.metrics.choosing import outside_loggers
from tests.support import ROOT, log_of


class Keeper(distrl.Logger):
    calls: ClassVar[list] = []

    def start(self, run):
        self.calls.append(run)

    def scalars(self, step, values):
        self.calls.append((step, values))

    def close(self, status):
        self.calls.append(status)


class Flaky(Keeper):
    def scalars(self, step, values):
        if step < 1000:
            raise ConnectionError("no route")
        super().scalars(step, values)


class Stillborn(Keeper):
    def start(self, run):
        sys.exit("no licence")


class Stuck(distrl.Logger):
    released = threading.Event()

    def scalars(self, step, values):
        self.released.wait()


@pytest.fixture(autouse=True)
def private_folder(tmp_path, monkeypatch):
    """A working directory and a home, with none of the developer's accounts, and no telemetry."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "own_loggers", sys.modules[__name__])
    monkeypatch.setattr(Keeper, "calls", [])
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("WANDB", "MLFLOW"))}
    environment |= {"HOME": str(tmp_path), "NETRC": str(tmp_path / "netrc")}
    environment |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    environment |= {"WANDB_BASE_URL": "http://127.0.0.1:1", "MLFLOW_DISABLE_TELEMETRY": "true"}
    with mock.patch.dict(os.environ, environment, clear=True):
        yield
        if wandb := sys.modules.get("wandb"):
            wandb.teardown()


def train(loggers, steps=2000, run_dir="run"):
    settings = ["run.driver=local", f"run.steps={steps}", f"run.loggers={loggers}"]
    return distrl.train("frozenlake", settings, run_dir)


def logged(tag):
    return list(distrl.scalars("run")[tag].dropna().items())


def log_media(name):
    """Gives a logger the kinds of point that a Q-table's run lacks, under an awkward game name."""
    Image.new("RGB", (8, 8)).save(gif := io.BytesIO(), "gif")
    (logger,) = outside_loggers([name]).values()
    logger.start(distrl.RunInfo("media", "runs/media", {"env.kwargs.a[0]": [1, 2]}, 0))
    logger.scalars(5, {"score/own:Env[1]": 3.0})
    logger.histogram(5, "values/own:Env[1]", np.arange(9.0))
    logger.clip(4, "play/own:Env[1]", gif.getvalue())
    logger.close("failed")
    return gif.getvalue()


def test_a_users_logger_follows_a_run_across_launches_and_reports_need_no_tensorboard():
    for steps, run_dir in [(2000, "run"), (4000, "run"), (2000, "other")]:
        train("own_loggers:Keeper", steps, run_dir)
    first, resumed, other = (call for call in Keeper.calls if isinstance(call, distrl.RunInfo))
    assert first.id == resumed.id != other.id
    assert (resumed.name, resumed.step, resumed.settings["run.steps"]) == ("run", 2000, 4000)
    calls = Keeper.calls[: Keeper.calls.index(other)]
    assert calls.count("finished") == 2
    points = [call for call in calls if isinstance(call, tuple)]
    assert [(step, x["learner/updates"]) for step, x in points] == logged("learner/updates")
    assert read_runs(["run"], print)[0].curves["FrozenLake-v1"].steps[-1] > 2000


def test_loggers_that_fail_or_hang_neither_end_the_run_nor_hold_up_the_others(monkeypatch):
    monkeypatch.setattr("distrl.metrics.choosing.CLOSING_SECONDS", 1)
    try:
        summary = train("own_loggers:Stuck,own_loggers:Stillborn,own_loggers:Flaky", 8000)
    finally:
        Stuck.released.set()
    assert summary["status"] == "finished"
    steps = [call[0] for call in Keeper.calls if isinstance(call, tuple)]
    assert steps == [step for step, _ in logged("learner/updates") if step >= 1000]
    output = log_of("run")
    assert output.count("Stillborn is failing: SystemExit: no licence") == 1
    assert "did not finish in time" in output and "calls: ConnectionError: no route" in output


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("wandb", "pip install wandb"),
        ("MLflow", "pip install mlflow-skinny"),
        ("tensorbaord", "did you mean 'tensorboard'"),
        ("builtins:dict", "must be a subclass of distrl.Logger"),
    ],
)
def test_a_logger_that_cannot_work_is_refused_before_anything_is_written(
    name, message, monkeypatch
):
    for library in ("wandb", "mlflow"):
        monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(distrl.InputError, match=message):
        train(f"tensorboard,{name}")
    assert not Path("run").exists()


def wandb_records(path):
    """The records of an offline run's file, which is in LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, parts, block = path.read_bytes(), 7, b"", 32768
    while at < len(data):
        length, kind = struct.unpack_from("<HB", data, at + 4)
        parts, at = parts + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # a whole record, or the last part of one
            yield Record.FromString(parts)
            parts = b""
        if -at % block < 7:
            at += -at % block


def test_wandb_gets_a_resumed_run_under_one_id():
    for steps in (2000, 4000):
        train("wandb", steps)
    files = Path("wandb").glob("offline-run-*/*.wandb")
    records = [record for path in sorted(files) for record in wandb_records(path)]
    runs = [record.run for record in records if record.HasField("run")]
    assert len({(run.run_id, run.project, run.display_name) for run in runs}) == 1
    assert (runs[0].project, runs[0].display_name) == ("distrl", "run")
    rows = [
        {"/".join(item.nested_key) or item.key: json.loads(item.value_json) for item in items}
        for items in (record.history.item for record in records)
    ]
    points = [(r["global_step"], r["learner/updates"]) for r in rows if "learner/updates" in r]
    assert points == logged("learner/updates")
    gif = log_media("wandb")
    assert [path.read_bytes() for path in Path("wandb").glob("*-media/**/*.gif")] == [gif]


def test_wandb_with_no_key_is_refused():
    os.environ["WANDB_MODE"] = "online"  # to the closed port on this machine
    with pytest.raises(distrl.InputError, match="wandb login"):
        train("wandb")


def test_mlflow_continues_the_same_run(monkeypatch):
    import mlflow

    monkeypatch.setattr("distrl.metrics.choosing.CLOSING_SECONDS", 200)  # on a busy machine
    # Another run makes the database at the same moment, as in a sweep.
    code = "from tests.metrics.test_outside_loggers import log_media; log_media('mlflow')"
    with subprocess.Popen(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(ROOT)}
    ) as other:
        for steps in (2000, 4000):
            train("mlflow", steps)
    assert other.returncode == 0
    client = mlflow.MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    found = client.search_runs([client.get_experiment_by_name("distrl").experiment_id])
    media, run = sorted(found, key=lambda each: each.info.run_name)
    history = client.get_metric_history(run.info.run_id, "learner/updates")
    assert sorted((each.step, each.value) for each in history) == logged("learner/updates")
    assert (run.info.status, media.info.status) == ("FINISHED", "FAILED")
    assert (run.data.params["run.steps"], run.data.tags["run.steps"]) == ("2000", "4000")
    assert media.data.metrics == {"score/own_Env_1_": 3}
    assert [Image.open(path).size for path in Path("mlruns").rglob("4.gif")] == [(8, 8)]
    assert any("agent: tabular" in path.read_text() for path in Path("mlruns").rglob("*.txt"))
