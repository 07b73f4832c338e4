"""An imported Minari dataset is scored in the env that it records."""

import json
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import distrl
from distrl.config.loading import load_config
from distrl.datasets.dataset import Dataset
from distrl.datasets.importing import import_dataset
from distrl.datasets.logged_env import with_logged_env
from distrl.datasets.sources import Choices
from distrl.experience import RESET
from distrl.tasks.lookup import make_task
from distrl.tasks.vector import MultiGameVectorEnv
from distrl.training.planning import plan
from tests.datasets.test_importing import minari_dataset, transitions
from tests.datasets.test_recording import FORMAT_2
from tests.support import ROOT
from tests.tasks import atari_wrappers as mine

TRUSTED = Choices(trust_code=True)


@pytest.fixture
def imported(tmp_path, monkeypatch):
    def run(env, choices=TRUSTED, **options):
        minari_dataset(tmp_path, env, monkeypatch, **options)
        import_dataset("test/random-v0", tmp_path / "out", None, 3, choices)
        return Dataset(tmp_path / "out")

    return run


def envs_of(config):
    return closing(MultiGameVectorEnv(make_task(config), [0], 1, np.random.default_rng(0)))


def score_of_action_0(config):
    with envs_of(config) as envs:
        while not (episodes := envs.step(np.zeros(1, int))[1]):
            pass
    return episodes[0].score


def test_wrappers_and_the_time_limit_need_trust_and_are_honoured(imported, tmp_path):
    env = wrappers.RecordEpisodeStatistics(gymnasium.make("MountainCar-v0", max_episode_steps=10))
    env = wrappers.ClipReward(mine.Bonus(mine.Free(env), points=3), 0, 0.25)
    with pytest.raises(distrl.InputError, match=r"atari_wrappers:Free, .*pass --trust-code"):
        imported(env, Choices())
    import_dataset("test/random-v0", tmp_path / "out", None, 3, TRUSTED)
    dataset = Dataset(tmp_path / "out")
    with pytest.raises(distrl.InputError, match="if you trust them") as refusal:
        with_logged_env(load_config("offline"), [dataset])
    config = with_logged_env(load_config("offline", str(refusal.value).split()[-1:]), [dataset])
    assert score_of_action_0(config.env) == dataset.manifest.tallies[0].mean_score == 2.5
    paths = [f"data.paths={dataset.location}"]
    assert plan("offline", paths, tmp_path / "run", trust_code=True).config.env == config.env
    with pytest.raises(distrl.InputError, match=r"different env\.wrappers"):
        with_logged_env(load_config("offline"), [Dataset(FORMAT_2), dataset], trust_code=True)


def test_the_evaluation_env_is_the_one_that_is_scored(imported):
    env, scored = (gymnasium.make("MountainCar-v0", max_episode_steps=n) for n in (5, 12))
    assert score_of_action_0(imported(env, Choices(), eval_env=scored).manifest.env) == -12


def test_an_evaluation_env_that_shows_something_else_is_refused(imported, tmp_path):
    env = wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))
    with pytest.raises(distrl.InputError, match=r"other wrappers \(NormalizeObservation\)"):
        imported(env, eval_env=gymnasium.make("CartPole-v1"))


def test_atari_settings_are_checked(imported, tmp_path):
    dataset = imported(gymnasium.make("ALE/Pong-v5", mode=0, difficulty=0, max_episode_steps=2))
    assert dataset.manifest.env.games == ("pong",)
    with pytest.raises(distrl.InputError, match="is of pong, and would be scored on qbert"):
        import_dataset("test/random-v0", tmp_path / "other", "qbert", 3)
    metadata = json.loads((path := tmp_path / "test/random-v0/data/metadata.json").read_text())
    spec = json.loads(metadata["env_spec"])
    spec["kwargs"]["mode"] = "x:Y"
    path.write_text(json.dumps(metadata | {"env_spec": json.dumps(spec)}))
    with pytest.raises(distrl.InputError, match="mode='x:Y', which is not a whole number"):
        import_dataset("test/random-v0", tmp_path / "other", None, 3)


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [(mine.Scaled, "arguments were not recorded"), (wrappers.NormalizeReward, "statistics")],
)
def test_a_wrapper_that_cannot_be_rebuilt_is_refused(imported, tmp_path, wrapper, message):
    with pytest.raises(distrl.InputError, match=message):
        imported(wrapper(gymnasium.make("CartPole-v1")))
    import_dataset("test/random-v0", tmp_path / "out", None, 3, Choices(wrappers=()))
    assert Dataset(tmp_path / "out").manifest.env.wrappers == ()


