import os
import subprocess
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from PIL import Image

import distrl
from distrl.analysis.video import record
from distrl.config.schema import Env
from distrl.datasets.dataset import Dataset
from distrl.tasks.lookup import make_task
from distrl.tasks.robot.controller import Controller
from distrl.tasks.robot.options import PICK_AND_PLACE
from distrl.tasks.robot.returns import DISCOUNTS

TINY = ["run.driver=local", "learner.device=cpu", "learner.batch_size=16", "network.depth=1"]


def robot(**kwargs):
    return make_task(Env(games="robot", kwargs=kwargs))


@pytest.fixture(scope="module")
def task():
    return robot()


@pytest.fixture(scope="module")
def fetch(task):
    """Gymnasium-Robotics' own env, which making the task has registered."""
    with closing(gymnasium.make(PICK_AND_PLACE)) as env:
        yield env


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("robot")
    distrl.train("robot", [*TINY, "data.size=4", "run.steps=5", "eval.episodes=1"], run_dir)
    return run_dir


def made(task, episodes, seed=0):
    return task.make_data(next(task.data_chunks(episodes, seed)))


def test_the_controller_succeeds_without_noise_and_seldom_with_it(task):
    assert made(robot(aim_noise=0, action_noise=0), 6).scores == (1,) * 6
    noisy = made(task, 40)
    assert 0 < np.mean(noisy.scores) < 0.25
    assert noisy.scores == tuple(each.rewards[-1] == 0 for each in noisy.trajectories)


def test_frames_hold_the_actions_and_a_lower_bound_on_the_return(task):
    (episode,) = made(robot(aim_noise=0), 1).trajectories
    records = task.spec.observation.unpack(episode.frames)
    assert not episode.terminated and records["chosen"].tolist() == [4] * 50 + [0]
    np.testing.assert_array_equal(records["action"][:-1, 0], episode.actions)
    away_ever_after = np.append(episode.rewards, np.full(500, -1))
    expected = away_ever_after[7:] @ 0.95 ** np.arange(543)
    assert records["returns"][7, list(DISCOUNTS).index(0.95)] == pytest.approx(expected, rel=1e-5)


def test_a_seed_decides_the_data_and_chunks_differ(task):
    first, second = (chunk._replace(episodes=1) for chunk in task.data_chunks(150, 0))
    frames = [task.make_data(chunk).trajectories[0].frames for chunk in (first, first, second)]
    assert (frames[0] == frames[1]).all() and (frames[0] != frames[2]).any()
    assert [chunk.episodes for chunk in task.data_chunks(150, 0)] == [100, 50]


@pytest.mark.parametrize("steps_held", [50, 35])
def test_choosing_bins_plays_fetch_and_scores_only_success_at_the_end(task, fetch, steps_held):
    seed, controller = 5, Controller(0, 0, np.random.default_rng(0))
    (envs,) = task.make_envs(0, np.array([seed]), 1, False)
    obs, rewards, successes = fetch.reset(seed=seed)[0], [], []
    for step in range(50):
        action = controller.act(obs) if step < steps_held else np.array([1, 1, 1, -1])
        bins = np.rint(5 * (action.clip(-1, 1) + 1)).astype(int)
        obs, _, _, _, info = fetch.step((bins / 5 - 1).astype(np.float32))
        for each in bins:
            envs.send(np.array([each]))
            rewards.append((result := envs.receive()).rewards[0])
        state = task.spec.observation.unpack(result.frames)["state"][0]
        np.testing.assert_allclose(state[6:31], obs["observation"], atol=1e-5)
        successes.append(info["is_success"])
    envs.close()
    assert successes[34] and result.ends[0] and not any(rewards[:-1])
    assert rewards[-1] == successes[-1] == (steps_held == 50)


def test_no_episode_starts_solved(task, fetch):
    def is_solved(env, seed):
        obs = env.reset(seed=seed)[0]
        return env.unwrapped.compute_reward(obs["achieved_goal"], obs["desired_goal"], {}) == 0

    lucky = [seed for seed in range(100) if is_solved(fetch, seed)]
    with closing(task.make_env()) as env:
        assert lucky and not any(is_solved(env, seed) for seed in lucky)


