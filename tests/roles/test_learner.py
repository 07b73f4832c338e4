import multiprocessing

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from distrl.agent.losses import make_loss
from distrl.agent.network import QNetwork
from distrl.agent.optimisation import Optimisation
from distrl.errors import DivergedError
from distrl.replay.decoding import decode
from distrl.roles.learner import BufferPlan, Learner
from distrl.training import build
from tests.support import (
    assert_same_step,
    delivery,
    fed_learner,
    random_batches,
    random_play,
    resolved,
)

SETTINGS = ["env.games=freeway,boxing,pong", "actors.envs=3", "learner.batch_size=32"]
SETTINGS += ["learner.precision=float32", "learner.target_updates=3", "learner.lr=1e-4"]
SETTINGS += ["learner.optimiser=adam", "head.v_min=-3", "head.v_max=3"]


def setup(*overrides):
    config, task = resolved("pong", *SETTINGS, *overrides)
    return config, task, random_play(config, task, 4)


def test_an_update_gives_the_samples_that_it_drew_their_td_errors():
    learner = fed_learner(*setup("replay.priority_exponent=0.5"))
    game, uniform = learner._games_of(1)[0], learner._uniform(1)[0]
    index, _ = learner.sample(game, uniform)
    errors = learner.update(game, uniform)["td_error"].clamp_min(1e-4)
    leaves = learner.buffer._trees.leaves
    torch.testing.assert_close(leaves[index], errors.sqrt(), atol=1e-4, rtol=0)
    assert (leaves == 1).sum() == 96 - len(index.unique())


@pytest.mark.parametrize(("games", "batch", "at_once"), [(5, 32, 5), (57, 32, 57), (6, 30, 4)])
def test_games_get_equal_shares_in_sorted_rows(games, batch, at_once):
    names = ",".join(f"asteroids_m{mode // 2}_d{mode % 2 * 3}" for mode in range(games))
    settings = [f"learner.batch_size={batch}", f"learner.games_per_batch={at_once}"]
    config, task = resolved("pong", f"env.games={names}", "head.kind=mse", *settings)
    rows = build.learner(config, task, 0)._games_of(570).numpy()
    assert np.bincount(rows.ravel()) == pytest.approx([570 * batch / games] * games, rel=0.02)
    counts = [np.unique(each, return_counts=True)[1] for each in rows]
    assert {len(each) for each in counts} == {min(at_once, batch)} and (np.diff(rows) >= 0).all()
    assert max(map(np.ptp, counts)) <= 1


def test_a_game_s_mean_frame_is_measured_once_when_its_data_comes():
    config, task, segments = setup("network.kind=resnet_tiny", "replay.priority_exponent=0")
    learner, counts = build.learner(config, task, 0), np.zeros(3, int)
    learner.train(1, 0, delivery(segments[segments.game < 2], counts))
    first = learner.weights(0).arrays["encoder.mean_frames"]
    assert first.any(axis=(1, 2)).tolist() == [True, True, False]
    learner.train(1, 0, delivery(segments, counts))
    means = learner.weights(0).arrays["encoder.mean_frames"]
    assert (means[:2] == first[:2]).all()
    assert (learner.optimisation.target.encoder.mean_frames.numpy() == means).all()
    for game in range(3):
        decoded = decode(segments[segments.game == game], task.spec.observation, config.replay)
        newest = decoded.frames[(decoded.bounds[:-1, None] + decoded.positions[:, :-1] + 3).ravel()]
        assert np.abs(newest.mean(0) - means[game]).mean() < 0.6


def test_divergence_is_named_and_never_saved():
    learner = fed_learner(*setup("head.kind=mse", "learner.lr=1e9", "network.kind=nature"))
    with pytest.raises(DivergedError, match=r"not finite at update \d.*lower learner.lr"):
        learner.train(7, 0)
    with pytest.raises(DivergedError):
        learner.state()


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_the_sampling_and_the_loss_compile_whole_and_match_eager_updates(backend):
    config, task, segments = setup("learner.cql=0.5", "learner.batch_size=8")
    plain, fast = (fed_learner(config, task, segments) for _ in range(2))
    fast.optimisation.stack_game_layers(8, 3)  # as on a GPU
    for each in (plain, fast):
        each.measure_inputs()
    fast.compile(fullgraph=True, backend=backend)
    before = plain.weights(0).arrays
    expected, found = plain.train(4, 0), fast.train(4, 0)
    assert found.metrics == pytest.approx(expected.metrics, rel=1e-3, abs=1e-5)
    np.testing.assert_allclose(
        *(each.priorities()["priority"] for each in (fast, plain)), atol=2e-3
    )
    assert_same_step(fast.weights(0).arrays, plain.weights(0).arrays, before)


