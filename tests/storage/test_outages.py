"""A bucket that refuses connections for a while, or refuses a run for good."""

import json
import threading
import time
import tracemalloc
from itertools import count

import numpy as np
import pytest
from botocore.exceptions import ClientError, EndpointConnectionError
from s3fs.errors import translate_boto_error

import distrl
from distrl.datasets.dataset import Dataset
from distrl.storage import spool, uploader
from distrl.storage.bucket import Bucket
from distrl.storage.checkpoints import Checkpoint, Checkpoints
from distrl.storage.directory import RunDirectory
from distrl.storage.remote import Remote, is_permanent
from tests.storage.buckets import local_s3
from tests.support import LOCAL, ROOT, assert_steps_rise, log_of, summary_of, until

NUMBERS = count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with local_s3(tmp_path_factory.mktemp("spools")) as files_and_proxy:
        yield files_and_proxy


@pytest.fixture
def s3(server):
    return server[0]


@pytest.fixture
def proxy(server):
    yield server[1]
    server[1].up()


@pytest.fixture
def uri(server, spools):
    return f"s3://runs/outage-{next(NUMBERS)}"


@pytest.fixture
def spools(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder := tmp_path_factory.mktemp("spools")))
    return folder


def spooled_bytes(spools):
    return sum(path.stat().st_size for path in spools.glob("*/*"))


def save(store, number):
    """Does what a run does at a checkpoint, with parts that say which one they belong to."""
    store.append("events", bytes([number]))
    checkpoints = Checkpoints(store)
    checkpoints.write(Checkpoint(number, {"n": number}, {"weights": {"w": np.full(9, number)}}))
    kept = checkpoints.prune(keep=2)
    store.write("summary.json", str(number).encode())
    return [state["n"] for state in kept]


def test_a_run_trains_through_an_outage_and_catches_up(
    s3, proxy, uri, spools, tmp_path, monkeypatch
):
    settings = [*LOCAL, "data.record=true", "run.checkpoint_seconds=0.05"]
    distrl.train("cartpole", [*settings, "run.steps=1024"], uri)
    save_checkpoint, saved_at = RunDirectory.save, []

    def save_in_outage(directory, state, *rest):
        if not saved_at:
            directory.writer.drain()
            proxy.down()
        saved_at.append(state["summary"]["env_steps"])
        done = save_checkpoint(directory, state, *rest)
        if state["summary"]["status"] == "finished":
            assert directory.latest_parts(pytest.fail)  # as a restarted learner asks
            assert json.loads(s3.cat_file(f"{uri}/summary.json"))["env_steps"] < 4096
            threading.Timer(0.5, proxy.up).start()
        return done

    monkeypatch.setattr(RunDirectory, "save", save_in_outage)
    summary = distrl.train("cartpole", [*settings, "run.steps=4096"], uri)
    assert len(saved_at) > 2 and (summary["status"], summary["env_steps"]) == ("finished", 4096)
    s3.get(f"{uri}/", str(tmp_path), recursive=True)
    assert summary_of(tmp_path) == summary and log_of(tmp_path).count("Finished at") == 2
    assert len(list(tmp_path.glob("checkpoints/*"))) == 2 and not (tmp_path / ".lock").exists()
    (dataset := Dataset(tmp_path)).check()
    assert dataset.info()["transitions"] == 4096 and not any(spools.iterdir())
    assert_steps_rise(tmp_path)
    monkeypatch.setattr(RunDirectory, "save", save_checkpoint)
    assert distrl.train("cartpole", [*settings, "run.steps=4352"], tmp_path)["replay_size"] == 4352


