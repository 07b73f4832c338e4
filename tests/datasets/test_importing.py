import gzip
import json
import subprocess
import sys
from types import SimpleNamespace

import cv2
import gymnasium
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import distrl
from distrl.config.schema import Replay
from distrl.datasets.dataset import Dataset
from distrl.datasets.importing import import_dataset
from distrl.experience import Segments
from distrl.replay.decoding import decode
from tests import support


def transitions(location, game=0):
    """Every one-step transition, in order, and its observation's frames with the one after."""
    dataset = Dataset(location)
    segments = Segments.concatenate([dataset.read(shard) for shard in dataset.manifest.shards])
    layout, segments = dataset.manifest.tasks.observation, segments[segments.game == game]
    decoded = decode(segments, layout, Replay(n_step=1, gamma=1, clip_rewards=False))
    columns = {name: column[decoded.is_real] for name, column in decoded.columns.items()}
    starts = (decoded.bounds[:-1, None] + decoded.positions[:, :-1])[decoded.is_real]
    return SimpleNamespace(**columns), decoded.frames[starts[:, None] + range(layout.history + 1)]


def save(path, array):
    with gzip.open(path, "wb") as file:
        np.save(file, array)


def dopamine_log(folder, shard, rows, added):
    """`rows` are (shade of the frame, action, reward, terminal)."""
    shade, action, reward, terminal = np.array(rows).T
    columns = {
        "observation": np.broadcast_to(shade[:, None, None], (len(rows), 84, 84)).astype("uint8"),
        "action": action.astype("int32"),
        "reward": reward.astype("float32"),
        "terminal": terminal.astype("uint8"),
    }
    for name, column in columns.items():
        save(folder / f"$store$_{name}_ckpt.{shard}.gz", column)
    save(folder / f"add_count_ckpt.{shard}.gz", np.array(added))
    (folder / f"episode_end_indices_ckpt.{shard}.gz").write_bytes(b"a pickle, never opened")


@pytest.fixture
def logs(tmp_path):
    blank = [(0, 0, 0, 0)] * 3
    ended = [(1, 1, 0, 0), (2, 2, 1, 0), (3, 3, 1, 1)]
    timed_out = [(11, 1, 0, 0), (12, 0, 0, 0), (13, 2, 0, 0)]
    dopamine_log(tmp_path, 0, [*blank, *ended, *blank, *timed_out, *blank, (21, 1, 0, 0)], 16)
    going_on = [(22, 1, 0, 0), (23, 1, 0, 0), (24, 1, 0, 0), (25, 5, -1, 0), (26, 4, 0, 1)]
    dopamine_log(tmp_path, 1, [*going_on, *[(99, 17, 9, 0)] * 11], 16 + 5)
    return tmp_path


def test_dqn_replay_logs(logs):
    done = support.distrl(
        "dataset", "import", logs, "--out", logs / "out", "--game=Pong", "--cores=1"
    )
    assert done.stdout.splitlines()[1].split() == ["pong", "7", "1", "2.00", "2.00"]
    samples, frames = transitions(logs / "out")
    shades = frames[:, :, 0, 0].tolist()
    assert [stack[:4] for stack in shades] == [
        *([0, 0, 0, 1], [0, 0, 1, 2], [0, 1, 2, 3], [0, 0, 0, 11], [0, 0, 11, 12]),
        *([22, 23, 24, 25], [23, 24, 25, 26]),
    ]
    assert samples.discount.tolist() == [1, 1, 0, 1, 1, 1, 0]
    assert [stack[4] for stack, on in zip(shades, samples.discount, strict=True) if on] == [
        2,
        3,
        12,
        13,
        26,
    ]
    assert samples.action.tolist() == [1, 2, 3, 1, 0, 5, 4]
    assert samples.next_action.tolist() == [2, 3, -1, 0, -1, 4, -1]
    assert samples.reward.tolist() == [0, 1, 1, 0, 0, -1, 0]


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("observation", lambda p: p.write_bytes(p.read_bytes()[:-30]), "ended before"),
        ("observation", lambda p: save(p, np.zeros((16, 64, 64), "uint8")), "not uint8"),
        ("reward", lambda p: save(p, np.zeros(15, "float32")), "does not match"),
        ("reward", lambda p: save(p, np.array([{}] * 16)), "pickled"),
        ("action", lambda p: save(p, np.full(16, 6)), "actions that pong lacks"),
        ("terminal", lambda p: p.unlink(), "No such file"),
    ],
)
def test_a_bad_log_is_refused_by_name_and_leaves_nothing(logs, name, spoil, message):
    spoil(logs / f"$store$_{name}_ckpt.1.gz")
    with pytest.raises(distrl.InputError, match=rf"{name}_ckpt\.1\.gz.*{message}"):
        import_dataset(logs, logs / "out", "pong", 3)
    assert [path.name for path in logs.glob("out/*")] == [".lock"]


