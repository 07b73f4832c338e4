"""The making of a task's own data, with Wordle's in small chunks."""

import asyncio
import json
import signal
import subprocess
import sys
import time
from itertools import count

import pytest

import distrl
from distrl.config.loading import load_config
from distrl.datasets.dataset import Dataset
from distrl.runtime.local_pool import LocalPool
from distrl.runtime.pool import Lost
from distrl.runtime.signals import StopRequest
from distrl.tasks.wordle import task as wordle
from distrl.training.launch import train_until
from distrl.training.make_dataset import make_dataset
from tests.support import ROOT, log_of, summary_of
from tests.wordle import TINY

SETTINGS = [*TINY, "data.size=230", "run.steps=2", "eval.episodes=0"]
KILLED = """
import os, signal, sys, time
from distrl.cli import main
from distrl.tasks.wordle import task
from distrl.training import making

def make_data(self, chunk, plain=task.WordleTask.make_data):
    if chunk.seed[1] >= 120:
        making._SAVE_SECONDS = 1000  # so that files are written which no manifest lists
    if chunk.seed[1] == 220:
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
    return plain(self, chunk)

task._CHUNK_GAMES, making._SAVE_SECONDS, task.WordleTask.make_data = 20, 0, make_data
main()
"""


@pytest.fixture(scope="module", autouse=True)
def small_chunks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wordle, "_CHUNK_GAMES", 20)
        yield


@pytest.fixture(scope="module")
def straight(small_chunks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("straight")
    assert make(folder)
    assert Dataset(folder).info()["games"]["wordle"]["episodes"] == 230
    return folder


def make(folder, *overrides, stop=None):
    return make_dataset("wordle", [*SETTINGS, *overrides], folder, None, stop or StopRequest(), str)


def files(folder):
    paths = [folder / "dataset.json", *folder.glob("*.safetensors")]
    return {path.name: path.read_bytes() for path in paths}


def rows(folder):
    return Dataset(folder).info()["transitions"]


def before_chunks(patch, action):
    """Calls `action` with each chunk's number, before it is made. Returns those numbers."""
    plain, made = wordle.WordleTask.make_data, []

    def make_data(task, chunk):
        made.append(chunk.seed[1] // 20)
        action(made[-1])
        return plain(task, chunk)

    patch.setattr(wordle.WordleTask, "make_data", make_data)
    return made


def stop_at_chunk_5(number):
    if number == 5:
        signal.raise_signal(signal.SIGINT)


def test_a_stopped_making_goes_on_to_the_same_files(straight, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        before_chunks(patch, stop_at_chunk_5)
        assert not make(tmp_path)
    kept, made = rows(tmp_path), before_chunks(monkeypatch, str)
    assert 0 < kept < 230 and make(tmp_path) and files(tmp_path) == files(straight)
    assert make(tmp_path) and made == list(range(kept // 20, 12))


def test_a_killed_making_goes_on_to_the_same_files(straight, tmp_path):
    command = [sys.executable, "-c", KILLED, "dataset", "make", "wordle", *SETTINGS]
    killed = subprocess.run([*command, "--out", tmp_path], cwd=ROOT, capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert 0 < rows(tmp_path) < 20 * len([*tmp_path.glob("*.safetensors")])
    assert make(tmp_path) and files(tmp_path) == files(straight)


def test_two_makers_on_ray_make_the_same_files(straight, tmp_path):
    assert make(tmp_path, "run.driver=ray", "actors.count=2")
    assert files(tmp_path) == files(straight)


def test_makers_that_die_or_finish_out_of_turn_change_nothing(straight, tmp_path, monkeypatch):
    submit, calls, said = LocalPool.submit, count(), []

    def faulty(pool, handle, method, args, done):
        number = next(calls) if method == "make" else -1
        if number in (1, 6, 13):
            asyncio.get_running_loop().call_later(0.02, done, Lost("a test"))
        else:
            submit(pool, handle, method, args, done)

    monkeypatch.setattr(LocalPool, "submit", faulty)
    monkeypatch.setattr("distrl.training.make_dataset.maker_count", lambda *_: 3)
    assert make_dataset("wordle", SETTINGS, tmp_path, None, StopRequest(), said.append)
    assert files(tmp_path) == files(straight) and sum("restarting" in line for line in said) == 3


def test_other_files_settings_or_words_are_refused_and_nothing_is_lost(straight, tmp_path):
    before = files(straight)
    for setting in ("data.size=300", "run.seed=1", "env.kwargs.players=greedy"):
        with pytest.raises(distrl.InputError, match=r"holds data made with .* cannot change"):
            make(straight, setting)
    assert files(straight) == before
    (words := tmp_path / "words").write_text("crane sloth")
    with pytest.raises(distrl.InputError, match="is not empty"):
        make(tmp_path)
    with pytest.raises(distrl.InputError, match="makes no data of its own"):
        make_dataset("cartpole", [], tmp_path / "data", None, StopRequest(), str)
    assert list(tmp_path.iterdir()) == [words]

    own = f"env.kwargs.words={words}"
    assert make(tmp_path / "data", own)
    words.write_text("crane abbey")
    with pytest.raises(distrl.InputError, match=r"a file that env\.kwargs names has changed"):
        make(tmp_path / "data", own)
    with pytest.raises(distrl.InputError, match="made with other words"):
        distrl.train("wordle", [*SETTINGS, own, f"data.paths={straight}"], tmp_path / "run")


def test_a_run_that_is_stopped_while_making_says_so_and_resumes(straight, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        before_chunks(patch, stop_at_chunk_5)
        summary = train_until(StopRequest(), "wordle", SETTINGS, tmp_path, None)
    assert summary == summary_of(tmp_path) and (summary["status"], summary["updates"]) == (
        "stopped",
        0,
    )
    assert "Stopped while making data" in log_of(tmp_path)
    assert load_config(tmp_path / "config.yaml").data.size == 230
    with pytest.raises(distrl.InputError, match=r"data\.size=230, which cannot change"):
        distrl.train("wordle", [*SETTINGS, "data.size=100"], tmp_path)
    finished = distrl.train("wordle", SETTINGS, tmp_path)
    assert finished["updates"] == 2 and finished["seconds"] > summary["seconds"]
    assert files(tmp_path / "dataset") == files(straight)

    made = before_chunks(monkeypatch, str)
    assert distrl.train("wordle", [*SETTINGS, "run.steps=3"], tmp_path)["updates"] == 3 and not made


def test_a_makers_error_fails_the_run_with_its_cause(tmp_path, monkeypatch):
    before_chunks(monkeypatch, lambda number: 1 / (number - 5))
    with pytest.raises(distrl.RunError, match="ZeroDivisionError"):
        distrl.train("wordle", SETTINGS, tmp_path)
    summary = summary_of(tmp_path)
    assert summary["status"] == "failed" and "ZeroDivisionError" in summary["error"]


def test_making_ends_at_its_share_of_the_time_over_all_launches(tmp_path, monkeypatch):
    settings = [*SETTINGS, "data.size=1e9", "run.minutes=10", "data.time_share=0.25"]
    with monkeypatch.context() as patch:
        before_chunks(patch, stop_at_chunk_5)
        train_until(StopRequest(), "wordle", settings, tmp_path, None)
    kept, path = rows(tmp_path), tmp_path / "dataset/making.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"seconds": 149}))
    before_chunks(monkeypatch, lambda _: time.sleep(0.05))
    summary = distrl.train("wordle", settings, tmp_path)
    assert summary["status"] == "finished" and 150 < summary["seconds"] < 200
    assert kept <= rows(tmp_path) < kept + 20 * 30