def test_the_bucket_is_sound_at_every_moment_and_gets_no_superseded_checkpoint(
    s3, proxy, uri, monkeypatch
):
    with (store := Bucket(uri)).locked():
        for number in (1, 2):
            save(store, number)
    put, sent, seen = Remote.put, [], []

    def put_and_look(remote, name, data):
        put(remote, name, data)
        if name != ".lock":
            sent.append(name)
            outside = Checkpoints(Bucket(uri))
            complete = [outside.read(n).number for n in outside.numbers() if outside.is_complete(n)]
            seen.append((max(complete), len(s3.cat_file(f"{uri}/events"))))

    monkeypatch.setattr(Remote, "put", put_and_look)
    with store.locked():
        store.append("events", b"")
        store.flush()
        proxy.down()
        store.write("first", b"")
        until(lambda: store._uploader._outage)
        assert [save(store, n) for n in range(3, 21)] == [[n, n - 1] for n in range(3, 21)]
        store.append("events", b"later")
        proxy.up()
    assert all(newest <= events for newest, events in seen) and seen[-1] == (20, 25)
    folders = {int(name.split("/")[1]) for name in sent if name.startswith("checkpoints/")}
    assert folders == {1, 2, 19, 20} and sent.count("summary.json") == 1
    assert Checkpoints(store).numbers() == [19, 20]


def test_an_outage_fills_the_disk_to_its_limit_and_not_the_memory(proxy, uri, spools, monkeypatch):
    monkeypatch.setattr(spool, "MOST_BYTES", 40_500_000)
    monkeypatch.setattr(uploader, "MOST_BYTES_AHEAD", 2_000_000)
    with (store := Bucket(uri)).locked():
        proxy.down()
        tracemalloc.start()
        with pytest.raises(OSError, match=r"limit of 0\.0405 GB; the bucket is unreachable"):
            for number in range(50):
                store.write(f"replay/{number}", bytes([number]) * 1_000_000)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert spooled_bytes(spools) == 40_000_000 and peak < 15_000_000
        assert store.read("replay/7", 3) == b"\7\7\7"
        proxy.up()
    assert len(store.names("replay")) == 40


def test_a_slow_bucket_slows_the_writer_and_old_copies_are_dropped(uri, spools, monkeypatch):
    monkeypatch.setattr(uploader, "MOST_BYTES_AHEAD", 2000)
    monkeypatch.setattr(spool, "MOST_SPARE_BYTES", 2000)
    with (store := Bucket(uri)).locked():
        for number in range(20):
            store.write(f"replay/{number}", bytes([number]) * 1000)
            with store._uploader._changed:
                assert spooled_bytes(spools) <= 5000
        assert store.read("replay/0") == bytes(1000)


def test_a_file_with_no_local_copy_is_waited_for_and_never_called_missing(s3, proxy, uri):
    s3.pipe_file(f"{uri}/replay/old", b"old")
    with (store := Bucket(uri)).locked():
        proxy.down()
        with pytest.raises(FileNotFoundError):
            store.read("replay/absent")
        threading.Timer(0.5, proxy.up).start()
        assert store.read("replay/old") == b"old"


def test_a_dataset_in_a_bucket_is_waited_for_but_a_wrong_address_is_not(s3, proxy, uri):
    s3.put(f"{ROOT}/tests/fixtures/dataset-2/", uri, recursive=True)
    dataset = Dataset(uri)
    proxy.down()
    with pytest.raises(distrl.InputError, match="Could not connect"):
        Dataset(uri)
    threading.Timer(0.5, proxy.up).start()
    assert len(dataset.read(dataset.manifest.shards[0])) == 8


def test_a_bucket_that_hangs_does_not_hold_the_writer_up(uri, monkeypatch):
    monkeypatch.setattr(uploader, "MOST_BYTES_AHEAD", 10)
    monkeypatch.setattr(uploader, "SILENCE_SECONDS", 0.5)
    put, answers = Remote.put, threading.Event()
    with (store := Bucket(uri)).locked():
        monkeypatch.setattr(Remote, "put", lambda *call: answers.wait(30) and put(*call))
        started = time.monotonic()
        for number in range(1, 10):
            save(store, number)
        assert time.monotonic() - started < 10
        answers.set()
    assert Checkpoints(store).numbers() == [8, 9]


def test_the_lock_beats_again_after_an_outage(proxy, uri):
    with Bucket(uri).locked():
        proxy.down()
        time.sleep(1)
        proxy.up()
        with pytest.raises(distrl.InputError, match="another live run"), Bucket(uri).locked():
            pass


