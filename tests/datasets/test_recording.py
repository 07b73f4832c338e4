"""What a recording writes, and that it resumes from any of its checkpoints."""

import json
import shutil
from contextlib import closing, contextmanager

import numpy as np
import pytest

import distrl
from distrl.datasets import recorder
from distrl.datasets.dataset import Dataset
from distrl.datasets.recorder import Recorder
from distrl.experience import Segments
from distrl.storage.checkpoints import Checkpoints
from distrl.storage.sealed import sealed
from distrl.storage.stores import open_store
from distrl.storage.writer import Writer
from tests.support import ROOT

OLD_RUN = ROOT / "tests/fixtures/format-2/cartpole"
FORMAT_2 = ROOT / "tests/fixtures/dataset-2"  # the old run's first 40 segments, in 5 files


def everything(location):
    dataset = Dataset(location)
    return Segments.concatenate([dataset.read(shard) for shard in dataset.manifest.shards])


def frames(location):
    return everything(location).frames.strings()


@pytest.fixture(scope="module")
def source():
    return everything(OLD_RUN)


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(recorder, "_FILE_BYTES", 1)
    monkeypatch.setattr(recorder, "_INDEX_SHARDS", 4)


@contextmanager
def recording(store, saved=None, folder=""):
    """Yields a recorder, and a function that runs a cut's job and returns the state as stored."""
    old = Dataset(OLD_RUN).manifest
    with closing(Writer(store.location)) as writer:

        def finish(job):
            states = []
            writer.submit(lambda: states.append(job()))
            writer.drain()
            return json.loads(json.dumps(states[0]))

        yield Recorder(store, writer, folder, old.tasks, old.env, old.lookahead, saved), finish


def test_a_checkpoint_costs_the_same_however_long_the_recording(source, tmp_path):
    store, written, states = open_store(tmp_path), [], []
    write = store.write

    def count_bytes(name, data):
        if name.endswith(".json"):
            written[-1] += len(data)
        write(name, data)

    store.write = count_bytes
    with recording(store) as (made, finish):
        for start in range(0, 180, 5):
            written.append(0)
            for at in range(start, start + 5):
                made.add(source[at : at + 1])
            states.append(len(json.dumps(finish(made.cut()))))
    assert max(written[-8:]) <= max(written[:8]) + 10 and max(states[-8:]) <= max(states[:8]) + 10
    assert frames(tmp_path) == source[:180].frames.strings()


@pytest.mark.parametrize("kept", [0, 3, 4, 9])
def test_a_resume_from_an_older_checkpoint_cuts_the_dataset_back(source, kept, tmp_path):
    with recording(open_store(tmp_path)) as (made, finish):
        for at in range(20):
            if at == kept:
                older = made.cut()
            made.add(source[at : at + 1])
        state = finish(older)  # later files are already written
        finish(made.cut())
    with recording(open_store(tmp_path), state) as (made, finish):
        finish(made.cut())
        assert len(Dataset(tmp_path).manifest.shards) == kept
        for at in range(100, 106):
            made.add(source[at : at + 1])
        finish(made.cut())
    assert frames(tmp_path) == source[np.r_[:kept, 100:106]].frames.strings()
    assert Dataset(tmp_path).info()["transitions"] == 8 * (kept + 6)


def test_a_recording_of_format_1_resumes_whole(source, tmp_path):
    run = shutil.copytree(OLD_RUN, tmp_path / "run")
    state = Checkpoints(open_store(run)).peek().state["dataset"]
    with recording(open_store(run), state, "dataset/") as (made, finish):
        for at in range(5):
            made.add(source[at : at + 1])
        finish(made.cut())
    assert frames(run) == source.frames.strings() + source[:5].frames.strings()
    before, after = (Dataset(each).manifest.tallies[0] for each in (OLD_RUN, run))
    assert after == before.model_copy(update={"transitions": 1504 + 40})


def test_an_old_run_goes_on_recording(source, tmp_path):
    run = shutil.copytree(OLD_RUN, tmp_path / "run")
    summary = distrl.train(run / "config.yaml", ["run.steps=2048"], run)
    found = frames(run)
    assert 8 * len(found) == summary["env_steps"] == Dataset(run).info()["transitions"] == 2048
    assert found[: len(source)] == source.frames.strings()


def test_a_saved_dataset_of_format_2_opens(source):
    assert frames(FORMAT_2) == source[:40].frames.strings()
    assert (Dataset(FORMAT_2).info()["files"], Dataset(FORMAT_2).info()["transitions"]) == (5, 320)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_text(path.read_text().replace("[8]", "[9]")), "is damaged"),
    ],
)
def test_a_bad_index_file_is_refused_by_name(spoil, message, tmp_path):
    spoil(shutil.copytree(FORMAT_2, tmp_path / "data") / "index-000000002.json")
    with pytest.raises(distrl.InputError, match=rf"index-000000002\.json {message}"):
        Dataset(tmp_path / "data")


def test_a_later_format_is_refused_before_its_new_keys_are(tmp_path):
    fields = Dataset(FORMAT_2).manifest.model_dump(mode="json")
    fields["env"]["new"] = True
    (tmp_path / "dataset.json").write_bytes(sealed(fields | {"format": 4}))
    with pytest.raises(distrl.InputError, match="format 4, and this distrl reads up to 3"):
        Dataset(tmp_path)
