from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from distrl.config.schema import Env
from distrl.errors import PeerLostError
from distrl.experience import Segments, Weights
from distrl.roles.evaluator import Evaluation
from distrl.roles.inference import InferenceClient
from distrl.tasks.lookup import describe
from distrl.training import build
from tests.support import fitted

SETTINGS = ["env.games=freeway,boxing,pong", "actors.envs=6", "learner.precision=float32"]


def served(*overrides):
    config, tasks = fitted("pong", *SETTINGS, "actors.inference=service", *overrides)
    weights = Weights(7, build.learner(config, tasks).weights())
    service = build.inference(config, tasks)
    service.load(weights)
    return config, tasks, weights, InferenceClient(lambda _, *a: lambda: service.q_values(*a))


def rows(segments):
    columns = segments.game.tolist(), segments.actions.tolist(), segments.frames.strings()
    return sorted(zip(*columns, strict=True))


def test_games_share_steps_evenly_and_use_their_own_actions():
    config, tasks = fitted("pong", *SETTINGS, "actors.envs=2", "explore.repeat=1")
    actor = build.actor(config, tasks, seed=0)
    actor.load(Weights(7, build.learner(config, tasks).weights()))
    segments = actor.collect(20, np.array([0.5])).segments
    assert np.bincount(segments.game).tolist() == [20, 20, 20] and set(segments.version) == {7}
    assert [segments.actions[segments.game == game].max() for game in range(3)] == [2, 17, 5]


def test_the_service_picks_the_actions_that_the_actors_own_network_would():
    config, tasks, weights, client = served("env.sticky=0", "env.games=freeway,breakout")
    local = build.actor(config.with_values(actors={"inference": "cpu"}), tasks, seed=0)
    local.load(weights)
    greedy = np.zeros(config.actors.envs // 2)
    remote = build.actor(config, tasks, seed=0).collect(2, greedy, (7, client))
    assert rows(remote.segments) == rows(local.collect(2, greedy).segments)


def test_a_round_cut_short_loses_no_step():
    config, tasks, _, client = served("env.sticky=0")
    calls = iter(range(1000))

    def flaky(*call):
        if next(calls) == 23:
            raise PeerLostError("gone")
        return client.send(*call)

    steady, cut = (build.actor(config, tasks, seed=0) for _ in range(2))
    with pytest.raises(PeerLostError):
        cut.collect(3, np.zeros(2), (7, InferenceClient(flaky)))
    found = [cut.collect(count, np.zeros(2), (7, client)).segments for count in (1, 2)]
    expected = steady.collect(3, np.zeros(2), (7, client)).segments
    assert rows(Segments.concatenate(found)) == rows(expected)


def test_batched_requests_each_get_their_own_answer():
    _, _, _, client = served("head.kind=mse")
    stacks = np.random.default_rng(0).integers(256, size=(13, 3, 4, 84, 84), dtype=np.uint8)

    def ask(observations):
        return client.submit(observations, np.arange(3))()

    with ThreadPoolExecutor(13) as pool:
        np.testing.assert_allclose(list(pool.map(ask, stacks)), list(map(ask, stacks)), atol=1e-4)


def test_evaluation_does_not_favour_short_games():
    config = Env(games="CartPole-v1")

    def balance_if_leaning_right(observations, _):
        falling = observations[:, 0, 2] + observations[:, 0, 3]
        return np.stack([-falling, falling], 1) * (observations[:, :, 0] > 0)

    def scores(episodes):
        played = Evaluation(describe(config), config, balance_if_leaning_right, episodes, seed=0)
        return played.finish()["CartPole-v1"]

    # The same seed starts the same 32 envs, and each must finish its first game.
    few, many = scores(32), scores(70)
    assert (len(few), len(many)) == (32, 70) and max(few) > 3 * min(few)
    assert set(few) <= set(many)
