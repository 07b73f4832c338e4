"""A Minari dataset with Box actions becomes data for the robot."""

import json

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete
from minari.data_collector import EpisodeBuffer

import distrl
from distrl.datasets.dataset import Dataset
from distrl.datasets.importing import import_dataset
from distrl.datasets.sources import Choices
from distrl.tasks.lookup import make_task
from distrl.tasks.robot.returns import DISCOUNTS
from tests.datasets.test_importing import minari_dataset, transitions
from tests.tasks.test_robot import TINY

AT_09 = list(DISCOUNTS).index(0.9)


def pendulum(**kwargs):
    return gymnasium.make("Pendulum-v1", max_episode_steps=6, **kwargs)


def logged(location):
    """The dataset's transitions, and the fields of the frames that they start from."""
    samples, frames = transitions(location)
    return samples, Dataset(location).manifest.tasks.observation.unpack(frames[:, 0].copy())


def test_a_dataset_is_binned_learnt_from_and_scored_in_its_own_env(tmp_path, monkeypatch):
    folder, episodes = minari_dataset(tmp_path, pendulum(g=3), monkeypatch)
    import_dataset(folder, out := tmp_path / "out", None, 3, Choices(bins=5))
    samples, records = logged(out)
    rewards = np.concatenate([episode.rewards for episode in episodes])
    actions = np.concatenate([episode.actions for episode in episodes])
    np.testing.assert_array_equal(records["action"] - 2, actions.round())  # bins at -2, -1, ... 2
    np.testing.assert_array_equal(records["state"][6:12], episodes[1].observations[:-1])
    np.testing.assert_allclose(samples.reward, rewards, rtol=1e-6)
    worst_ever_after = np.append(rewards[2:6], np.full(300, rewards.min()))
    assert records["returns"][2, AT_09] == pytest.approx(worst_ever_after @ 0.9 ** np.arange(304))
    extremes = 10 * rewards.min(), 10 * rewards.max()
    assert records["return_range"][0, :, AT_09] == pytest.approx(extremes)

    distrl.train(
        "robot", [*TINY, f"data.paths={out}", "run.steps=2", "eval.episodes=0"], tmp_path / "run"
    )
    policy = distrl.load(tmp_path / "run")
    env = policy.task.make_env()
    assert (env.unwrapped.g, env.spec.max_episode_steps) == (3, 6)
    assert policy.act(env.reset(seed=0)[0]).tolist() in [[-2], [-1], [0], [1], [2]]
    assert -100 < policy.evaluate(1, cores=1)["episodes"]["robot"][0] < 0


def test_data_with_no_env_and_unbounded_actions_is_learnt_but_not_played(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    spaces = {
        "observation_space": Dict(joints=Box(-9, 9, (2,)), mode=Discrete(2)),
        "action_space": Box(-np.inf, np.inf, (2,)),
    }
    obs = {"joints": np.arange(6, dtype=np.float32).reshape(3, 2), "mode": np.array([0, 1, 1])}
    actions, ends = np.array([[-4, 0.3], [1.7, 3.9]], np.float32), np.array([False, True])
    episode = EpisodeBuffer(
        None, 0, None, obs, actions, np.float32([0, 1]), ends, np.zeros(2, bool)
    )
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers("test/real-v0", [episode], **spaces)
    import_dataset("test/real-v0", out := tmp_path / "out", None, 3, Choices(bins=5))
    samples, records = logged(out)
    assert records["state"].tolist() == [[0, 1, 1, 0], [2, 3, 0, 1]]
    assert records["action"].tolist() == [[0, 2], [3, 4]]  # bins at -4, -2, ... 4
    assert samples.discount.tolist() == [1, 0]
    assert records["returns"][:, AT_09] == pytest.approx([0.9, 1])
    assert records["return_range"][0, :, AT_09].tolist() == [0, 1]

    settings, run = [*TINY, f"data.paths={out}", "run.steps=2"], tmp_path / "run"
    with pytest.raises(distrl.InputError, match=r"eval\.episodes=0"):
        distrl.train("robot", settings, run)
    distrl.train("robot", [*settings, "eval.episodes=0"], run)
    distrl.train(run, ["run.steps=3"])  # which reads the spaces back from config.yaml
    policy = distrl.load(run)
    assert set(policy.act({"joints": [0, 1], "mode": 0})) <= {-4, -2, 0, 2, 4}
    with pytest.raises(distrl.InputError, match="has no env"):
        policy.evaluate(1, cores=1)


def test_wrappers_need_trust_and_are_played(tmp_path, monkeypatch):
    folder, _ = minari_dataset(tmp_path, wrappers.ClipReward(pendulum(), 1, 2), monkeypatch)
    with pytest.raises(distrl.InputError, match="--trust-code"):
        import_dataset(folder, tmp_path / "out", None, 3)
    import_dataset(folder, tmp_path / "out", None, 3, Choices(trust_code=True))
    env = make_task(Dataset(tmp_path / "out").manifest.env).make_env()
    env.reset(seed=0)
    assert env.step(np.zeros(1))[1] == 1


def test_an_env_that_is_not_gymnasiums_own_is_replaced_or_left_out(tmp_path, monkeypatch):
    folder, _ = minari_dataset(tmp_path, pendulum(), monkeypatch)
    metadata = json.loads((path := folder / "data/metadata.json").read_text())
    spec = json.loads(metadata["env_spec"]) | {"entry_point": "theirs:Arm"}
    path.write_text(json.dumps(metadata | {"env_spec": json.dumps(spec)}))
    for game, cause in (
        (None, "not Gymnasium's"),
        ("MountainCarContinuous-v0", "other observations"),
    ):
        with pytest.raises(distrl.InputError, match=f"{cause}.*--game none"):
            import_dataset(folder, tmp_path / "out", game, 3)
    for game, played in ("Pendulum-v1", "Pendulum-v1"), ("None", None):
        import_dataset(folder, tmp_path / game, game, 3)
        assert Dataset(tmp_path / game).manifest.env.kwargs["env"] == played


@pytest.mark.parametrize("column", ["actions", "rewards", "observations"])
def test_a_number_that_is_not_finite_is_refused(column, tmp_path, monkeypatch):
    folder, _ = minari_dataset(tmp_path, pendulum(), monkeypatch)
    with h5py.File(folder / "data/main_data.hdf5", "r+") as file:
        file[f"episode_1/{column}"][3] = np.nan
    with pytest.raises(distrl.InputError, match=f"{column[:-1]}.* not finite"):
        import_dataset(folder, tmp_path / "out", None, 3)


def test_bins_are_refused_for_discrete_actions(tmp_path, monkeypatch):
    folder, _ = minari_dataset(tmp_path, gymnasium.make("CartPole-v1"), monkeypatch)
    with pytest.raises(distrl.InputError, match="--bins applies only"):
        import_dataset(folder, tmp_path / "out", None, 3, Choices(bins=5))
