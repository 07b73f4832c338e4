"""A score counter that wraps still gives the points that were won."""

import numpy as np
import pytest

from distrl.config.schema import Env
from distrl.tasks.atari.emulator import Emulator
from distrl.tasks.atari.scores import score_period, unwrapped
from distrl.tasks.atari.vector_env import AtariEnvs


@pytest.mark.parametrize(
    ("game", "counter", "points"),
    [
        ("video_pinball", (48, 50, 52), 1),
        ("qbert", (89, 90, 91), 1),
        ("up_n_down", (0, 1, 2), 1),
        ("battle_zone", (29, 30), 1000),
        ("carnival", (45, 46), 10),
        ("tutankham", (26, 28), 1),
        ("solaris", (92, 93, 94), 10),
    ],
)
def test_a_counter_that_returns_to_zero_gives_the_last_points(game, counter, points):
    env = Emulator(game, Env(sticky=0), 0)
    for _ in range(15):
        env.receive()
    for digits in (0x99, 0):
        for address in counter:
            env._ale.setRAM(address, digits)
        (reward,) = env.receive().rewards
    assert reward == points


def test_the_vector_env_unwraps_too(monkeypatch):
    envs = AtariEnvs("qbert", Env(), np.arange(2), 1)
    envs.send(np.zeros(2, int))
    observations, _, *rest = envs._envs.recv()  # ALE's vector env gives no access to RAM
    monkeypatch.setattr(envs._envs, "recv", lambda: (observations, np.array([-999_975, 25]), *rest))
    assert envs.receive().rewards.tolist() == [25, 25]


def test_real_penalties_stay():
    assert unwrapped(np.array([-16_000]), score_period("skiing")) == -16_000