def end_in_an_outage(proxy, uri):
    store = Bucket(uri)
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(distrl.RunError, match=r"NOT saved there\. They are in .*distrl-spool"),
        store.locked(),
    ):
        save(store, 1)
        store.flush()
        proxy.down()
        patch.setattr(Remote, "patience_seconds", 0.5)
        for number in (2, 3, 4):
            save(store, number)
    time.sleep(0.5)  # for requests that were under way
    proxy.up()
    assert Checkpoints(store).numbers() == [1]


def test_a_run_that_ends_in_an_outage_fails_and_the_next_launch_uploads_its_files(
    proxy, uri, spools
):
    end_in_an_outage(proxy, uri)
    with (store := Bucket(uri)).locked():
        assert Checkpoints(store).latest(print).number == 4
    assert Checkpoints(store).numbers() == [3, 4] and store.read("events") == b"\1\2\3\4"
    assert not any(spools.iterdir())


def test_left_files_never_overwrite_a_later_launch_from_elsewhere(
    proxy, uri, spools, tmp_path, monkeypatch, caplog
):
    end_in_an_outage(proxy, uri)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with (store := Bucket(uri)).locked():
        save(store, 2)
    monkeypatch.setenv("TMPDIR", str(spools))
    with store.locked():
        assert Checkpoints(store).numbers() == [1, 2] and store.read("summary.json") == b"2"
    assert "a later launch has used" in caplog.text


def test_a_takeover_during_an_outage_gets_none_of_the_waiting_files(s3, proxy, uri):
    store = Bucket(uri)
    with pytest.raises(distrl.RunError, match="taken the directory over"), store.locked():
        proxy.down()
        save(store, 1)
        time.sleep(0.3)
        s3.pipe_file(f"{uri}/.lock", b"someone else")
        proxy.up()
    assert store.names() == [".lock"]


def s3_error(code, status):
    response = {"Error": {"Code": code, "Message": code}}
    response["ResponseMetadata"] = {"HTTPStatusCode": status}
    return translate_boto_error(ClientError(response, "PutObject"))


def test_a_lost_permission_ends_the_run_with_its_cause(uri, monkeypatch):
    put = Remote.put

    def refuse_checkpoints(remote, name, data):
        if name.startswith("checkpoints/"):
            raise s3_error("AccessDenied", 403)
        put(remote, name, data)

    monkeypatch.setattr(Remote, "put", refuse_checkpoints)
    settings = [*LOCAL, "run.steps=100_000_000", "run.checkpoint_seconds=0.05"]
    with pytest.raises(distrl.RunError, match=f"cannot write to {uri}: AccessDenied"):
        distrl.train("cartpole", settings, uri)


@pytest.mark.parametrize(
    ("error", "permanent"),
    [
        (s3_error("AccessDenied", 403), True),
        (s3_error("NoSuchBucket", 404), True),
        (s3_error("QuotaExceeded", 400), True),
        (s3_error("RequestTimeout", 400), False),
        (s3_error("TooManyRequests", 429), False),
        (s3_error("InternalError", 500), False),
        (s3_error("SlowDown", 503), False),
        (EndpointConnectionError(endpoint_url="http://127.0.0.1"), False),
    ],
)
def test_only_a_refusal_is_permanent(error, permanent):
    assert is_permanent(error) is permanent


def test_a_launch_killed_while_it_catches_up_leaves_just_the_rest(spools, monkeypatch):
    monkeypatch.setattr(spool, "MOST_SPARE_BYTES", 0)
    killed = spool.Spool("s3://runs/killed", ["old"])
    killed.write("a", b"1")
    killed.next_change()
    killed.remove("old")
    for name in "abc":
        killed.write(name, b"2")
    killed.write_journal("owner")
    for _ in range(2):
        killed.next_change()
        killed.mark_sent()
    assert not list(spool.leftovers("s3://runs/killed"))  # it is still alive
    killed.close()
    (left,) = spool.leftovers("s3://runs/killed")
    rest = [(change.name, change.data()) for change in left.changes]
    assert rest == [("b", b"2"), ("c", b"2"), ("old", None)]
