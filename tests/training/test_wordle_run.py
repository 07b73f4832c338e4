"""One small run of the wordle preset, from its data to its film."""

import av
import numpy as np
import pytest

import distrl
from distrl.analysis.video import record
from tests.wordle import TINY, colours_of

# "crown" cannot tell the others apart, and "caked" can.
WORDS = ["baked", "caked", "cakes", "crown", "drown"]


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wordle")
    (words := folder / "words.txt").write_text("\n".join(WORDS))
    settings = [*TINY, f"env.kwargs.words={words}", "env.kwargs.consistent_share=0"]
    settings += ["data.size=2000", "run.steps=300", "eval.episodes=8", "learner.cql=0.3"]
    settings += ["learner.lr=1e-2"]
    distrl.train("wordle", settings, folder / "run")
    words.unlink()  # the run keeps its words
    return distrl.load(folder / "run")


def test_it_learns_to_use_the_clues_from_players_who_ignore_them(policy):
    opening = policy.act("")
    for secret in set(WORDS) - {opening}:
        assert policy.act(f"{opening} {colours_of(opening, secret)}") == secret
    assert policy.q_values("").max() == pytest.approx(-0.8, abs=0.3)
    assert set(policy.evaluate(20)["episodes"]["wordle"]) == {0, -1}


def test_a_film_dwells_on_each_letter_and_ends_on_the_solved_board(policy, tmp_path):
    assert "10 steps of wordle, to a score of -1" in record(policy, None, tmp_path / "a.mp4", 60, 0)
    with av.open(tmp_path / "a.mp4") as movie:
        pictures = [frame.to_ndarray(format="rgb24") for frame in movie.decode(video=0)]
    second_row = pictures[-1][85:135, :320].astype(int)
    is_green = np.abs(second_row - (80, 145, 78)).max(axis=2) < 20
    assert len(pictures) == 100 and is_green.mean() > 0.7
