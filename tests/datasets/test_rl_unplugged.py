"""Imports the files that TensorFlow and TensorFlow Datasets wrote for `make_rl_unplugged`."""

import shutil

import fsspec
import numpy as np
import pytest

import distrl
from distrl.datasets import importing, parts, recorder
from distrl.datasets.dataset import Dataset
from distrl.datasets.importing import import_dataset
from distrl.datasets.sources import Choices
from distrl.tasks.atari.task import AtariTask
from distrl.training.planning import plan
from tests import support
from tests.datasets.make_rl_unplugged import FIXTURE, episodes
from tests.datasets.test_importing import transitions
from tests.datasets.test_offline import OFFLINE

PONG = "tfds/rlu_atari_checkpoints_ordered/Pong_run_1/1.1.0"
SHARD = f"{PONG}/rlu_atari_checkpoints_ordered-checkpoint_01.tfrecord-00001-of-00002"


def assert_holds(location, index, game, runs=(1,), checkpoints=(0, 1)):
    """The dataset has each of the game's steps once, with its stack, and each whole score."""
    expected, scores = [], []
    every = (e for run in runs for number in checkpoints for e in episodes(game, run, number))
    for frames, actions, rewards, ended in every:
        padded = np.concatenate([np.zeros((3, 84, 84), np.uint8), frames])
        for t in range(len(frames) - 1):
            expected.append((padded[t : t + 5].tobytes(), actions[t], rewards[t], 1))
        if ended:
            expected.append((padded[-4:].tobytes(), actions[-1], rewards[-1], 0))
            scores.append(rewards.sum())
    samples, frames = transitions(location, index)
    stacks = [
        (f if on else f[:4]).tobytes() for f, on in zip(frames, samples.discount, strict=True)
    ]
    found = zip(stacks, samples.action, samples.reward, samples.discount, strict=True)
    is_same = sorted(found) == sorted(expected)  # a diff of these would take minutes to print
    assert is_same
    tally = Dataset(location).manifest.tallies[index]
    assert (tally.transitions, tally.episodes) == (len(expected), len(scores))
    assert (tally.score_sum, tally.best_score) == (sum(scores), max(scores))


def test_one_command_imports_every_game_on_several_cores(tmp_path):
    done = support.distrl("dataset", "import", FIXTURE / "tfds", "--out", tmp_path, "--cores=2")
    assert "To score bank_heist, set env.roms" in done.stdout, done.stderr
    assert_holds(tmp_path, 0, "BankHeist")
    assert_holds(tmp_path, 1, "Pong")


def test_the_published_files_stream_from_a_bucket(tmp_path):
    (bucket := fsspec.filesystem("memory")).put(str(FIXTURE / "published"), "/rlu", recursive=True)
    import_dataset("memory://rlu", tmp_path, "Pong", 3, Choices(runs=(1, 2), checkpoints=1))
    bucket.rm("/rlu", recursive=True)
    assert_holds(tmp_path, 0, "Pong", runs=(1, 2), checkpoints=(0,))


