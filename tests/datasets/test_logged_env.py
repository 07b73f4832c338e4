"""An offline run is scored on the frames that its data has, wherever its settings come from."""

import shutil

import pytest

import distrl
from distrl.config.loading import load_config, to_yaml
from distrl.datasets.manifest import NAME, Manifest
from distrl.training.planning import plan
from tests.support import ROOT

BANK_HEIST = ROOT / "tests/fixtures/dataset-3/rl-unplugged"  # on the legacy ROM


@pytest.fixture
def played_with(tmp_path):
    def copy(**settings):
        folder = shutil.copytree(BANK_HEIST, tmp_path / f"data-{len(list(tmp_path.iterdir()))}")
        manifest = Manifest.from_bytes((folder / NAME).read_bytes(), NAME)
        manifest.env = manifest.env.model_copy(update=settings)
        (folder / NAME).write_bytes(manifest.to_bytes())
        return folder

    return copy


def planned(source, run_dir, *datasets):
    paths = ",".join(map(str, datasets))
    settings = [f"data.paths={paths}", "env.games=bank_heist", "eval.episodes=0"]
    return plan(source, settings, run_dir / "run")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "env.legacy_roms lacks that game"),
        (
            {"legacy_roms": (), "screens": "jpeg"},
            "env.screens=jpeg, and would be scored with pooled",
        ),
        ({"legacy_roms": (), "roms": "mine"}, "played on the ROMs in mine"),
    ],
)
def test_another_runs_config_cannot_change_the_frames(played_with, tmp_path, settings, message):
    (file := tmp_path / "config.yaml").write_text(to_yaml(load_config("offline")))
    with pytest.raises(distrl.InputError, match=message):
        planned(file, tmp_path, played_with(**settings))


def test_a_game_may_not_come_on_two_roms(played_with, tmp_path):
    with pytest.raises(distrl.InputError, match="bank_heist on ALE's ROM, and another dataset"):
        planned("offline", tmp_path, BANK_HEIST, played_with(legacy_roms=()))


def test_a_later_dataset_gives_its_roms_and_its_other_differences_are_told(played_with, tmp_path):
    second = played_with(roms="mine", sticky=0.0)
    found = planned("offline", tmp_path, BANK_HEIST, second)
    assert found.config.env.roms == "mine"
    told = f"{second} was made with env.sticky=0.0, and the agent is scored with 0.25."
    assert found.notes == [told]
    assert planned("offline", tmp_path, BANK_HEIST).notes == []
