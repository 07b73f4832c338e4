"""What a run records of each launch, and what it makes of edited code."""

import sys
import types

import pytest

import distrl
from distrl.analysis.runs import grouped, read_runs
from distrl.config.loading import load_config
from distrl.training.code_hashes import code_hashes
from tests.support import log_of, summary_of

ENV = """
import gymnasium

class Coin(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        return 0, {}
    def step(self, action):
        from coin_rules import pay
        return 1, pay(action), True, False, {}
"""
RULES = "def pay(action): return float(action)"


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "coin.py").write_text(ENV)

    def train(rules, steps, *settings, name="run"):
        (tmp_path / "coin_rules.py").write_text(rules)
        settings = ["run.agent=tabular", "run.driver=local", f"run.steps={steps}", *settings]
        (tmp_path / "coin.yaml").write_text("env: {games: 'coin:Coin'}")
        try:
            return distrl.train(tmp_path / "coin.yaml", settings, tmp_path / name)
        finally:
            for module in ("coin", "coin_rules"):
                sys.modules.pop(module, None)

    return train


def test_edited_code_is_refused_until_it_is_accepted(train, tmp_path):
    train(RULES, 80)
    train('def pay(action):\n    """Pays."""\n    return float( action )  # only the layout', 160)
    edited = RULES + " * 2"
    for steps in (160, 240):
        with pytest.raises(distrl.InputError, match=r"code of coin_rules has.*accept_code_change"):
            train(edited, steps)
    train(edited, 240, "run.accept_code_change=true")
    launches = train(edited, 320)["launches"]
    assert [launch["changed_code"] for launch in launches] == [[], [], ["coin_rules"], []]
    assert launches[1]["changed_settings"] == {"run.steps": {"from": 80, "to": 160}}
    assert launches == summary_of(tmp_path / "run")["launches"]


def test_a_failed_run_resumes_with_mended_code(train, tmp_path):
    breaking = "calls = iter(range(200))\ndef pay(action): return 1 / (199 - next(calls))"
    train(breaking, 80)
    with pytest.raises(distrl.RunError):
        train(breaking, 800)
    assert train(RULES, 800)["launches"][-1]["changed_code"] == ["coin_rules"]
    assert "coin_rules has changed since the run failed" in log_of(tmp_path / "run")


def test_runs_with_different_code_are_not_seeds_of_one_group(train, tmp_path):
    for seed, rules in enumerate([RULES, RULES, RULES + " * 2"]):
        train(rules, 80, f"run.seed={seed}", name=f"runs/{seed}")
    groups = grouped(read_runs([tmp_path / "runs"], print))
    assert sorted(map(len, groups.values())) == [1, 2]


def test_versions_and_auto_values_are_recorded(atari_run):
    (launch,) = summary_of(atari_run)["launches"]
    assert all(launch["versions"][name] for name in ("distrl", "torch", "ale-py", "ray"))
    assert launch["auto"]["learner.precision"] in ("float32", "bfloat16")
    assert launch["auto"]["actors.envs_per_game"] and launch["code"] == {}


SCRIPT = """
import gymnasium
BUDGET, PAY, RULES, steps = 100, 1.0, {"bonus": 3}, 0
def reward(action): return PAY * action + RULES["bonus"]
class Base(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)
    @staticmethod
    def cost(): return 5
class Mine(Base):
    def __init__(self): super().__init__()
    def step(self, action):
        global steps
        steps += 1
        RULES["last"] = action
        return reward(action)
"""


@pytest.mark.parametrize("has_file", [True, False])
def test_of_a_script_or_notebook_only_what_the_run_uses_counts(has_file, monkeypatch, tmp_path):
    config = load_config("cartpole", ["env.games=__main__:Mine"])

    def hashes(text):
        path = tmp_path / f"script{len(list(tmp_path.iterdir()))}.py"
        path.write_text(text)
        monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
        exec(compile(text, path if has_file else "<cell>", "exec"), vars(main))
        before = code_hashes(config)
        main.Mine().step(1)
        assert code_hashes(config) == before
        return before

    first = hashes(SCRIPT)
    assert hashes("# a note\n\n" + SCRIPT.replace("100", "200")) == first
    edits = {"1.0": "2.0", ": 3": ": 4", "PAY *": "PAY +", "(2)": "(3)", "return 5": "return 6"}
    for old, new in edits.items():
        assert hashes(SCRIPT.replace(old, new)) != first, old
