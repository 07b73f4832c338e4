import json
import pickle
import resource
import shutil
from collections import Counter
from itertools import islice

import gymnasium
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import distrl
from distrl.datasets import recorder
from distrl.datasets.dataset import Dataset
from distrl.datasets.stream import Stream
from distrl.experience import Segments
from distrl.replay import files
from distrl.storage.tensors import checksum
from distrl.tasks.gym.lake import Lake
from tests import support
from tests.support import LOCAL, ROOT, damages, resolved, scalars_of, summary_of

LAKE = Lake.of(gymnasium.make("FrozenLake-v1", is_slippery=False))
SAVED = ROOT / "tests/fixtures/format-2/cartpole/dataset"
OFFLINE = ["run.driver=local", "learner.device=cpu", "replay.priority_exponent=0"]


def everything(location):
    dataset = Dataset(location)
    return Segments.concatenate([dataset.read(shard) for shard in dataset.manifest.shards])


def one_pass(location, *overrides, seed=0):
    config, _ = resolved("cartpole", f"data.paths='{location}'", *overrides)
    dataset, parts = Dataset(location), []
    stream = Stream([dataset], dataset.manifest.tasks, config, seed)
    slices = stream.slices()
    while sum(map(len, parts)) < stream.segments.sum():
        parts.append(next(slices))
    return Segments.concatenate(parts)


@pytest.fixture(scope="module")
def many_files(tmp_path_factory):
    """40,000 steps in 40 files or more, recorded over two launches."""
    run_dir = tmp_path_factory.mktemp("many")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recorder, "_FILE_BYTES", 30_000)
        for steps in (20_000, 40_000):
            settings = [f"run.steps={steps}", "data.record=true", "replay.samples_per_step=0.2"]
            distrl.train("cartpole", [*LOCAL, *settings, "replay.capacity=1000"], run_dir)
    return run_dir


def test_a_recording_has_every_step_and_score(many_files, atari_run):
    info = json.loads(support.distrl("dataset", "info", many_files, "--json").stdout)
    segments, pole = everything(many_files), info["games"]["CartPole-v1"]
    assert info["transitions"] == 8 * len(set(segments.frames.strings())) == 40_000
    assert info["files"] >= 30
    # CartPole pays 1 a step, and each launch leaves 16 games unfinished.
    assert 36_000 < pole["mean_score"] * pole["episodes"] < 40_500
    assert Dataset(atari_run).info()["transitions"] == summary_of(atari_run)["env_steps"]


def test_a_pass_has_every_segment_once_well_shuffled(many_files):
    place = {blob: at for at, blob in enumerate(everything(many_files).frames.strings())}
    order = np.array([place[blob] for blob in one_pass(many_files).frames.strings()])
    assert sorted(order) == list(range(5000))
    assert abs(np.corrcoef(order, range(5000))[0, 1]) < 0.4
    assert (np.diff(order) == 1).mean() < 0.05


def test_the_fraction_and_the_noise_are_the_same_in_every_pass(many_files):
    def rewards(*overrides, seed):
        settings = ["data.fraction=0.1", "data.reward_noise=0.3", *overrides]
        segments = one_pass(many_files, *settings, seed=seed)
        return dict(zip(segments.frames.strings(), segments.rewards.tolist(), strict=True))

    first = rewards(seed=0)
    assert len(first) == 500 and first == rewards(seed=1)
    assert len(first.keys() & rewards("run.seed=1", seed=0).keys()) < 100
    noise = np.array([*first.values()]) - 1
    assert 0 <= noise.min() < noise.max() <= 0.3001 and abs(noise.mean() - 0.15) < 0.01


def test_a_table_learns_q_star_from_a_random_agents_recording(lake_run, tmp_path):
    settings = ["run.driver=local", f"data.paths={lake_run}", "run.steps=200_000", "tabular.lr=1"]
    summary = distrl.train("frozenlake", settings, tmp_path)
    assert (summary["env_steps"], summary["updates"]) == (0, 200_000)
    assert Dataset(lake_run).info()["transitions"] == 30_001
    np.testing.assert_allclose(summary["q_table"], LAKE.optimal_q(0.99), atol=1e-6)


@pytest.mark.slow
def test_a_dataset_larger_than_the_replay_streams_through_ray(lake_run, tmp_path):
    settings = [f"data.paths={lake_run},{lake_run}", "run.steps=2500", "replay.capacity=8000"]
    summary = distrl.train(
        "frozenlake-dqn", [*settings, "replay.shards=2", "eval.steps=1000"], tmp_path
    )
    assert (summary["env_steps"], summary["updates"], summary["replay_size"]) == (0, 2500, 8000)
    assert summary["scores"] == {"FrozenLake-v1": 1} and not (tmp_path / "replay").exists()
    exact, q = LAKE.optimal_q(0.99), distrl.load(tmp_path).q_values(range(16))
    assert np.abs(q - exact)[exact.any(axis=1)].mean() < 0.02
    scalars = scalars_of(tmp_path)
    assert (
        scalars["score/FrozenLake-v1"][-1] == (2500, 1) and scalars["learner/loss"][-1][0] == 2500
    )


