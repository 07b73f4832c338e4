import av
import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import distrl
from distrl.analysis.panel import Panel, Prediction
from distrl.analysis.video import record
from tests import support


def test_a_gif_and_an_mp4_show_the_same_play(atari_run, tmp_path):
    options = "--game", "Pong", "--seconds", 2, "--out", tmp_path / "new/a.GIF"
    assert "30 steps of pong" in support.distrl("watch", atari_run, *options).stdout
    record(distrl.load(atari_run), "pong", tmp_path / "a.mp4", 2, seed=0)
    gif = [
        np.array(f.convert("RGB"))
        for f in ImageSequence.Iterator(Image.open(tmp_path / "new/a.GIF"))
    ]
    with av.open(tmp_path / "a.mp4") as movie:
        mp4 = [frame.to_ndarray(format="rgb24") for frame in movie.decode(video=0)]
    assert len(mp4) == 30 and len(gif) > 20 and (gif[0] != gif[-1]).any()
    assert np.abs(gif[-1].astype(int) - mp4[-1]).mean() < 4


def test_several_games_play_side_by_side(atari_run, tmp_path):
    assert "15 steps of 2 games" in record(distrl.load(atari_run), None, tmp_path / "a.mp4", 1, 0)
    with av.open(tmp_path / "a.mp4") as movie:
        frames = [frame.to_ndarray(format="rgb24") for frame in movie.decode(video=0)]
    assert len(frames) == 15
    screens = np.split(frames[-1][-210:], 2, axis=1)
    for screen, game in zip(screens, ("Breakout", "Pong"), strict=True):
        with gymnasium.make(f"ale_py:ALE/{game}-v5") as env:
            env.reset(seed=0)
            expected = [env.step(0)[0] for _ in range(14)][-1]
        assert np.abs(screen.astype(int) - expected).mean() < 8


def test_the_histograms_are_those_behind_the_q_values(atari_run):
    policy = distrl.load(atari_run)
    stack = torch.randint(256, (4, 84, 84), generator=torch.manual_seed(0)).byte().numpy()
    q, values, chances = policy.network.histograms(stack, policy.index("breakout"))
    np.testing.assert_allclose(
        [q, chances @ values], [policy.q_values(stack, "breakout")] * 2, atol=1e-5
    )


def test_a_higher_value_is_drawn_further_right_with_or_without_bins():
    def rightmost(*prediction):
        screen = np.zeros((210, 160, 3), np.uint8)
        picture = Panel(["a"], True).draw(screen, "", Prediction(*map(np.array, prediction)), 0)
        return np.flatnonzero((picture[100, :630] == (255, 176, 46)).all(axis=1)).max()

    values = [-1, -0.5, 0, 0.5, 1]
    assert (
        rightmost([-0.5], values, [[0, 1, 0, 0, 0]])
        < 520
        < rightmost([0.5], values, [[0, 0, 0, 1, 0]])
    )
    assert rightmost([0.25]) < rightmost([0.75])


def test_bad_input(atari_run, tmp_path):
    policy = distrl.load(atari_run)
    for game, out, seconds, message in [
        ("pong", "a.avi", 1, r"\.gif or \.mp4"),
        ("pong", "a.gif", 1e6, "at most 300"),
        ("qbert", "a.gif", 1, "does not play"),
    ]:
        with pytest.raises(distrl.InputError, match=message):
            record(policy, game, tmp_path / out, seconds, 0)
    assert not list(tmp_path.iterdir())


def test_only_legal_actions_have_rows_and_of_many_only_the_best_and_the_chosen():
    few, many = Panel(list("abc"), False), Panel([str(n) for n in range(100)], False)
    assert few.rows(np.array([0, -np.inf, 1]), 2) == {0: 0, 2: 2}
    q = np.where(np.arange(100) < 95, np.arange(100.0), -np.inf)
    assert list(many.rows(q, 3).values()) == [*range(94, 85, -1), 3]
    prediction = Prediction(q, np.array([0, 100]), np.full((100, 2), 0.5))
    picture = many.draw(np.zeros((8, 8, 3), np.uint8), "", prediction, 94)
    chosen_rows = np.flatnonzero((picture == (255, 176, 46)).all(axis=2).any(axis=1))
    assert chosen_rows.max() < 70
