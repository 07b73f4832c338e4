"""A policy and its exports take the env's own observations, and give its own actions."""

import io
from dataclasses import asdict

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from pydantic import TypeAdapter, ValidationError
from torch.utils._pytree import tree_map

import distrl
from distrl.agent.encoders import make_encoder
from distrl.agent.torsos.parts import Joined
from distrl.config.schema import Env, Network
from distrl.export.exporting import export
from distrl.export.program import to_program
from distrl.tasks.gym.frames import frame_maker
from distrl.tasks.lookup import describe, make_task
from distrl.tasks.spec import TaskSpec
from tests.support import LOCAL
from tests.tasks.envs import SPACES

SPACED = "tests.tasks.envs:Spaced"


def samples(space, count):
    space.seed(0)
    each = [space.sample() for _ in range(count)]
    return each, concatenate(space, each, create_empty_array(space, count))


@pytest.mark.parametrize("name", ["grid", "choices", "pair", "nested"])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_observations_are_stored_as_in_training(name, count):
    space, task = SPACES[name], make_task(Env(games=SPACED, kwargs={"space": name}))
    each, batch = samples(space, count)
    flat = np.float32([spaces.flatten(space, obs) for obs in each])
    make = frame_maker(SPACED, space, 3, task.spec.observation)
    frames = np.array([make(obs, {}, False) for obs in each], task.spec.observation.dtype)
    for given in (each, batch, flat):
        np.testing.assert_equal(task.to_observations(given, 0), (frames[:, None], False))
    for given in (each[0], flat[0]):
        np.testing.assert_equal(task.to_observations(given, 0), (frames[:1, None], True))
    encoder = make_encoder(task.spec.observation, 1, Network(standardise=False))
    encoded = encoder(torch.from_numpy(frames[:, None]), torch.zeros(count, dtype=int))
    np.testing.assert_equal(Joined()(encoded).numpy(), flat)
    for wrong in ("text", {"a": 1}, (9, 9), flat[0] * np.nan):
        with pytest.raises(distrl.InputError):
            task.to_observations(wrong, 0)


@pytest.mark.parametrize(
    ("name", "first"), [("state", -1), ("nested", -1), ("choices", 0), ("grid", 0)]
)
def test_act_and_both_exports_agree(name, first, tmp_path):
    from ray.rllib.core.rl_module.rl_module import RLModule

    settings = [f"env.games={SPACED}", "env.kwargs=null"]
    settings += [f"env.kwargs.space={name}", f"env.kwargs.first={first}"]
    if name == "state":
        distrl.train("frozenlake", [*settings, "run.driver=local", "run.steps=1000"], tmp_path)
    else:
        distrl.train("cartpole", [*settings, *LOCAL, "run.steps=700"], tmp_path)
    policy, (each, batch) = distrl.load(tmp_path), samples(SPACES[name], 7)
    q, actions = policy.q_values(batch), [policy.act(obs) for obs in each]
    assert actions == (q.argmax(1) + first).tolist() == policy.act(batch).tolist()

    tensors = tree_map(torch.as_tensor, batch)
    if name == "grid":
        tensors = tensors.float()  # not the space's own type
    program = torch.export.load(io.BytesIO(to_program(policy, 0))).module()
    found = program(tensors)
    if first:
        assert found["actions"].tolist() == actions
    np.testing.assert_allclose(found["q_values"] if first else found, q, atol=1e-4)
    if name == "state":
        assert set(actions) == {-1}
        with pytest.raises(distrl.InputError, match="from 4 to 6"):
            policy.act(3)
        with pytest.raises((IndexError, RuntimeError)):
            program(torch.tensor([3]))
    if first:
        export(policy, None, "rllib", tmp_path / "module")
        module = RLModule.from_checkpoint(tmp_path / "module")
        assert module.forward_inference({"obs": tensors})["actions"].tolist() == actions
        assert module.action_space.start == first and each[0] in module.observation_space


@pytest.mark.parametrize(
    "change", [{"counts": [10**9]}, {"starts": []}, {"dtype": "object"}, {"shape": [-1]}]
)
def test_stored_spaces_are_checked(change):
    spec = describe(Env(games=SPACED, kwargs={"space": "state"}))
    stored, adapter = asdict(spec), TypeAdapter(TaskSpec)
    assert adapter.validate_python(stored).spaces == spec.spaces
    stored["spaces"][0]["observation"].update(change)
    with pytest.raises(ValidationError):
        adapter.validate_python(stored)


def test_an_unsupported_part_is_named():
    with pytest.raises(distrl.InputError, match=r"Mission's observation\['mission'\] is a Space"):
        describe(Env(games="tests.tasks.envs:Mission"))
