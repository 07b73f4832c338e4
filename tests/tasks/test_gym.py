from collections import Counter

import gymnasium
import numpy as np
import pytest

from distrl.config.schema import Env
from distrl.experience import TERMINATED
from distrl.tasks.gym import envs as gym
from distrl.tasks.gym.lake import Lake, LakeSimulator
from distrl.tasks.lookup import describe, make_task
from distrl.tasks.vector import MultiGameVectorEnv


@pytest.mark.parametrize(
    ("game", "kind", "size", "actions"),
    [
        ("cartpole-v1", "vector", 4, 2),
        ("FrozenLake8x8-v1", "discrete", 64, 4),
        ("Blackjack-v1", "fields", 1, 2),
    ],
)
def test_spaces(game, kind, size, actions):
    spec = describe(Env(games=game))
    assert (spec.kind, spec.size, spec.actions) == (kind, size, (actions,))


def test_shifted_spaces_count_from_0_and_an_ending_step_keeps_its_own_state():
    config = Env(games="tests.gyms:Shifted-v0")
    envs = MultiGameVectorEnv(make_task(config), [0], 2, np.random.default_rng(0))
    step, episodes = envs.step(np.array([0, 1]))
    assert step.frames.tolist() == [1, 1] and step.observations.tolist() == [[0], [0]]
    assert step.ends.tolist() == [TERMINATED] * 2
    assert [episode.score for episode in episodes.values()] == [1, 0]


def test_an_env_with_no_limit_gets_the_one_that_is_set():
    env = gym.make("CliffWalking-v1", Env(max_frames=20))
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(5)] == [False] * 4 + [True]


@pytest.mark.parametrize(
    ("game", "slippery", "value", "success"),
    [
        ("FrozenLake-v1", False, 0.9510, 1),
        ("FrozenLake-v1", True, 0.5420, 0.7402),
        ("FrozenLake8x8-v1", True, 0.4146, 0.8630),
    ],
)
def test_dynamic_programming_gives_the_known_values(game, slippery, value, success):
    lake = Lake.of(gymnasium.make(game, is_slippery=slippery))
    q = lake.optimal_q(0.99)
    assert (q[0].max(), lake.success_rate(q)) == pytest.approx((value, success), abs=5e-5)


def test_the_simulator_and_gymnasium_end_episodes_alike_and_as_computed():
    real = gymnasium.make("FrozenLake-v1")
    lake = Lake.of(real)
    q = lake.optimal_q(0.99)

    def endings(env):
        env.reset(seed=0)
        found = Counter()
        for _ in range(2000):
            state, ended = env.reset()[0], False
            while not ended:
                state, reward, terminated, truncated, _ = env.step(int(q[state].argmax()))
                ended = terminated or truncated
            found[reward, terminated] += 1 / 2000
        return found

    ours, theirs = endings(LakeSimulator(lake)), endings(real)
    assert dict(ours) == pytest.approx(dict(theirs), abs=0.04)
    assert theirs[1, True] == pytest.approx(lake.success_rate(q), abs=0.03)