def test_an_import_overwrites_nothing(logs):
    with pytest.raises(distrl.InputError, match="is not empty"):
        import_dataset(logs, logs, "pong", 3)


def ring_saves(folder, capacity, steps, saved_after):
    """Saves a ring as Dopamine fills it. Step k has shade k, and episodes last 20 steps."""
    ring, added, shard = [(255, 17, 9, 1)] * capacity, 0, 0  # not yet written
    for step in range(1, steps + 1):
        blank = [(0, 0, 0, 0)] * 3 if step % 20 == 1 else []
        for row in [*blank, (step, step % 6, step, step % 20 == 0)]:
            ring[added % capacity], added = row, added + 1
        if (count := saved_after(step, added)) is not None:
            dopamine_log(folder, shard, ring, count)
            shard += 1


def steps_in(folder):
    """The steps that an import of `ring_saves` finds, once each one's contents are checked."""
    import_dataset(folder, folder / "out", "pong", 3)
    samples, frames = transitions(folder / "out")
    steps = samples.reward.astype(int)
    shades = steps[:, None] + np.arange(-3, 2)
    expected = np.where(shades > (steps[:, None] - 1) // 20 * 20, shades, 0)
    np.testing.assert_array_equal(frames[:, :4, 0, 0], expected[:, :4])
    np.testing.assert_array_equal(samples.discount, goes_on := steps % 20 > 0)
    np.testing.assert_array_equal(frames[goes_on, 4, 0, 0], expected[goes_on, 4])
    np.testing.assert_array_equal(samples.action, steps % 6)
    return steps.tolist()


def test_a_checkpoint_that_has_wrapped_is_read_whole(tmp_path):
    ring_saves(tmp_path, 100, 130, lambda step, added: added if step == 130 else None)
    # The oldest row is step 43. Three rows fill the first stack, and step 130 led to no frame yet.
    assert steps_in(tmp_path) == list(range(46, 130))


def test_checkpoints_that_overlap_give_each_step_once(tmp_path):
    ring_saves(tmp_path, 100, 200, lambda step, added: added if step % 50 == 0 else None)
    at_seams = {50, 51, 52, 53, 150, 151, 152, 153}  # and none where an episode ends at a save
    assert steps_in(tmp_path) == sorted(set(range(1, 201)) - at_seams)
    save(tmp_path / "add_count_ckpt.3.gz", np.array(120))
    with pytest.raises(distrl.InputError, match="not from one run"):
        import_dataset(tmp_path, tmp_path / "other", "pong", 3)


def test_a_logs_last_save_counts_from_its_own_lap(tmp_path):
    def saved_after(step, added):  # as the logging buffer of batch_rl does
        return added if added % 100 == 99 else added % 100 if step == 190 else None

    ring_saves(tmp_path, 100, 190, saved_after)
    at_seams = {*range(84, 89), *range(172, 177)}
    assert steps_in(tmp_path) == sorted(set(range(1, 190)) - at_seams)
    import_dataset(tmp_path, tmp_path / "amidar", "amidar", 3)
    assert Dataset(tmp_path / "amidar").manifest.env.legacy_roms == ("amidar",)
    options = "--game", "amidar", "--roms", "ALE", "--cores", 1, "--out", tmp_path / "recent"
    assert support.distrl("dataset", "import", tmp_path, *options).returncode == 0
    assert Dataset(tmp_path / "recent").manifest.env.legacy_roms == ()


def minari_dataset(folder, env, monkeypatch, **options):
    """Three episodes of random play, written by Minari."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
    env.action_space.seed(0)
    episodes = []
    for seed in range(3):
        observations, steps = [env.reset(seed=seed)[0]], []
        while not (steps and any(steps[-1][2:])):
            observation, *outcome, _ = env.step(action := env.action_space.sample())
            observations.append(observation)
            steps.append((action, *outcome))
        columns = map(np.array, zip(*steps, strict=True))
        episodes.append(EpisodeBuffer(None, seed, None, np.array(observations), *columns))
    with pytest.warns(UserWarning):  # of the author and other details that we leave out
        dataset = minari.create_dataset_from_buffers("test/random-v0", episodes, env, **options)
    return folder / "test/random-v0", list(dataset.iterate_episodes())


@pytest.mark.parametrize("game", ["CartPole-v1", "FrozenLake-v1", "ALE/Breakout-v5"])
def test_a_dataset_that_minari_wrote(game, tmp_path, monkeypatch):
    env = gymnasium.make(game, max_episode_steps=20)
    folder, episodes = minari_dataset(tmp_path, env, monkeypatch)
    import_dataset(folder, tmp_path / "out", None, 3)
    samples, frames = transitions(tmp_path / "out")

    def joined(name, rows=slice(None)):
        return np.concatenate([getattr(episode, name)[rows] for episode in episodes])

    np.testing.assert_array_equal(samples.action, joined("actions"))
    np.testing.assert_array_equal(samples.reward, joined("rewards"))
    np.testing.assert_array_equal(samples.discount, ~joined("terminations"))
    for found, rows in (frames[:, -2], slice(-1)), (frames[:, -1], slice(1, None)):
        expected = joined("observations", rows)
        if expected.ndim == 4:
            grey = expected @ [0.299, 0.587, 0.114]
            expected = [
                cv2.resize(screen, (84, 84), interpolation=cv2.INTER_AREA) for screen in grey
            ]
        np.testing.assert_allclose(found, expected, atol=1.1 * (found.ndim == 3))
    (tally,) = Dataset(tmp_path / "out").manifest.tallies
    assert (tally.episodes, tally.score_sum) == (3, joined("rewards").sum())


def test_minari_is_never_left_to_make_the_env_and_a_cut_file_is_named(tmp_path, monkeypatch):
    folder, _ = minari_dataset(tmp_path, gymnasium.make("CartPole-v1"), monkeypatch)
    with pytest.raises(distrl.InputError, match="which Acrobot-v1 does not"):
        import_dataset(folder, tmp_path / "out", "Acrobot-v1", 3)
    (data := folder / "data/main_data.hdf5").write_bytes(data.read_bytes()[:2000])
    with pytest.raises(distrl.InputError, match=r"cannot read the Minari dataset .*random-v0"):
        import_dataset(folder, tmp_path / "out", None, 3)
    metadata = json.loads((path := folder / "data/metadata.json").read_text())
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(distrl.InputError, match="would run the env"):
        import_dataset(folder, tmp_path / "out", None, 3)


KILLED_IMPORT = """
import os, signal, sys
from distrl.datasets import recorder
from distrl.datasets.importing import import_dataset
from distrl.storage.folder import Folder

def write_then_die(store, name, data, write=Folder.write):
    write(store, name, data)
    if name == sys.argv[2]:
        write(store, "000000007.safetensors", data)
        open(store.location + "/.partial", "wb").close()
        os.kill(os.getpid(), signal.SIGKILL)

Folder.write, recorder._INDEX_SHARDS = write_then_die, 1
import_dataset(sys.argv[1], sys.argv[1] + "/out", "pong", 3)
"""


@pytest.mark.parametrize("last_file", ["000000001.safetensors", "dataset.json"])
def test_a_killed_import_can_be_retried_unless_the_user_has_added_files(logs, last_file):
    command = [sys.executable, "-c", KILLED_IMPORT, logs, last_file]
    assert subprocess.run(command, cwd=support.ROOT).returncode == -9
    (notes := logs / "out/notes.txt").write_text("mine")
    before = sorted(logs.glob("out/*"))
    with pytest.raises(distrl.InputError, match="is not empty"):
        import_dataset(logs, logs / "out", "pong", 3)
    assert sorted(logs.glob("out/*")) == before
    notes.unlink()
    import_dataset(logs, logs / "out", "pong", 3)
    assert transitions(logs / "out")[0].action.tolist() == [1, 2, 3, 1, 0, 5, 4]
    names = sorted(path.name for path in logs.glob("out/*"))
    assert names == [".lock", "000000001.safetensors", "dataset.json"]
    with pytest.raises(distrl.InputError, match="is not empty"):
        import_dataset(logs, logs / "out", "pong", 3)


def test_an_import_refuses_files_that_only_look_like_its_own(logs):
    (logs / "out").mkdir()
    (logs / "out/000000001.safetensors").write_text("mine")
    with pytest.raises(distrl.InputError, match="is not empty"):
        import_dataset(logs, logs / "out", "pong", 3)
