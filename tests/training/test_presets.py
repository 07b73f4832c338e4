import gymnasium
import numpy as np
import pytest

import distrl
from distrl.config import presets
from distrl.config.grid import grid
from distrl.config.loading import load_config
from distrl.storage.directory import RunDirectory
from distrl.tasks.gym.lake import Lake
from tests.support import LOCAL

LARGE = [name for name in presets.names() if name.startswith(("paper", "atari", "dqn", "offline"))]
TRANSFORMERS = "paper-wordle", "paper-chess", "paper-robot"  # too large to update in a test
SMALL = ["replay.warmup=40", "replay.capacity=4000", "replay.samples_per_step=1", "actors.envs=1"]
SMALL += ["learner.batch_size=4", "eval.episodes=0"]
FEW_GAMES = {"atari26": "hero", "atari40": "qbert", "atari57": "pong"}
FEW_GAMES["paper-variants"] = "asteroids_m1_d3"


@pytest.mark.parametrize("preset", [name for name in LARGE if name not in TRANSFORMERS])
def test_the_large_presets_start_and_update(preset, atari_run, tmp_path, monkeypatch):
    save, saved = RunDirectory.save, {}

    def save_in_memory(directory, state, parts, cuts):  # a ResNet's checkpoint is a gigabyte
        saved.update(parts)
        return save(directory, state, {}, cuts)

    monkeypatch.setattr(RunDirectory, "save", save_in_memory)
    settings = [f"env.games={FEW_GAMES[preset]}"] if preset in FEW_GAMES else []
    if load_config(preset).offline:
        with pytest.raises(distrl.InputError, match=r"trains offline; set data\.paths"):
            distrl.train(preset, run_dir=tmp_path)
        settings += [f"data.paths='{atari_run}'", "run.steps=2"]
    summary = distrl.train(preset, [*LOCAL, *SMALL, "run.steps=48", *settings], tmp_path)
    assert summary["updates"] == 2
    # The target network still has the first weights, since no preset copies to it this soon.
    for name, weights in saved["weights"].items():
        assert np.isfinite(weights).all(), name
        if name.startswith("games."):
            assert not np.array_equal(weights, saved["target"][name]), name
    moments = [x for name, x in saved["optimiser"].items() if name.endswith(("mean", "momentum"))]
    assert len(moments) > 4 and all(moment.any() for moment in moments)  # every layer learns


@pytest.mark.parametrize("preset", [name for name in LARGE if name.startswith("paper")])
def test_every_run_of_the_papers_sweeps_is_valid_and_has_even_bins(preset):
    configs = [load_config(preset, cell) for cell in grid(preset, [], 1, []).values()]
    assert len({repr(config) for config in configs}) == len(configs) >= 4
    assert all(c.head.v_min is not None and c.head.squash is None for c in configs)


@pytest.mark.parametrize("kind", ["two_hot", "one_hot", "c51", "softmax_mse", "mse"])
@pytest.mark.slow
def test_every_head_learns_q_star(kind, tmp_path):
    settings = ["run.driver=local", "learner.device=cpu", f"head.kind={kind}", "eval.episodes=0"]
    distrl.train("frozenlake-dqn", settings, tmp_path)
    lake = Lake.of(gymnasium.make("FrozenLake-v1", is_slippery=False))
    exact, q = lake.optimal_q(0.99), distrl.load(tmp_path).q_values(np.arange(16))
    errors = np.abs(q - exact)[exact.any(axis=1)]
    assert lake.success_rate(q) == 1 and errors.mean() < 0.01 and errors.max() < 0.06