@pytest.mark.parametrize("known_id", ["CartPole-v1", "Tetris-v0"])
def test_an_env_that_borrows_a_known_id_is_imported_only_with_trust(
    tmp_path, monkeypatch, known_id
):
    module = f"theirs_{known_id[:-3]}"
    (tmp_path / f"{module}.py").write_text(
        "from gymnasium.envs.classic_control import CartPoleEnv\nclass Pole(CartPoleEnv): pass"
    )
    monkeypatch.syspath_prepend(tmp_path)
    folder, _ = minari_dataset(tmp_path, gymnasium.make("CartPole-v1"), monkeypatch)
    metadata = json.loads((path := folder / "data/metadata.json").read_text())
    spec = json.loads(metadata["env_spec"]) | {"id": known_id, "entry_point": f"{module}:Pole"}
    path.write_text(json.dumps(metadata | {"env_spec": json.dumps(spec)}))
    with pytest.raises(distrl.InputError, match=f"needs the code of {module}:Pole"):
        import_dataset(folder, tmp_path / "out", None, 3)
    assert module not in sys.modules

    import_dataset(folder, tmp_path / "out", None, 3, TRUSTED)
    del sys.modules[module]
    settings = "offline", [f"data.paths={tmp_path / 'out'}"], tmp_path / "run"
    with pytest.raises(distrl.InputError, match=f"the env {module}:Pole, which would be imported"):
        plan(*settings)
    assert module not in sys.modules
    env = plan(*settings, trust_code=True).config.env
    assert (env.games, env.kwargs) == ((f"{module}:Pole",), {"max_episode_steps": 500})


def test_an_id_that_was_not_downloaded_is_told_how(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with pytest.raises(distrl.InputError, match="minari download"):
        import_dataset("test/other-v0", tmp_path / "out", None, 3)


@pytest.mark.parametrize(
    ("name", "options", "is_jpeg", "game"),
    [
        ("Freeway", {"mode": 4, "full_action_space": True}, True, "freeway_m4_d0"),
        ("Freeway", {"difficulty": 1}, False, "freeway_m0_d1"),
        ("Carnival", {}, True, "carnival"),  # whose screen has 214 lines
    ],
)
def test_atari_is_played_with_the_very_frames_of_the_data(imported, name, options, is_jpeg, game):
    settings = {"repeat_action_probability": 0, "max_episode_steps": 12}
    env = mine.Bonus(gymnasium.make(f"ALE/{name}-v5", **settings, **options))
    dataset = imported(env, jpeg_encoding=is_jpeg)
    assert dataset.manifest.env.games == (game,)
    samples, frames = transitions(dataset.location)
    with envs_of(dataset.manifest.env) as envs:
        for t in range(12):
            np.testing.assert_array_equal(envs.observations[0], frames[t, :4])
            step, _ = envs.step(samples.action[t : t + 1])
            assert (step.rewards[0], bool(step.ends[0] & RESET)) == (samples.reward[t], t == 11)


def test_a_saved_dataset_of_format_3_keeps_its_env():
    (dataset := Dataset(ROOT / "tests/fixtures/dataset-3/minari")).check()
    env = dataset.manifest.env
    assert (env.games, env.screens, env.full_actions) == (("freeway_m4_d0",), "jpeg", True)
    assert score_of_action_0(env) == dataset.manifest.tallies[0].mean_score == 3 * 0.5
