import numpy as np
import pytest

import distrl
from distrl.analysis import linear_probe, nonstationary
from distrl.storage.checkpoints import read_weights
from tests import support


def test_the_linear_probe_learns_new_last_layers_on_the_same_torso(atari_run, tmp_path):
    settings = ["run.driver=local", "run.steps=800", "learner.lr=1e-5", "eval.episodes=0"]
    result = linear_probe.probe(atari_run, settings, tmp_path, 1, False, print)
    assert result["scores"].keys() == {"breakout", "pong"} and result["updates"] > 0
    old, new = (read_weights(run, print).parts["weights"] for run in (atari_run, tmp_path))
    assert {name for name in old if (old[name] != new[name]).any()} == {
        n for n in old if "games" in n
    }


def test_the_stages_are_learned_and_the_files_hold_the_curves(tmp_path):
    np.save(tmp_path / "mine.npy", np.random.default_rng(0).integers(256, size=(16, 40, 30, 3)))
    options = "--images", tmp_path / "mine.npy", "--updates", 50, "--batch-size", 4
    done = support.distrl("probe", "nonstationary", *options, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    table = np.genfromtxt(tmp_path / "nonstationary.csv", None, delimiter=",", names=True)
    errors = table["mse"].reshape(3, 5, 25)
    assert list(dict.fromkeys(table["head"])) == ["mse", "two_hot", "hl_gauss"]
    assert (errors[:, 1:, 0] > 10).all() and (
        errors[:, :2].min(2) < 0.5
    ).all()  # the bias jumps by 8
    assert (tmp_path / "nonstationary.png").stat().st_size > 10_000


def test_atari_frames_are_distinct():
    assert len(np.unique(nonstationary.atari_frames(40), axis=0)) == 40


@pytest.mark.parametrize("array", [np.array([{}]), np.zeros((3, 4)), np.full((2, 4, 4), np.nan)])
def test_other_arrays_are_refused_by_name(array, tmp_path):
    np.save(tmp_path / "odd.npy", array)
    with pytest.raises(distrl.InputError, match=r"odd\.npy"):
        nonstationary.read_images(tmp_path / "odd.npy")
