import io
import json
import subprocess
import sys

import fsspec
import numpy as np
import pytest
import torch

import distrl
from distrl.export.exporting import export
from tests import support
from tests.support import ROOT
from tests.tasks.test_atari import wrapped

WITHOUT_DISTRL = """
import json, sys, numpy, torch
sys.modules["distrl"] = None
q_values = torch.export.load(sys.argv[1]).module()
stacks = torch.from_numpy(numpy.load(sys.argv[2]))
print(json.dumps([q_values(batch).tolist() for batch in (stacks, stacks[:1])]))
"""


def test_a_program_runs_without_distrl_at_any_batch_size(atari_run, tmp_path):
    done = support.distrl("export", atari_run, "--game", "pong", "--out", tmp_path / "pong.pt2")
    assert done.returncode == 0, done.stderr
    stacks = np.random.default_rng(0).integers(256, size=(40, 4, 84, 84), dtype=np.uint8)
    np.save(tmp_path / "stacks.npy", stacks)
    command = [sys.executable, "-c", WITHOUT_DISTRL, "pong.pt2", "stacks.npy"]
    many, one = json.loads(subprocess.check_output(command, cwd=tmp_path))
    expected = distrl.load(atari_run).q_values(stacks, "pong")
    np.testing.assert_allclose([*many, *one], [*expected, expected[0]], atol=1e-4)


@pytest.mark.parametrize(("name", "batch"), [("tabular", [14, 0]), ("cartpole", [[0.1, 0, 1, 2]])])
def test_tables_and_vector_networks_export_to_a_uri(name, batch):
    policy = distrl.load(ROOT / "tests/fixtures/format-1" / name)
    export(policy, None, "torch", "memory://a.pt2")
    with fsspec.open("memory://a.pt2") as file:
        found = torch.export.load(io.BytesIO(file.read())).module()(torch.tensor(batch))
    np.testing.assert_allclose(found, policy.q_values(batch), atol=1e-4)


@pytest.mark.parametrize(("to", "name"), [("torch", "a.ONNX"), ("onnx", "a.pt2")])
def test_a_name_that_contradicts_the_format_is_refused(to, name, lake_run, tmp_path):
    with pytest.raises(distrl.InputError, match=f"--to is {to}, but .* is named like a file for"):
        export(distrl.load(lake_run), None, to, tmp_path / name)
    assert not (tmp_path / name).exists()


def test_rllibs_env_runner_takes_the_same_actions(atari_run, tmp_path):
    import ray
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
    from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

    policy = distrl.load(atari_run)
    export(policy, "breakout", "rllib", tmp_path / "module")
    ray.tune.register_env("breakout", lambda _: wrapped("Breakout"))
    spec = RLModuleSpec.from_module(RLModule.from_checkpoint(tmp_path / "module"))
    config = DQNConfig().environment("breakout").rl_module(rl_module_spec=spec)
    (episode,) = SingleAgentEnvRunner(config=config).sample(num_timesteps=60, explore=False)
    stacks = np.stack(episode.get_observations())[:-1]
    assert list(episode.get_actions()) == policy.act(stacks, "breakout").tolist()
    q = np.stack(episode.get_extra_model_outputs("q_values"))
    np.testing.assert_allclose(q, policy.q_values(stacks, "breakout"), atol=1e-4)
    assert not ray.is_initialized()
    with pytest.raises(distrl.InputError, match="holds other files"):
        export(policy, "breakout", "rllib", tmp_path)