class OnlyOnDevice(TorchDispatchMode):
    """Fails on any operation with a tensor on the host. A CUDA graph could not record it."""

    operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        tensors = [x for x in tree_leaves([args, kwargs, result]) if isinstance(x, torch.Tensor)]
        assert all(tensor.is_meta or tensor.ndim == 0 for tensor in tensors), function
        self.operations += 1
        return result


@pytest.mark.parametrize(
    "overrides",
    [
        "learner.optimiser=muon learner.max_grad_norm=1 learner.cql=1 head.squash=0.5",
        "network.kind=nature head.kind=mse learner.targets=sarsa replay.priority_exponent=0",
        "network.kind=impala network.experts=2 head.kind=c51",
        "network.kind=resnet18 head.kind=two_hot learner.double=false",
        "env.games=CartPole-v1 head.kind=one_hot learner.loss=examples.auxiliary:PredictsReward",
        "env.games=FrozenLake-v1 head.kind=softmax_mse learner.optimiser=adamw",
        "learner.loss=examples.munchausen:Munchausen network.kind=examples.conditioned:Conditioned",
        "learner.loss=examples.shifts:Shifts network.kind=nature",
    ],
)
def test_a_whole_update_compiles_and_reads_nothing_on_the_host(overrides, monkeypatch):
    # The meta device has shapes and no data, so any read of a value fails.
    def fused_adam(*tensors, lr, **_):  # the meta device lacks this one kernel
        assert all(tensor.is_meta for tensor in tree_leaves([tensors, lr]))

    monkeypatch.setattr(torch, "_fused_adamw_", fused_adam)
    config, task = resolved("pong", *SETTINGS, *overrides.split())
    network = QNetwork(task.spec, config.network, config.head, torch.float32).to("meta")
    loss = make_loss(config.learner, "q_learning", network).to("meta")
    optimisation = Optimisation(network, loss, config.learner)
    learner = Learner(optimisation, config.learner, config.replay, BufferPlan(100, 3, True, 0), 0)
    game, uniform = learner._games_of(1)[0], learner._uniform(1)[0]
    with OnlyOnDevice() as mode:
        metrics = learner.update(game, uniform)
        optimisation.copy_to_target()
    assert mode.operations > 100 and metrics["means"].shape == (len(metrics) - 1,)
    with pytest.raises(RuntimeError, match="meta"):
        metrics["grad_norm"].item()
    torch.compiler.reset()
    learner.compile(fullgraph=True, backend="eager")
    assert learner.update(game, uniform).keys() == metrics.keys()


def one_of_two(rank, config, task, batches, segments, meeting, results):
    learner = fed_learner(config, task, segments[rank::2], seed=rank)
    if rank == 0:
        meeting.put(where := learner.host("127.0.0.1"))
    learner.join("127.0.0.1", where if rank == 0 else meeting.get(), rank)
    for batch in batches:
        learner.optimisation.step({name: torch.tensor(x[rank::2]) for name, x in batch.items()})
    stepped = learner.weights(0).arrays
    learner.train(3, 0)
    results.put((stepped, learner.weights(0).arrays))


def test_two_learners_equal_one_with_the_doubled_batch_and_stay_in_step():
    config, task, segments = setup("learner.games_per_batch=2")
    batches = random_batches(config, task, 7)
    spawn, doubled = multiprocessing.get_context("spawn"), config.with_values(learner={"count": 2})
    queues = spawn.Queue(), spawn.Queue()
    arrays = [{name: x.numpy() for name, x in batch.items()} for batch in batches]
    for rank in (0, 1):
        arguments = rank, doubled, task, arrays, segments, *queues
        spawn.Process(target=one_of_two, args=arguments, daemon=True).start()
    alone = build.optimisation(config, task)
    before = alone.online.arrays()
    for batch in batches:
        alone.step(batch)
    first, second = (queues[1].get(timeout=120) for _ in range(2))
    np.testing.assert_equal(first, second)
    assert_same_step(first[0], alone.online.arrays(), before)
    assert first[1]["encoder.mean_frames"].any()
