"""Training logs each episode's length, and the numbers in the env's `info`."""

import numpy as np
import pytest

import distrl
from tests.support import LOCAL, scalars_of
from tests.tasks.envs import Plain


class Chatty(Plain):
    """Besides useful numbers, it gives text, an array, NaN, and a new key at every step."""

    steps = 0

    def step(self, action):
        *outcome, info = super().step(action)
        self.steps += 1
        info |= {"is success": np.bool_(self.t == 5), "nested": {"t": self.t}, "text": "a"}
        info |= {"nan": np.nan, "array": np.ones(2), f"key{self.steps}": 1}
        return *outcome, info | ({"early": np.float32(2.5)} if self.t == 2 else {})

    def close(self):
        pass


@pytest.mark.parametrize("preset", ["gym", "frozenlake"])
def test_lengths_and_last_values_are_logged_under_a_bounded_number_of_tags(preset, tmp_path):
    game = f"{__name__}:Chatty"
    settings = [f"env.games={game}", "env.kwargs=null", *LOCAL, "run.steps=600", "actors.envs=1"]
    distrl.train(preset, settings, tmp_path)
    last = {tag: points[-1][1] for tag, points in scalars_of(tmp_path).items()}
    info = {tag.removeprefix(f"info/{game}/"): x for tag, x in last.items() if "info/" in tag}
    assert last[f"episode_length/{game}"] == 5 and len(info) == 256
    named = {name: value for name, value in info.items() if not name.startswith("key")}
    assert named == {"is_success": 1, "nested.t": 5, "early": 2.5}


def test_atari_games_have_lengths(atari_run):
    assert scalars_of(atari_run)["episode_length/pong"][0][1] == 250
