"""Images get convolutions, and Dict and Tuple observations keep their parts."""

import io
import shutil

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.utils._pytree import tree_map

import distrl
from distrl.agent.encoders import make_encoder
from distrl.agent.networks import make_network
from distrl.agent.torsos.parts import conv
from distrl.analysis.video import record
from distrl.config.schema import Env, Network
from distrl.datasets.dataset import Dataset
from distrl.export.exporting import export
from distrl.export.program import to_program
from distrl.tasks.gym.parts import fields_of
from distrl.tasks.lookup import describe, make_task
from distrl.tasks.spaces import describe_space
from distrl.tasks.vector import MultiGameVectorEnv
from tests.support import LOCAL, ROOT, resolved
from tests.tasks.puzzles import Spot

SPOT = "tests.tasks.puzzles:Spot"
PARTS = [f"env.games={SPOT}", "env.kwargs.parts=true", "run.driver=local", "learner.device=cpu"]
FLATTENED = ROOT / "tests/fixtures/flattened"


@pytest.fixture(scope="module")
def parts_run(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("parts")
    distrl.train(
        "gym", [*PARTS, "run.steps=3000", "replay.warmup=500", "data.record=true"], run_dir
    )
    return run_dir


def puzzles(count, **kwargs):
    """Some observations of `Spot`, as a list and as a batch, and their right actions."""
    env = Spot(**kwargs)
    each, right = zip(*((env.reset(seed=seed)[0], env.right) for seed in range(count)), strict=True)
    return each, tree_map(lambda *parts: np.stack(parts), *each), list(right)


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        (spaces.Box(0, 1, (10, 10, 4), bool), "channels_last"),
        (spaces.Box(0, 1, (10, 10, 10), bool), "channels_last"),
        (spaces.Box(0, 1, (8, 8, 111), bool), "channels_last"),
        (spaces.Box(0, 255, (210, 160, 3), np.uint8), "channels_last"),
        (spaces.Box(0, 255, (4, 56, 56, 3), np.uint8), "channels_last"),
        (spaces.Box(0, 255, (3, 210, 160), np.uint8), "channels_first"),
        (spaces.Box(0, 255, (4, 3, 64, 64), np.uint8), "channels_first"),
        (spaces.Box(-1, 1, (17, 9, 9)), "channels_first"),
        (spaces.MultiBinary((6, 7)), "channels_first"),
        (spaces.Box(0, np.inf, (48, 64)), "channels_first"),
        (spaces.Box(-np.inf, np.inf, (30, 5)), "vector"),
        (spaces.Box(0, np.float32([range(1, 9)] * 8)), "vector"),
        (spaces.Box(0, 1, (4, 4)), "vector"),
    ],
)
def test_images_are_told_from_tables(space, kind):
    assert fields_of(describe_space(space, ""), space)[0].kind == kind


@pytest.mark.parametrize(
    ("shape", "dtype", "axes"),
    [
        ((9, 7, 3), "uint8", (2, 0, 1)),
        ((2, 5, 6, 3), "bool", (0, 3, 1, 2)),
        ((7, 9), "float64", ()),
    ],
)
def test_a_torso_gets_the_envs_pixels_channels_first(shape, dtype, axes):
    task = make_task(Env(games=SPOT, kwargs={"shape": list(shape), "dtype": dtype}))
    images = np.random.default_rng(0).integers(2, size=(3, *shape)).astype(dtype)
    encoder = make_encoder(task.spec.observation, 1, Network(standardise=False))
    found = encoder(torch.from_numpy(task.to_observations(images, 0)[0]), torch.zeros(3, dtype=int))
    expected = images.transpose(0, *(axis + 1 for axis in axes or (0, 1)))
    expected = expected.reshape(3, *encoder.shape) / (255 if dtype == "uint8" else 1)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 3, 3), (4, 10, 10), (3, 57, 42), (2, 5, 203)])
def test_every_pixel_reaches_the_features(shape):
    torch.manual_seed(0)
    torso, size = conv(Network(), shape)
    features = torso(images := torch.randn(8, *shape, requires_grad=True))
    (features * torch.randn(8, size)).sum().backward()
    assert images.grad.abs().sum(0).min() > 0


def test_an_image_of_large_floats_is_learnt_and_exported(tmp_path):
    kwargs = {"shape": [2, 12, 7], "dtype": "float32", "rows": 1}
    distrl.train("gym", [f"env.games={SPOT}", f"env.kwargs={kwargs}", *LOCAL], tmp_path)
    policy, (_, batch, right) = distrl.load(tmp_path), puzzles(8, **kwargs)
    assert policy.config.network.kind == "conv" and policy.act(batch).tolist() == right
    program = torch.export.load(io.BytesIO(to_program(policy, 0))).module()
    np.testing.assert_allclose(program(torch.tensor(batch)), policy.q_values(batch), atol=1e-4)


