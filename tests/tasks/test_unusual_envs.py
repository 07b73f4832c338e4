"""Envs that are long, random, stateful or faulty give the right result, or are refused."""

import random
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import distrl
from distrl.analysis.video import record
from distrl.config.schema import Env
from distrl.datasets.dataset import Dataset
from distrl.experience import Weights
from distrl.roles.evaluator import Evaluator
from distrl.storage.checkpoints import read_weights
from distrl.tasks import evaluation
from distrl.tasks.evaluation import Evaluation
from distrl.tasks.generators import position
from distrl.tasks.lookup import make_task
from distrl.tasks.vector import MultiGameVectorEnv
from tests import support
from tests.tasks import envs

TABLE = ["run.driver=local", "run.steps=600", "env.kwargs=null"]
DEEP = [*support.LOCAL, "run.steps=800"]


@pytest.fixture(autouse=True)
def every_env_is_closed():
    envs.opened.clear()
    yield
    assert not envs.opened


def task_of(name, **kwargs):
    return make_task(Env(games=f"tests.tasks.envs:{name}", kwargs=kwargs))


def zeros(observations, game):
    return np.zeros((len(game), 2))


def scores(task, episodes=1):
    return Evaluation(task, zeros, episodes, 0).finish()[task.spec.games[0]]


def test_ataris_cap_does_not_cut_other_envs():
    with closing(task_of("Plain", length=35_040).make_single_env(0)) as env:
        env.reset()
        ends = [any(env.step(0)[2:4]) for _ in range(35_040)]
    assert ends.index(True) == 35_039


def test_long_episodes_are_whole_and_an_endless_one_has_no_score(monkeypatch):
    monkeypatch.setattr(evaluation, "_LONG_STEPS", 10)
    monkeypatch.setattr(evaluation, "_MOST_STEPS", 100)
    assert scores(task_of("Plain", length=30), 40) == [30] * 40
    with pytest.raises(distrl.RunError, match="Plain has not ended after 100 steps"):
        scores(task_of("Plain", length=-1), 3)
    config = Env(games="tests.tasks.envs:Plain", kwargs={"length": -1}, max_frames=800)
    assert scores(make_task(config)) == [200]


def test_a_random_lake_is_the_same_lake_everywhere(tmp_path):
    settings = ["run.driver=local", "env.kwargs={map_name: null, is_slippery: false}"]
    distrl.train("frozenlake", [*settings, "run.steps=100"], tmp_path)
    policy = distrl.load(tmp_path)
    lake = policy.task.known_model()
    assert lake.rows == make_task(policy.config.env).known_model().rows
    q = lake.optimal_q(0.99)
    played = Evaluation(policy.task, lambda states, _: q[states[:, 0]], 8, 3).finish()
    assert played == {"FrozenLake-v1": [1] * 8}


@pytest.mark.parametrize("source", ["random", "numpy", "torch", "own", "np_random"])
def test_copies_share_what_is_drawn_at_construction_but_not_their_episodes(source):
    task = task_of("Prize", source=source)
    with closing(MultiGameVectorEnv(task, [0], 4, np.random.default_rng(0))) as copies:
        frames, rewards = [], set()
        for _ in range(40):
            step, _ = copies.step(np.zeros(4, int))
            frames.append(step.frames.copy())
            rewards |= set(step.rewards)
    assert len(rewards) == 1 and len(np.unique(frames, axis=1).T) == 4


@pytest.mark.parametrize("source", ["system", "first reset"])
def test_copies_that_cannot_be_made_alike_are_refused(source):
    with pytest.raises(distrl.InputError, match="two copies of"):
        task_of("Prize", source=source)


@pytest.mark.parametrize("kind", ["NormalizeObservation", "NormalizeReward", "Centred"])
def test_wrappers_that_learn_are_refused(kind):
    with pytest.raises(distrl.InputError, match=f"wrapper {kind} carries state"):
        task_of("wrapped", kind=kind)


