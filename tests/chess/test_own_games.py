"""Datasets and runs that are made from the user's PGN files."""

import pytest

import distrl
from distrl.runtime.signals import StopRequest
from distrl.tasks.chess import stockfish
from distrl.training.make_dataset import make_dataset
from distrl.training.planning import plan

SMALL = ["run.driver=local", "replay.capacity=1000", "learner.batch_size=4", "eval.episodes=0"]


@pytest.fixture
def games(tmp_path):
    (folder := tmp_path / "games").mkdir()
    (folder / "a.pgn").write_text("1. e4 e5 2. Nf3 Nc6 *")
    return folder


def make(games):
    settings = [*SMALL, f"env.kwargs.pgn={games}"]
    return make_dataset("chess", settings, games.parent / "data", None, StopRequest(), print)


def test_data_does_not_go_on_from_other_files(games):
    assert make(games) and make(games)
    (games / "b.pgn").write_text("1. d4 d5 *")
    with pytest.raises(distrl.InputError, match="has changed since"):
        make(games)


def test_a_run_on_that_data_needs_stockfish_and_keeps_its_files(games, tmp_path, monkeypatch):
    make(games)
    settings = [f"data.paths={tmp_path / 'data'}", "env.kwargs.depth=2"]
    kwargs = plan("chess", settings, tmp_path / "run").config.env.kwargs
    assert kwargs == {"pgn": str(games), "depth": 2}
    monkeypatch.setenv(stockfish.VARIABLE, str(tmp_path / "missing"))
    with pytest.raises(distrl.InputError, match="is not a program"):
        plan("chess", settings, tmp_path / "run")


def test_a_run_resumes_without_the_files(games, tmp_path):
    settings = [*SMALL, f"env.kwargs.pgn={games}"]
    distrl.train("chess", [*settings, "run.steps=1"], tmp_path / "run")
    games.rename(tmp_path / "moved")
    assert distrl.train("chess", [*settings, "run.steps=2"], tmp_path / "run")["updates"] == 2
