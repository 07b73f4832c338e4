from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from distrl.config.schema import Env
from distrl.errors import PeerLostError
from distrl.experience import Segments, Weights
from distrl.roles.actor import Assignment
from distrl.roles.inference import InferenceClient
from distrl.tasks.evaluation import Evaluation
from distrl.tasks.lookup import make_task
from distrl.training import build
from tests.support import resolved

SETTINGS = ["env.games=freeway,boxing,pong", "actors.envs_per_game=1", "learner.precision=float32"]


def served(*overrides):
    config, task = resolved("pong", *SETTINGS, "actors.inference=service", *overrides)
    weights = Weights(7, build.optimisation(config, task).online.arrays())
    service = build.inference(config, task)
    service.load(weights)
    return config, task, weights, InferenceClient(lambda *a: lambda: service.q_values(*a))


def actor(config, task, inference="service"):
    """With the first game as group 0, and the others as group 1."""
    made = build.actor(config.with_values(actors={"inference": inference}), task, seed=0)
    made.open(0, [0])
    made.open(1, range(1, len(task.spec.games)))
    return made


def both(segments, epsilon=0):
    return Assignment([0, 1], segments, np.full((2, 1), epsilon))


def rows(segments):
    columns = segments.game.tolist(), segments.actions.tolist(), segments.frames.strings()
    return sorted(zip(*columns, strict=True))


def test_games_share_steps_evenly_and_use_their_own_actions():
    config, task, weights, _ = served("explore.repeat=1")
    segments = actor(config, task, "cpu").collect(both(20, 0.5), weights).segments
    assert np.bincount(segments.game).tolist() == [20, 20, 20] and set(segments.version) == {7}
    assert [segments.actions[segments.game == game].max() for game in range(3)] == [2, 17, 5]


def test_a_group_goes_on_where_it_waited():
    config, task, weights, _ = served("env.sticky=0")
    steady, turning = (actor(config, task, "cpu") for _ in range(2))
    turns = [Assignment([group], 2, np.zeros((1, 1))) for group in (0, 1, 1, 0)]
    found = Segments.concatenate([turning.collect(turn, weights).segments for turn in turns])
    assert rows(found) == rows(steady.collect(both(4), weights).segments)


def test_the_service_picks_the_actions_that_the_actors_own_network_would():
    config, task, weights, client = served("env.sticky=0", "env.games=freeway,breakout")
    remote = actor(config, task).collect(both(2), None, (7, client))
    assert rows(remote.segments) == rows(
        actor(config, task, "cpu").collect(both(2), weights).segments
    )


def test_a_rollout_cut_short_loses_no_step():
    config, task, _, client = served("env.sticky=0")
    calls = iter(range(1000))

    def flaky(*call):
        if next(calls) == 23:
            raise PeerLostError("gone")
        return client.send(*call)

    steady, cut = (actor(config, task) for _ in range(2))
    with pytest.raises(PeerLostError):
        cut.collect(both(3), None, (7, InferenceClient(flaky)))
    found = [cut.collect(both(count), None, (7, client)).segments for count in (1, 2)]
    expected = steady.collect(both(3), None, (7, client)).segments
    assert rows(Segments.concatenate(found)) == rows(expected)


def test_batched_requests_each_get_their_own_answer():
    _, _, _, client = served("head.kind=mse")
    stacks = np.random.default_rng(0).integers(256, size=(13, 3, 4, 84, 84), dtype=np.uint8)

    def ask(observations):
        return client.submit(observations, np.arange(3))()

    with ThreadPoolExecutor(13) as pool:
        np.testing.assert_allclose(list(pool.map(ask, stacks)), list(map(ask, stacks)), atol=1e-4)


def test_evaluation_does_not_favour_short_games():
    task = make_task(Env(games="CartPole-v1"))

    def balance_if_leaning_right(observations, _):
        falling = observations[:, 0, 2] + observations[:, 0, 3]
        return np.stack([-falling, falling], 1) * (observations[:, :, 0] > 0)

    def scores(episodes):
        return Evaluation(task, balance_if_leaning_right, episodes, seed=0).finish()["CartPole-v1"]

    # The same seed starts the same 32 envs, and each must finish its first game.
    few, many = scores(32), scores(70)
    assert (len(few), len(many)) == (32, 70) and max(few) > 3 * min(few)
    assert set(few) <= set(many)