@pytest.mark.parametrize("kind", ["frozen", "FrameStackObservation", "RecordEpisodeStatistics"])
def test_other_wrappers_are_played(kind):
    assert scores(task_of("wrapped", kind=kind)) == [5]


@pytest.mark.parametrize(("preset", "settings"), [("frozenlake", TABLE), ("cartpole", DEEP)])
def test_global_generators_are_seeded_and_put_back(preset, settings, tmp_path):
    weights = []
    for index, extra in enumerate([[], ["eval.steps=100"]]):
        random.seed(index), np.random.seed(index), torch.manual_seed(index)
        before, run_dir = position(), tmp_path / str(index)
        distrl.train(preset, [*settings, "env.games=tests.tasks.envs:Noisy", *extra], run_dir)
        policy = distrl.load(run_dir, trust_code=True)
        assert policy.evaluate(2) == policy.evaluate(2)
        record(policy, None, tmp_path / "clip.gif", 0.1, 0)
        assert position() == before
        weights.append(read_weights(run_dir, print).parts["weights"])
    np.testing.assert_equal(*weights)


def test_actors_draw_differently():
    config, task = support.resolved("cartpole", "env.games=tests.tasks.envs:Noisy")
    first, second = (support.random_play(config, task, 1, seed).rewards for seed in (0, 1))
    assert not np.array_equal(first, second)
    envs.opened.clear()  # the helper leaves its actors open


def test_an_abandoned_evaluation_is_closed():
    with closing(Evaluator(task_of("Plain"), SimpleNamespace(load=len))) as evaluator:
        for _ in range(2):
            evaluator.begin(Weights(version=1, arrays={}), 3, 0, ())
            assert len(envs.opened) == 3


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e39])
@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(("what", "at"), [("reward", 2), ("obs", 0), ("obs", 2), ("obs", 5)])
def test_an_evaluation_catches_what_is_not_finite(what, at, vector, value, monkeypatch):
    monkeypatch.setattr(envs.Plain, "bad_at", at)
    monkeypatch.setattr(envs.Plain, "bad", {what: value})
    with pytest.raises(distrl.RunError, match=f"Plain gave an? {what}"):
        scores(task_of("Plain", vector=vector), 2)


@pytest.mark.parametrize(("preset", "settings"), [("frozenlake", TABLE), ("cartpole", DEEP)])
def test_a_run_fails_on_nan_and_resumes_once_mended(preset, settings, tmp_path, monkeypatch):
    settings = [*settings, "env.games=tests.tasks.envs:Plain", "env.kwargs.length=200"]
    with monkeypatch.context() as patch:
        patch.setattr(envs.Plain, "bad_at", 25)
        patch.setattr(envs.Plain, "bad", {"reward": np.nan})
        with pytest.raises(distrl.RunError, match="Plain gave a reward"):
            distrl.train(preset, settings, tmp_path)
    assert distrl.train(preset, settings, tmp_path)["status"] == "finished"
    assert np.isfinite(distrl.load(tmp_path).q_values([0, 1])).all()


def test_a_dataset_with_nan_in_its_frames_is_refused(tmp_path, monkeypatch):
    settings = ["env.games=tests.tasks.envs:Plain", "env.kwargs.vector=true", "data.record=true"]
    monkeypatch.setattr(envs.Plain, "bad_at", 2)
    monkeypatch.setattr(envs.Plain, "bad", {"obs": np.nan})
    monkeypatch.setattr("distrl.tasks.gym.envs.check_finite", lambda *_: None)
    distrl.train("cartpole", [*support.LOCAL, *settings, "run.steps=300"], tmp_path)
    with pytest.raises(distrl.InputError, match="observation that is not finite"):
        Dataset(tmp_path).check()


def test_the_size_of_compressed_frames_is_measured():
    assert task_of("Screen", noise=0).compressed_frame_bytes() < 50
    assert task_of("Screen", noise=1).compressed_frame_bytes() > 14_000
