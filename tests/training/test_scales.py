"""With no settings, rewards and inputs of any size are learnt, in the env's own units."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import distrl
from distrl.tasks.gym.lake import Lake
from tests.support import log_of, scalars_of


class Quiz(gymnasium.Env):
    """One step. Action 1 pays if the first input is above its mean. The other inputs are noise."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(-np.inf, np.inf, (3,))
    MEANS, SPREADS = np.array([5e-3, 1e5, 7]), np.array([1e-4, 1e4, 0])

    def __init__(self, reward=1.0):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.z = self.np_random.uniform(-1, 1, 3)
        return np.float32(self.MEANS + self.SPREADS * self.z), {}

    def step(self, action):
        reward = self.reward if action == (self.z[0] > 0) else -self.reward
        return np.float32(self.MEANS), reward, True, False, {}


class Gamble(gymnasium.Env):
    """Action 0 pays 1. Action 1 pays `usual`, but `rare` once in 100, from step `after` on."""

    action_space, observation_space = spaces.Discrete(2), spaces.Discrete(1)

    def __init__(self, usual, rare, after=0):
        self.usual, self.rare, self.after, self.steps = usual, rare, after, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.steps += 1
        is_rare = self.steps > self.after and self.np_random.random() < 0.01
        return 0, (self.rare if is_rare else self.usual) if action else 1, True, False, {}


gymnasium.register("Quiz-v0", Quiz)
gymnasium.register("Gamble-v0", Gamble)


def train(run_dir, game, kwargs, steps, *overrides):
    settings = [f"env.games={game}", f"env.kwargs={kwargs}", f"run.steps={steps}", *overrides]
    distrl.train("cartpole", ["run.driver=local", "learner.device=cpu", *settings], run_dir)
    assert "widen the range" not in log_of(run_dir)
    return distrl.load(run_dir)


@pytest.mark.parametrize(
    ("head", "reward"),
    [
        *[("hl_gauss", 1e-6), ("hl_gauss", 1e6), ("mse", 1e-6), ("mse", 1e6)],
        *[("two_hot", 1e6), ("one_hot", 1e-6), ("c51", 1e-6), ("softmax_mse", 1e6)],
    ],
)
def test_every_head_learns_at_any_scale_from_raw_inputs(head, reward, tmp_path):
    policy = train(tmp_path, "Quiz-v0", {"reward": reward}, 6000, f"head.kind={head}")
    q = policy.q_values([[4.93e-3, 1e5, 7], [5.07e-3, 1e5, 7]]) / reward
    np.testing.assert_allclose(q, [[1, -1], [-1, 1]], atol=0.25)
    assert 0 < scalars_of(tmp_path)["learner/q"][-1][1] / reward < 1.2


@pytest.mark.parametrize("head", ["hl_gauss", "mse"])
@pytest.mark.parametrize(
    ("usual", "rare", "after", "best"),
    [(5, -2000, 0, 0), (5, -150, 0, 1), (0, 40, 0, 0), (2, -1e5, 200, 0)],
)
def test_a_rare_reward_counts_as_often_as_it_comes(usual, rare, after, best, head, tmp_path):
    kwargs = {"usual": usual, "rare": rare, "after": after}
    q = train(tmp_path, "Gamble-v0", kwargs, 10_000, f"head.kind={head}").q_values(0)
    assert q.argmax() == best
    assert not any(share for _, share in scalars_of(tmp_path)["learner/clamped_share"])
    if not after:  # else most of what it has seen is from before the change
        assert abs(q[1] - (0.99 * usual + 0.01 * rare)) < 0.008 * abs(rare)


def test_the_default_head_solves_a_sparse_maze(tmp_path):
    policy = train(tmp_path, "FrozenLake-v1", {"is_slippery": False}, 20_000)
    lake = Lake.of(gymnasium.make("FrozenLake-v1", is_slippery=False))
    assert lake.success_rate(policy.q_values(range(16))) == 1


def test_a_range_that_the_user_set_is_in_the_envs_units_and_clamping_is_named(tmp_path):
    settings = ["env.games=Quiz-v0", "env.kwargs.reward=50", "head.v_min=-5", "head.v_max=5"]
    distrl.train("cartpole", ["run.driver=local", "run.steps=3000", *settings], tmp_path)
    assert log_of(tmp_path).count("widen the range") == 1
    assert np.abs(distrl.load(tmp_path).q_values(Quiz.MEANS)).max() < 5