def test_a_policy_acts_in_fetchs_own_terms_with_no_simulator(run, fetch, monkeypatch):
    first, second = (fetch.reset(seed=seed)[0] for seed in (0, 1))
    monkeypatch.setattr(gymnasium, "make", None)
    policy = distrl.load(run)
    action, q = policy.act(first), policy.q_values(first)
    assert fetch.action_space.contains(action) and q.shape == (4, 11)
    np.testing.assert_allclose(action, q.argmax(1) / 5 - 1, atol=1e-6)
    stacked = {key: np.stack([first[key], second[key]]) for key in first}
    for batch in [first, second], stacked:
        np.testing.assert_array_equal(policy.act(batch), [action, policy.act(second)])
    with pytest.raises(distrl.InputError, match="desired_goal"):
        policy.act({"observation": first["observation"]})
    with pytest.raises(distrl.InputError, match="not finite"):
        policy.act(first | {"desired_goal": np.full(3, np.nan)})
    with pytest.raises(distrl.InputError, match="no mask"):
        policy.act(first, mask=[1])


def test_a_run_keeps_its_data_and_is_scored_and_filmed(run, tmp_path):
    assert Dataset(run).info()["transitions"] == 200
    policy = distrl.load(run)
    assert policy.evaluate(2)["episodes"] == {"robot": [0, 0]}
    record(policy, None, tmp_path / "robot.gif", 0.4, 0)
    with Image.open(tmp_path / "robot.gif") as film:
        assert film.n_frames > 1 and np.asarray(film.convert("L"))[100:300, :300].std() > 20


def test_with_the_camera_the_block_is_only_in_the_picture(tmp_path):
    camera = ["env.kwargs.camera=true", "env.kwargs.image_size=32", "eval.episodes=0"]
    distrl.train("robot", [*TINY, *camera, "data.size=1", "run.steps=2"], tmp_path)
    policy = distrl.load(tmp_path)
    with closing(policy.task.make_env()) as env:
        with closing(policy.task.make_env()) as other:
            first, second = env.reset(seed=0)[0], other.reset(seed=1)[0]
        again = env.reset(seed=0)[0]
        assert env.observation_space.contains(first) and env.action_space.contains(
            policy.act(first)
        )
    np.testing.assert_array_equal(first["gripper"], second["gripper"])
    np.testing.assert_array_equal(first["pixels"], again["pixels"])
    moved = first | {"pixels": second["pixels"]}
    assert np.abs(policy.q_values(first) - policy.q_values(moved)).max() > 0


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("bin=5", "did you mean 'bins'"),
        ("bins=1", r"env\.kwargs\.bins=1 is not valid"),
        ("env=CartPole-v1", "needs Box actions"),
        ("env=FetchPush-v9", "did you mean 'FetchPush-v"),
        ("env=none", r"needs env\.kwargs\.env or"),
        ("env=os:getcwd", "must be a Gymnasium id"),
        ("env=Pendulum-v1", r"set data\.paths"),
    ],
)
def test_bad_settings_are_refused(setting, message, tmp_path):
    with pytest.raises(distrl.InputError, match=message):
        distrl.train("robot", [*TINY, f"env.kwargs.{setting}"], tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_missing_extra_is_named_with_its_command(monkeypatch):
    monkeypatch.delitem(gymnasium.registry, PICK_AND_PLACE, raising=False)
    monkeypatch.setitem(sys.modules, "gymnasium_robotics", None)
    with pytest.raises(distrl.InputError, match=r"pip install 'distrl\[robot\]'"):
        robot()


def test_a_camera_that_cannot_draw_is_refused_before_training(tmp_path):
    camera = ["env.kwargs.camera=true", "env.kwargs.image_size=32", "eval.episodes=1"]
    command = [sys.executable, "-m", "distrl", "train", "robot", *TINY, *camera]
    environment = os.environ | {"MUJOCO_GL": "egl", "__EGL_VENDOR_LIBRARY_FILENAMES": "missing"}
    command += ["--run-dir", str(tmp_path / "run")]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "cannot draw the robot" in done.stderr
    assert not (tmp_path / "run").exists()
