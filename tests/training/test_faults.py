"""Roles lost at the most awkward moments, which real kills seldom hit."""

import asyncio
from functools import wraps

import numpy as np
import pytest

import distrl
from distrl.roles.learner import Learner
from distrl.runtime.local_pool import LocalPool
from distrl.runtime.pool import Lost
from distrl.storage.checkpoints import Checkpoints
from distrl.storage.stores import open_store
from tests.support import LOCAL


def train(run_dir, dies_in=None, at=(), overrides=()):
    """The role that gets these calls of the method dies in them."""
    submit, calls = LocalPool.submit, iter(range(1, 10**6))

    def faulty(pool, handle, method, args, done):
        if method == dies_in and next(calls) in at:
            asyncio.get_running_loop().call_soon(done, Lost("a test"))
        else:
            submit(pool, handle, method, args, done)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalPool, "submit", faulty)
        return distrl.train("frozenlake-dqn", [*LOCAL, *overrides], run_dir)


def parts(run_dir):
    return Checkpoints(open_store(run_dir)).latest(pytest.fail).parts


def test_a_learner_lost_in_the_last_save_returns_with_the_newest_weights(tmp_path):
    train(tmp_path / "steady")
    assert train(tmp_path / "lost", "state", [1])["restarts"] == 1
    np.testing.assert_equal(
        parts(tmp_path / "lost")["weights"], parts(tmp_path / "steady")["weights"]
    )


@pytest.mark.parametrize("method", ["collect", "insert", "read", "train", "weights"])
def test_the_counts_come_out_the_same_whichever_call_is_lost(method, tmp_path):
    summary = train(tmp_path, method, [3, 5])
    counts = [summary[key] for key in ("env_steps", "replay_size", "updates", "restarts")]
    assert counts == [3000, 3000, 39, 2]


def test_a_dataset_streams_on_at_once_when_its_shard_restarts(lake_run, tmp_path, monkeypatch):
    arrivals, add = [], Learner.add

    @wraps(add)
    def counting(learner, *deliveries):
        arrivals.append(sum(len(delivery.keys) for delivery in deliveries))
        return add(learner, *deliveries)

    monkeypatch.setattr(Learner, "add", counting)
    settings = [
        f"data.paths={lake_run}",
        "replay.capacity=1024",
        "run.steps=200",
        "eval.episodes=0",
    ]
    assert train(tmp_path, "insert", [8], settings)["restarts"] == 1
    assert sum(arrivals) >= 200 * 128 / 2 / 8


def test_a_run_that_a_crashing_actor_ends_is_saved(tmp_path):
    with pytest.raises(distrl.RunError, match="actor 0 keeps crashing"):
        train(tmp_path, "collect", range(10, 16))
    assert parts(tmp_path)["optimiser"]["updates"] > 0
    assert train(tmp_path)["replay_size"] == 3000
