"""One small run of the wordle preset, from its data to its film."""

import av
import numpy as np
import pytest

import distrl
from distrl.agent.networks import sketch_network
from distrl.analysis.video import record
from tests.support import resolved, scalars_of, summary_of
from tests.wordle import TINY, colours_of

# The players guess either word at random. The best play wins by its second guess.
WORDS = ["baked", "crown"]


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wordle")
    (words := folder / "words.txt").write_text("\n".join(WORDS))
    settings = [*TINY, f"env.kwargs.words={words}", "env.kwargs.consistent_share=0"]
    settings += ["data.size=2000", "run.steps=250", "eval.episodes=8", "learner.cql=0.3"]
    distrl.train("wordle", settings, folder / "run")
    words.unlink()  # the run keeps its words
    return folder / "run"


@pytest.fixture(scope="module")
def policy(run_dir):
    return distrl.load(run_dir)


def test_it_learns_to_use_the_clues_from_players_who_ignore_them(policy):
    opening = policy.act("")
    (secret,) = set(WORDS) - {opening}
    assert policy.act(f"{opening} {colours_of(opening, secret)}") == secret
    assert policy.q_values("").max() == pytest.approx(-0.5, abs=0.3)
    assert set(policy.evaluate(20, cores=1)["episodes"]["wordle"]) == {0, -1}


def test_one_guess_success_is_in_tensorboard_the_summary_and_an_evaluation(run_dir, policy):
    in_training, scalars = summary_of(run_dir)["evaluation"]["metrics"], scalars_of(run_dir)
    for metrics in (in_training, policy.evaluate(40, cores=1)["metrics"]):
        assert metrics == {"one_guess_success": 1, "one_guess_ceiling": 1}
    assert all(scalars[f"eval/{name}"][-1] == (250, 1) for name in in_training)


def test_the_papers_network_has_about_125_million_parameters():
    config, task = resolved("paper-wordle")
    network = sketch_network(task.spec, config.network, config.head)
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(125e6, rel=0.02)


def test_a_film_dwells_on_each_letter_and_ends_on_the_solved_board(policy, tmp_path):
    films = (record(policy, None, tmp_path / "a.mp4", 60, seed) for seed in range(20))
    assert any("10 steps of wordle, to a score of -1" in said for said in films)  # the last filmed
    with av.open(tmp_path / "a.mp4") as movie:
        pictures = [frame.to_ndarray(format="rgb24") for frame in movie.decode(video=0)]
    second_row = pictures[-1][85:135, :320].astype(int)
    is_green = np.abs(second_row - (80, 145, 78)).max(axis=2) < 20
    assert len(pictures) == 100 and is_green.mean() > 0.7
