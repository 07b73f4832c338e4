"""A run directory on S3, against a local moto server."""

import time

import pytest

import distrl
from distrl.storage.bucket import Bucket
from tests.storage.buckets import local_s3
from tests.support import LOCAL, assert_steps_rise, log_of, summary_of


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with local_s3(tmp_path_factory.mktemp("spools")) as (files, _):
        yield files


def test_a_run_trains_resumes_and_loads(s3, tmp_path):
    for steps in (1000, 2000, 3000):
        summary = distrl.train("frozenlake-dqn", [*LOCAL, f"run.steps={steps}"], "s3://runs/a")
    assert summary["replay_size"] == 3000
    s3.get("runs/a/", str(tmp_path), recursive=True)
    assert summary_of(tmp_path) == summary and log_of(tmp_path).count("Finished at") == 3
    assert len(list(tmp_path.glob("checkpoints/*"))) == 2
    assert (distrl.load("s3://runs/a").q_values(0) == distrl.load(tmp_path).q_values(0)).all()
    assert_steps_rise(tmp_path)


def test_a_beating_lock_blocks_and_a_dead_one_does_not(s3):
    with Bucket("s3://runs/b").locked():
        with (
            pytest.raises(distrl.InputError, match="another live run"),
            Bucket("s3://runs/b").locked(),
        ):
            pass
        left_behind = s3.cat_file("runs/b/.lock")
    s3.pipe_file("runs/b/.lock", left_behind)
    with (bucket := Bucket("s3://runs/b")).locked():
        bucket.write("name", b"data")
    assert bucket.names() == ["name"]


def test_a_run_that_lost_its_lock_stops_writing(s3):
    bucket = Bucket("s3://runs/c")
    with pytest.raises(distrl.RunError, match="taken the directory over"), bucket.locked():
        for _ in range(3):  # a beat may cross the first
            s3.pipe_file("runs/c/.lock", b"someone else")
            time.sleep(0.1)
        bucket.write("name", b"data")
    assert bucket.names() == [".lock"]


def test_a_missing_bucket_is_bad_input(s3):
    with pytest.raises(distrl.InputError, match="cannot use s3://absent/run"):
        distrl.train("frozenlake", ["run.driver=local"], "s3://absent/run")