def test_parts_are_learnt_together_and_played_everywhere(parts_run, tmp_path):
    from ray.rllib.core.rl_module.rl_module import RLModule

    policy, (each, batch, right) = distrl.load(parts_run, trust_code=True), puzzles(12, parts=True)
    assert [policy.act(obs) for obs in each] == policy.act(batch).tolist() == right
    assert policy.evaluate(8)["scores"] == {SPOT: 1}
    assert "to a score of 1" in record(policy, None, tmp_path / "play.gif", 1, 0)
    export(policy, None, "rllib", tmp_path / "module")
    found = RLModule.from_checkpoint(tmp_path / "module").forward_inference({"obs": batch})
    np.testing.assert_allclose(found["q_values"], policy.q_values(batch), atol=1e-4)
    with pytest.raises(distrl.InputError, match="holds uint8 values"):
        policy.act(each[0] | {"image": each[0]["image"] / 256})


def test_a_recording_is_compressed_and_trains_offline_and_a_run_starts_another(parts_run, tmp_path):
    dataset, (_, batch, right) = Dataset(parts_run), puzzles(12, parts=True)
    frames = dataset.read(dataset.manifest.shards[0]).frames
    assert np.diff(frames.bounds).mean() < 5 * dataset.manifest.tasks.observation.frame_bytes
    offline = [f"data.paths={parts_run}", "run.steps=60", "eval.episodes=0"]
    tuned = [f"run.init_from={parts_run}", "run.steps=64"]
    for name, settings in {"offline": offline, "tuned": tuned}.items():
        distrl.train("gym", [*PARTS, *settings], tmp_path / name)
        assert distrl.load(tmp_path / name).act(batch).tolist() == right


class OnlyTheImage(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        assert shapes == {"image": (1, 6, 6), "rest.0": (1,), "rest.1": (3,)}
        self.layer = nn.Conv2d(1, 2, 6)

    def forward(self, parts):
        return self.layer(parts["image"]).flatten(1)


def test_a_users_torso_gets_the_parts_and_each_game_its_own_statistics():
    gymnasium.register("SecondSpot-v0", Spot)
    settings = [f"env.games={SPOT},SecondSpot-v0", f"network.kind={__name__}:OnlyTheImage"]
    config, task = resolved("gym", *PARTS, *settings)
    network = make_network(task.spec, config.network, config.head)
    obs = torch.from_numpy(task.to_observations(puzzles(16, parts=True)[1], 1)[0])
    network.encoder.measure(1, obs)
    assert network.encoder.unmeasured_games() == [0]
    parts = network.encoder(obs, second := torch.ones(16, dtype=int))
    assert parts["image"].abs().max() == pytest.approx(4) and parts["rest.0"].abs().max() < 2
    torch.testing.assert_close(
        network.only(1).predict(obs, second - 1), network.predict(obs, second)
    )


def stacked(env):
    return gymnasium.wrappers.FrameStackObservation(env, 2)


def test_wrappers_apply_innermost_first():
    wrappers = [f"{__name__}:stacked", "gymnasium.wrappers:FlattenObservation"]
    assert describe(Env(games=SPOT, wrappers=wrappers[:1])).fields[0].shape == (2, 6, 6, 1)
    assert describe(Env(games=SPOT, wrappers=wrappers[::-1])).size == 72
    envs = MultiGameVectorEnv(
        make_task(Env(games=SPOT, wrappers=wrappers)), [0], 1, np.random.default_rng(0)
    )
    assert envs.observations.sum() == 2 * 255


class OneAction(Spot):
    action_space = spaces.Discrete(1)


def turned():
    return Spot(shape=(1, 6, 6))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([f"env.games={__name__}:OneAction"], "only one action"),
        ([f"env.games={SPOT},{__name__}:turned"], r"shape \(6, 6, 1\), against .* \(1, 6, 6\)"),
        (["env.games=Taxi-v3,pong"], "one of 500 values, against Atari screens"),
        (["network.kind=conv"], "needs observations with an image"),
        ([*PARTS, "network.kind=impala"], "needs Atari frames"),
        ([*PARTS, "run.agent=tabular"], "a Q-table needs"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(distrl.InputError, match=message):
        resolved("gym", *settings)


def test_a_run_that_flattened_its_observations_goes_on_so(tmp_path):
    run = shutil.copytree(FLATTENED / "parts", tmp_path / "run")
    policy = distrl.load(run, trust_code=True)
    q = policy.q_values(Spot(parts=True).reset(seed=0)[0])
    np.testing.assert_allclose(q, [0.455255, 0.317112], atol=1e-5)
    assert len(policy.evaluate(2)["episodes"][SPOT]) == 2
    offline = [f"data.paths={run}", "run.steps=2", "eval.episodes=0"]
    for name, settings in {
        "offline": offline,
        "tuned": [f"run.init_from={run}", "run.steps=64"],
        "run": ["run.steps=800", "data.record=true", "run.accept_code_change=true"],
    }.items():
        distrl.train("cartpole", [*PARTS, *settings], tmp_path / name)
        assert distrl.load(tmp_path / name).spec == policy.spec


def test_a_table_that_knew_no_masks_goes_on_so(tmp_path):
    run = shutil.copytree(FLATTENED / "taxi", tmp_path / "run")
    assert distrl.train(run / "config.yaml", ["run.steps=1200"], run)["env_steps"] == 1200
    assert distrl.load(run).evaluate(1)["scores"]["Taxi-v3"] < 0
