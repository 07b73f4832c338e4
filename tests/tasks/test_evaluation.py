import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from typer.testing import CliRunner

import distrl
from distrl import evaluation
from distrl.cli import app
from distrl.config.schema import Env
from distrl.tasks.evaluation import Evaluation
from distrl.tasks.lookup import make_task
from tests.support import ROOT

# It has no guard, and its env exists only in the script. Two processes must take part.
SCRIPT = """
import os, pathlib, time
import gymnasium, distrl

class Dice(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        if players := os.environ.get("PLAYERS"):
            pathlib.Path(players, str(os.getpid())).touch()
            while len(os.listdir(players)) < 2:
                time.sleep(0.05)
        return 0, self.np_random.random() + action, self.np_random.random() < 0.3, False, {}

gymnasium.register("Dice-v0", Dice)
settings = ["env.games=Dice-v0", "env.kwargs=null", "run.steps=100", "run.driver=local"]
distrl.train("frozenlake", settings, "run")
alone = distrl.load("run").evaluate(40, epsilon=0.5, cores=1)
os.mkdir("players")
os.environ["PLAYERS"] = "players"
assert distrl.load("run").evaluate(40, epsilon=0.5, cores=2) == alone
assert len(set(alone["episodes"]["Dice-v0"])) == 40
"""


def test_a_script_gets_the_same_scores_from_one_process_and_from_two(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True, timeout=120)


@pytest.mark.parametrize("is_large", [False, True])
def test_the_jobs_hold_every_episode_once(is_large):
    for games in (1, 2, 5, 26, 57, 1024):
        for episodes in (1, 3, 10, 33, 1000):
            protocol = evaluation.Protocol(episodes, 0, 0, Env())
            jobs, found = evaluation._jobs(range(games), protocol, is_large), Counter()
            for quota in (quota for job in jobs for quota in job.quotas):
                assert 1 <= quota.envs <= quota.episodes
                found[quota.game] += quota.episodes
            assert found == dict.fromkeys(range(games), episodes)
            assert len({job.seed for job in jobs}) == len(jobs)


def test_random_actions_are_legal_ones():
    task = make_task(Env(games="FrozenLake-v1", kwargs={"is_slippery": False}))
    seen = set()

    def left_or_right(states, _):
        seen.update(states[:, 0].tolist())
        return np.tile([0, -np.inf, 0, -np.inf], (len(states), 1))

    Evaluation(task, left_or_right, 2, seed=0, epsilon=1).finish()
    assert seen == {0, 1, 2, 3}  # the top row


def test_one_game_is_played_under_another_protocol(atari_run):
    options = ["--game", "Pong", "--episodes", "2", "--max-frames", "4e1", "--sticky", "0"]
    done = CliRunner().invoke(app, ["eval", str(atari_run), *options, "--epsilon", "1", "--json"])
    result = json.loads(done.stdout)
    assert result["episodes"] == {"pong": [0, 0]} and result["steps_played"] == 20
    assert result["protocol"].items() >= {"sticky": 0, "epsilon": 1, "max_frames": 40}.items()


def test_bad_options_are_refused(atari_run, lake_run):
    for run, options, message in [
        (atari_run, {"game": "pong,pang"}, "does not play 'pang'"),
        (atari_run, {"sticky": 2}, "sticky=2 is not valid"),
        (atari_run, {"epsilon": -1}, "epsilon must be from 0 to 1"),
        (lake_run, {"noops": 30}, "noops is for Atari"),
    ]:
        with pytest.raises(distrl.InputError, match=message):
            distrl.load(run).evaluate(**options)


def test_ctrl_c_prints_the_scores_so_far_and_their_bias(lake_run, monkeypatch):
    def play_until_one_ends(self, seconds):
        if any(self.scores.values()):
            raise KeyboardInterrupt
        return play(self, 0)

    play = Evaluation.play
    monkeypatch.setattr(Evaluation, "play", play_until_one_ends)
    done = CliRunner().invoke(app, ["eval", str(lake_run), "--epsilon", "1", "--cores", "1"])
    assert done.exit_code == 130 and " of 10 episodes)" in done.stdout
    assert "biased towards short episodes" in done.stderr
