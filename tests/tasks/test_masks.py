"""An env's mask of legal actions is obeyed. `Gates` raises an error at any illegal action."""

import io

import gymnasium
import numpy as np
import pytest
import torch

import distrl
from distrl.agent.exploration import Explorer
from distrl.analysis.video import record
from distrl.config.schema import Env
from distrl.export.program import to_program
from distrl.tasks.lookup import describe, make_task
from distrl.tasks.vector import MultiGameVectorEnv
from tests.tasks.puzzles import Gates

GATES = "tests.tasks.puzzles:Gates"
SETTINGS = [f"env.games={GATES}", "run.driver=local", "learner.device=cpu", "replay.gamma=0.99"]
# State 1's forbidden actions are worth more elsewhere, so a target that ignored masks is too high.
BEST_Q = [[-np.inf, 2 + 0.99 * 2, -np.inf, 4 + 0.99 * 2], [1, 2, -np.inf, -np.inf]]


@pytest.mark.parametrize("where", ["info", "obs"])
def test_a_network_explores_learns_and_plays_within_the_mask(where, tmp_path):
    settings = [f"env.kwargs.where={where}", "explore.repeat=4", "explore.end=0.5"]
    settings += ["run.steps=4000", "replay.warmup=500", "replay.n_step=1"]
    distrl.train("gym", [*SETTINGS, *settings], tmp_path)
    policy, masks = distrl.load(tmp_path, trust_code=True), Gates.MASKS[:2]
    assert policy.evaluate(2)["scores"] == {GATES: 6}
    if where == "info":
        np.testing.assert_allclose(policy.q_values([0, 1], mask=masks), BEST_Q, atol=0.4)
        assert policy.act(0, mask=[0, 1, 0, 0]) == 1 and np.isfinite(policy.q_values(0)).all()
        assert "score of 6" in record(policy, None, tmp_path / "play.gif", 1, 0)
        return
    obs = {"action_mask": masks, "state": np.arange(2)}
    np.testing.assert_allclose(policy.q_values(obs), BEST_Q, atol=0.4)
    program = torch.export.load(io.BytesIO(to_program(policy, 0))).module()
    found = program({key: torch.tensor(part) for key, part in obs.items()})
    np.testing.assert_allclose(found, policy.q_values(obs), atol=1e-4)


class Costly(Gates):
    """Every reward is negative, so the zeros of actions that are never tried look best."""

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, -reward, *rest


def test_a_table_obeys_masks_in_its_targets_online_and_offline(tmp_path):
    settings = [f"env.games={__name__}:Costly", "env.kwargs=null", "run.driver=local"]
    settings += ["run.steps=400", "tabular.lr=1"]
    distrl.train("frozenlake", [*settings, "data.record=true"], tmp_path / "online")
    distrl.train("frozenlake", [*settings, f"data.paths={tmp_path / 'online'}"], tmp_path / "off")
    for name in ("online", "off"):
        policy = distrl.load(tmp_path / name, trust_code=True)
        np.testing.assert_allclose(policy.q_values([0, 1]), [[0, -2.99, 0, -4.99], [-1, -2, 0, 0]])
    assert "score of -3" in record(policy, None, tmp_path / "play.gif", 1, 0)


def test_random_actions_are_even_over_the_legal_ones_and_are_held_only_while_legal():
    explorer, ones = Explorer(np.full(3000, 4), 1000, np.random.default_rng(0)), np.ones(3000)
    first = explorer.act(0 * ones, ones, np.tile([True, False, True, True], (3000, 1)))
    second = explorer.act(0 * ones, ones, np.tile([True, True, False, True], (3000, 1)))
    np.testing.assert_allclose(np.bincount(first.astype(int)), [1000, 0, 1000, 1000], atol=90)
    assert 2 not in second and (second == first)[first != 2].mean() > 0.99


class Wide(gymnasium.Env):
    """It has more actions than `Gates`, and gives a `mask` only after its first step."""

    action_space, observation_space = gymnasium.spaces.Discrete(6), gymnasium.spaces.Discrete(3)

    def __init__(self, mask=(1, 0, 0, 0, 0, 1)):
        self.mask = mask

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, 0.0, False, False, {"action_mask": self.mask}


def test_games_of_other_widths_share_a_run_and_a_missing_mask_allows_everything():
    task = make_task(Env(games=[GATES, f"{__name__}:Wide"]))
    envs = MultiGameVectorEnv(task, [0, 1], 1, np.random.default_rng(0))
    legal = task.spec.observation.action_masks(envs.observations[:, 0])  # a view
    assert legal.tolist() == [[0, 1, 0, 1, 0, 0], [1] * 6]
    envs.step(np.array([1, 2]))
    assert legal.tolist() == [[1, 1, 0, 0, 0, 0], [1, 0, 0, 0, 0, 1]]


def test_unsound_masks_are_named():
    with pytest.raises(distrl.InputError, match=r"has 6 actions.*shape \(2,\)"):
        describe(Env(games=f"{__name__}:Wide", kwargs={"mask": [1, 1]}))
    env = make_task(Env(games=f"{__name__}:Wide", kwargs={"mask": [0] * 6})).make_single_env(0)
    env.reset()
    with pytest.raises(distrl.RunError, match="no legal action"):
        env.step(0)