@pytest.mark.slow
def test_sarsa_learns_the_value_of_the_logged_policy(lake_run, tmp_path):
    settings = [*OFFLINE, f"data.paths={lake_run}", "learner.targets=sarsa", "head.kind=mse"]
    for steps in (1000, 1500):  # it resumes too
        distrl.train("frozenlake-dqn", [*settings, f"run.steps={steps}"], tmp_path)
    exact = np.zeros((16, 4))
    for _ in range(500):
        exact = LAKE._backup(LAKE._reward, 0.99 * exact.mean(axis=1))
    errors = np.abs(distrl.load(tmp_path).q_values(range(16)) - exact)[exact.any(axis=1)]
    assert errors.mean() < 0.02 and exact[0].max() < 0.02  # Q* is 0.95 there


def test_games_come_from_the_datasets_or_choose_among_them(atari_run, tmp_path):
    settings = [*OFFLINE, f"data.paths='{atari_run}'", "run.steps=2", "eval.episodes=0"]
    assert distrl.train("offline", settings, tmp_path / "a")["replay_size"] == 3000
    assert distrl.load(tmp_path / "a").config.env == distrl.load(atari_run).config.env
    config, task = resolved("pong", f"data.paths='{atari_run}'")
    recorded = everything(atari_run)
    pong = Counter(recorded[recorded.game == 1].frames.strings())
    stream = Stream([Dataset(atari_run)], task.spec, config, 0)
    chosen = Segments.concatenate(list(islice(stream.slices(), 2)))
    assert Counter(chosen.frames.strings()) == pong and not chosen.game.any()
    for override, message in [
        ("env.games=qbert", "has none of env.games; it has breakout, pong"),
        ("env.games=pong,qbert", "has no qbert"),
        ("replay.n_step=20", r"the most is \d"),
        (f"data.paths={tmp_path / 'a'}", "has no dataset.json"),
    ]:
        with pytest.raises(distrl.InputError, match=message):
            distrl.train("offline", [*settings, override], tmp_path / "b")
    assert not (tmp_path / "b").exists()


def forged(folder, change):
    """A copy of a dataset whose first file is changed, with checksums to match."""
    manifest = Dataset(shutil.copytree(SAVED, folder)).manifest
    path = folder / manifest.shards[0].name
    path.write_bytes(change(path.read_bytes()))
    manifest.shards[0].sha256 = checksum(path.read_bytes())
    (folder / "dataset.json").write_bytes(manifest.to_bytes())
    return folder


def with_array(name, change):
    def changed(data):
        arrays = safetensors.numpy.load(data)
        return safetensors.numpy.save(arrays | {name: np.array(change(arrays[name].copy()))})

    return changed


def claim_a_terabyte(frames):
    frames[4:13] = [0xE0, 0, 0, 0, 0, 0, 1, 0, 0]
    return frames


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-100], "not a safetensors file"),
        (lambda _: pickle.dumps(np.zeros(3)), "not a safetensors file"),
        (lambda data: (1 << 40).to_bytes(8, "little") + data[8:], "not a safetensors file"),
        (with_array("rewards", lambda a: a[:, 1:]), "names, types or shapes"),
        (with_array("rewards", lambda a: a * np.nan), "not finite"),
        (with_array("actions", lambda a: a - 1), "action that its game lacks"),
        (with_array("game", lambda a: a + 1), "does not list"),
        (with_array("ends", lambda a: a | 8), "padding inside"),
        (with_array("ends", lambda a: a | 1), "claim another size"),
        (with_array("frame_bounds", lambda a: a[::-1]), "out of order"),
        (with_array("frames", claim_a_terabyte), "claim another size"),
    ],
)
def test_an_unsound_shard_is_refused_by_name(change, message, tmp_path):
    with pytest.raises(distrl.InputError, match=rf"000000001\.safetensors .*{message}"):
        Dataset(forged(tmp_path / "data", change)).check()


def test_a_huge_file_is_refused_under_a_memory_cap(tmp_path):
    folder = shutil.copytree(SAVED, tmp_path / "data")
    with next(folder.glob("*.safetensors")).open("ab") as file:
        file.truncate(1 << 36)
    done = support.distrl(
        *("dataset", "info", folder),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30)),
    )
    assert done.returncode == 2 and "000000001.safetensors fails its checksum" in done.stderr


@given(st.sampled_from(["dataset.json", "000000001.safetensors"]), damages)
def test_damage_is_an_error_and_never_another_sample(tmp_path_factory, name, damage):
    folder = shutil.copytree(SAVED, tmp_path_factory.mktemp("damaged") / "data")
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    try:
        found = everything(folder)
    except distrl.InputError as error:
        assert name in str(error)
    else:  # as when a byte is overwritten with itself
        np.testing.assert_equal(files.pack(0, found), files.pack(0, everything(SAVED)))
