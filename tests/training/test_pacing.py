import pytest

from distrl.config.schema import Replay
from distrl.replay.limiter import least_window
from distrl.training.pacing import Pacing


def pacing(timed=True, clock=float, **settings):
    return Pacing(Replay(samples_per_step=4, **settings), 256, 128, timed, clock)


def test_calls_start_small_and_grow_to_four_tenths_of_a_second():
    paced = pacing()
    assert (paced.updates, paced.segments_per_env) == (1, 1)
    paced.note_training(25_600, 1)
    paced.note_rollout(3200, 1, actors=1)
    assert (paced.updates, paced.segments_per_env * 128) == (40, 1280)
    assert paced.window == pytest.approx(least_window(4, 1280, 256) + 25_600 * 2)


def test_rollouts_lengthen_so_that_many_actors_do_not_swamp_the_driver():
    paced = pacing()
    paced.note_training(10**8, 1)
    paced.note_rollout(2500, 1, actors=400)
    assert 400 * 2500 / (paced.segments_per_env * 128) == pytest.approx(100, rel=0.02)


def test_a_rollout_always_fits_a_window_that_the_user_set():
    paced = pacing(window=2000)
    paced.note_training(10**6, 1)
    paced.note_rollout(10**5, 1, actors=1)
    assert least_window(4, paced.segments_per_env * 128, 256) <= paced.window == 2000


def test_weights_keep_to_ten_megabytes_a_second():
    times = iter([0, 4.9, 5])
    paced = pacing(clock=lambda: next(times))
    paced.note_weights(50_000_000)
    assert [paced.weights_due, paced.weights_due] == [False, True]


def test_untimed_sizes_ignore_the_clock():
    paced = pacing(timed=False)
    paced.note_training(10**6, 1)
    paced.note_rollout(10**5, 1, actors=9)
    paced.note_weights(10**9)
    assert (paced.updates, paced.segments_per_env, paced.window) == (2, 1, 768)
    assert paced.weights_due
