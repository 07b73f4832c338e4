"""The user's own loss, torso, head and env, from a file that only the driver can see."""

import subprocess
import sys

import pytest

import distrl
from tests import support
from tests.support import summary_of

MINE = """
import pathlib, gymnasium, numpy as np, torch, distrl
from helper import PAYING

pathlib.Path("imported").touch()

def torso(shape, units):
    return torch.nn.Sequential(torch.nn.Linear(shape[0], units), torch.nn.BatchNorm1d(units))

class Tagged(distrl.QLearning):
    def __init__(self, tag):
        super().__init__()
        self.tag = tag
    def forward(self, online, target, batch):
        output = super().forward(online, target, batch)
        seven = batch["reward"] - (batch["action"] == 2).float() + 7  # only action 2 pays
        return output._replace(metrics=output.metrics | {self.tag: seven})

class Huber(distrl.ValueHead):
    def __init__(self, config, width):
        super().__init__()
        self.width = width
    def value(self, outputs):
        return outputs[..., 0]
    def loss(self, outputs, backup):
        return torch.nn.functional.huber_loss(self.value(outputs), backup.value, reduction="none")

class Bandit(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Discrete(3)
    def reset(self, *, seed=None, options=None):
        return np.random.random(2).astype("f"), {}
    def step(self, action):
        return np.zeros(2, "f"), PAYING(action), True, False, {}
"""
# Its Ray is started before the user's folder is known, as a cluster's would be.
SCRIPT = """
import os, sys, distrl
from distrl.runtime.session import private
from distrl.runtime.machine import Machine

with private(Machine(2, 10**10, 0), 3):
    os.chdir(sys.argv[1])
    settings = ["env.games=mine:Bandit", "network.kind=mine:torso", "head.kind=mine:Huber"]
    settings += ["run.steps=3000", "replay.warmup=200", "learner.lr=0.01", "data.record=true"]
    settings += ["network.kwargs.units=9", "head.kwargs.width=1"]
    settings += ["learner.loss=mine:Tagged", "learner.loss_kwargs.tag=paid"]
    distrl.train("cartpole", [*settings, "eval.steps=3000"], "run")
    distrl.train("frozenlake", ["run.steps=1000"], "second")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mine")
    (folder / "mine.py").write_text(MINE)
    (folder / "helper.py").write_text("def PAYING(action): return float(action == 2)")
    subprocess.run([sys.executable, "-c", SCRIPT, folder], check=True, cwd=folder.parent)
    return folder


def test_they_train_on_a_ray_that_cannot_import_them(folder):
    assert summary_of(folder / "run")["evaluation"]["scores"] == {"mine:Bandit": 1}
    assert {value for _, value in support.scalars_of(folder / "run")["learner/paid"]} == {7}
    assert summary_of(folder / "second")["status"] == "finished"


def test_a_strangers_run_imports_nothing_until_it_is_trusted(folder, monkeypatch):
    (folder / "imported").unlink()
    monkeypatch.chdir(folder)
    with pytest.raises(distrl.InputError, match=r"mine:torso, mine:Huber.*trust_code"):
        distrl.load("run")
    with pytest.raises(distrl.InputError, match="mine:Bandit, which would be imported"):
        distrl.train("offline", ["data.paths=run"], "offline")
    assert support.distrl("eval", "run").returncode == 2
    assert support.distrl("report", "run").returncode == 0
    assert not (folder / "imported").exists()
    assert "mine:Bandit  " in support.distrl("eval", "run", "--trust-code").stdout