@pytest.mark.parametrize("pieces", [2, 7])
def test_an_interrupted_import_goes_on_where_it_was(tmp_path, monkeypatch, pieces):
    def interrupt(_):
        said.append(_)
        if len(said) == pieces:
            raise KeyboardInterrupt

    monkeypatch.setattr(importing, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(parts, "_PIECE_SEGMENTS", 1)
    monkeypatch.setattr(recorder, "_INDEX_SHARDS", 3)
    source, said = FIXTURE / "published", []
    with pytest.raises(KeyboardInterrupt):
        import_dataset(source, tmp_path, None, 3, say=interrupt)
    kept = (tmp_path / "000000002.safetensors").stat().st_mtime_ns
    with pytest.raises(distrl.InputError, match="is unfinished"):
        Dataset(tmp_path)
    with pytest.raises(distrl.InputError, match="unfinished import with another --n-step"):
        import_dataset(source, tmp_path, None, 5)
    import_dataset(source, tmp_path, None, 3)
    assert (tmp_path / "000000002.safetensors").stat().st_mtime_ns == kept
    assert_holds(tmp_path, 0, "BankHeist")
    assert_holds(tmp_path, 1, "Pong")


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        (SHARD, flip, "00001-of-00002: a record fails its checksum"),
        (SHARD, cut, "00001-of-00002: it ends in the middle"),
        (SHARD, lambda p: p.unlink(), "1 files for checkpoint 1 of pong's run 1, and not 2"),
        ("published/Pong/run_1-00001-of-00002", cut, "00001-of-00002: Compressed file ended"),
        ("published/Pong/run_1-00001-of-00002", lambda p: p.write_bytes(b""), "it is empty"),
        ("published/BankHeist", lambda p: p.rename(p.with_name("Qbert")), "actions that its game"),
        ("published/Pong", lambda p: p.rename(p.with_name("new")), "filed under 'new'"),
    ],
)
def test_bad_files_are_refused_by_name(tmp_path, name, spoil, message):
    shutil.copytree(FIXTURE, copy := tmp_path / "copy")
    spoil(copy / name)
    with pytest.raises(distrl.InputError, match=message):
        import_dataset(copy / name.split("/")[0], tmp_path / "out", None, 3)
    assert {path.name for path in tmp_path.glob("out/*")} <= {".lock"}


def test_an_import_goes_on_once_a_damaged_file_is_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(importing, "_SAVE_SECONDS", 0)
    shutil.copytree(FIXTURE / "published", copy := tmp_path / "copy")
    (damaged := copy / "Pong/run_1-00001-of-00002").write_bytes(b"")
    with pytest.raises(distrl.InputError, match="it is empty"):
        import_dataset(copy, tmp_path / "out", None, 3)
    damaged.unlink()
    with pytest.raises(distrl.InputError, match="unfinished import with another --checkpoints"):
        import_dataset(copy, tmp_path / "out", None, 3, Choices(checkpoints=1))
    import_dataset(copy, tmp_path / "out", None, 3)
    assert_holds(tmp_path / "out", 0, "BankHeist")
    assert_holds(tmp_path / "out", 1, "Pong", checkpoints=(0,))


def test_a_saved_dataset_of_format_3_opens():
    assert_holds(saved := support.ROOT / "tests/fixtures/dataset-3/rl-unplugged", 0, "BankHeist")
    assert Dataset(saved).manifest.env.legacy_roms == ("bank_heist",)


def test_choices_that_the_files_lack_are_refused(tmp_path):
    with pytest.raises(distrl.InputError, match="has no amidar; it has bank_heist, pong"):
        import_dataset(FIXTURE / "tfds", tmp_path, "atari40", 3)
    with pytest.raises(distrl.InputError, match="bank_heist's run 2"):
        import_dataset(FIXTURE / "tfds", tmp_path, None, 3, Choices(runs=(2,)))


def test_a_game_of_the_legacy_roms_is_not_scored_without_them(tmp_path, monkeypatch):
    import_dataset(FIXTURE / PONG, tmp_path / "pong", None, 3)
    import_dataset(FIXTURE / "tfds", tmp_path / "bank", "BankHeist", 3)
    paths = f"data.paths={tmp_path / 'pong'},{tmp_path / 'bank'}"
    with pytest.raises(distrl.InputError, match="bank_heist's data was played on the ROM of"):
        plan("offline", [paths], tmp_path / "run")
    assert plan("offline", [f"data.paths={tmp_path / 'pong'}"], tmp_path / "run")
    small = ["run.steps=1", "learner.batch_size=8", "replay.capacity=1000", "env.max_frames=8"]
    distrl.train("offline", [paths, *OFFLINE, *small, "eval.episodes=0"], tmp_path / "run")
    policy = distrl.load(tmp_path / "run")
    assert policy.evaluate(1, game="pong", cores=1)["scores"] == {"pong": 0}
    monkeypatch.setattr(AtariTask, "make_envs", None)  # the refusal comes before any play
    with pytest.raises(distrl.InputError, match="bank_heist's data was played on the ROM of"):
        policy.evaluate(1, cores=1)
