import ale_py
import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from scipy.stats import trim_mean

from distrl.config.schema import Env
from distrl.experience import LIFE_LOST, RESET, TERMINATED, TRUNCATED
from distrl.scores import interquartile_mean
from distrl.tasks.atari import catalog
from distrl.tasks.atari.vector_env import can_play
from distrl.tasks.lookup import describe, make_task
from distrl.tasks.vector import MultiGameVectorEnv


def mix(games, each=1, seed=0, threads=1, **settings):
    task, rng = make_task(Env(games=games, **settings)), np.random.default_rng(seed)
    return MultiGameVectorEnv(task, range(len(task.spec.games)), each, rng, threads)


def wrapped(name, **options):
    env = gymnasium.make(f"ALE/{name}-v5", frameskip=1, repeat_action_probability=0, **options)
    return FrameStackObservation(AtariPreprocessing(env, noop_max=0), 4, padding_type="zero")


@pytest.mark.parametrize("name", ["SpaceInvaders", "Breakout"])
def test_a_whole_game_equals_gymnasiums_wrappers(name):
    ours, theirs, rng = mix(name, sticky=0), wrapped(name), np.random.default_rng(0)
    first, info = theirs.reset(seed=0)
    np.testing.assert_array_equal(ours.observations[0], first)
    score, lives = 0, info["lives"]
    while True:
        action = rng.integers(theirs.action_space.n, size=1)
        step, episodes = ours.step(action)
        stack, reward, terminated, _, info = theirs.step(action[0])
        score += reward
        assert step.rewards[0] == reward
        assert step.ends[0] == TERMINATED * terminated | LIFE_LOST * (info["lives"] < lives)
        lives = info["lives"]
        if terminated:
            break
        assert not episodes
        np.testing.assert_array_equal(step.observations[0], stack)
    assert episodes[0].score == score  # raw, over all lives
    assert not step.observations[0, :3].any() and step.observations[0, 3].any()


def test_truncation_gives_the_true_last_frame_and_closes_the_score():
    capped, free = mix("freeway", sticky=0, max_frames=40), mix("freeway", sticky=0)
    for _ in range(10):
        (step, episodes), (going_on, _) = capped.step(np.ones(1, int)), free.step(np.ones(1, int))
    assert step.ends[0] == TRUNCATED and episodes[0].score == 0
    np.testing.assert_array_equal(step.frames, going_on.observations[:, -1])
    lengths = [capped.step(np.ones(1, int))[0].ends[0] & RESET for _ in range(20)]
    assert np.flatnonzero(lengths).tolist() == [9, 19]  # no filler step


def test_sticky_envs_share_no_stream_and_threads_change_nothing():
    def frames(seed, threads=1):
        envs = mix("pong,breakout", each=2, seed=seed, threads=threads)
        steps = (envs.step(np.full(4, 2 + t % 2))[0].frames.copy() for t in range(60))
        return [env.tobytes() for env in np.stack(list(steps), 1)]

    for threads in (1, 2):
        assert len({*frames(0, threads), *frames(1, threads)}) == 8
    assert frames(0, threads=4) == frames(0, threads=2)


@pytest.mark.slow
def test_the_catalog_agrees_with_ale():
    assert set(catalog.ACTIONS) == set(ale_py.roms.get_all_rom_ids())
    ale = ale_py.ALEInterface()
    for game, actions in catalog.ACTIONS.items():
        path = ale_py.roms.get_rom_path(game)
        assert bool(ale.isSupportedROM(path)) == bool(actions)
        if actions:
            ale.loadROM(path)
            assert len(ale.getMinimalActionSet()) == actions, game
            ale.reset_game()
            assert can_play(game, Env(noops=1)) == (ale.getEpisodeFrameNumber() == 0), game


def test_suites_and_reference_scores():
    sizes = {name: len(describe(Env(games=name)).games) for name in catalog.SUITES}
    assert sizes == {"atari5": 5, "atari26": 26, "atari40": 40, "atari57": 57}
    scores = {"pong": 14.6, "boxing": 0.1, "pooyan": 5}
    assert catalog.human_normalised(scores) == {"pong": 1, "boxing": 0}
    for count in range(1, 12):
        values = np.random.default_rng(count).normal(size=count)
        assert interquartile_mean(values) == pytest.approx(trim_mean(values, 0.25))


@pytest.mark.parametrize("settings", [{}, {"max_frames": 400}])
def test_the_plain_emulator_equals_the_vector_env(settings):
    fast, plain = (mix("breakout", threads=n, sticky=0, **settings) for n in (2, 1))
    rng = np.random.default_rng(0)
    games = 0
    while games < 2:
        np.testing.assert_array_equal(plain.observations, fast.observations)
        action = rng.integers(4, size=1)
        (ours, scores), (theirs, expected) = plain.step(action), fast.step(action)
        np.testing.assert_equal(ours[1:], theirs[1:])
        assert scores == expected and (ours.frames == theirs.frames).all() | (ours.ends[0] & 1)
        games += len(scores)
    assert plain.picture(0).shape == (210, 160, 3)


def test_a_variant_equals_gymnasiums():
    ours, theirs = (
        mix("Space Invaders m5 d1", 2, sticky=0),
        wrapped("SpaceInvaders", mode=5, difficulty=1),
    )
    plain, rng = mix("space_invaders", sticky=0), np.random.default_rng(0)
    theirs.reset(seed=0)
    for action in rng.integers(6, size=100):
        stack = theirs.step(action)[0]
        np.testing.assert_array_equal(ours.step(np.full(2, action))[0].observations, [stack] * 2)
        plain.step(np.array([action]))
    assert (plain.observations[0] != stack).any()


def test_variant_suites():
    asteroids, invaders = (
        describe(Env(games=f"{g}-variants")) for g in ("Asteroids", "SpaceInvaders")
    )
    assert (len(asteroids.games), len(invaders.games)) == (66, 32)
    assert invaders.games[:3] == (
        "space_invaders_m0_d0",
        "space_invaders_m0_d1",
        "space_invaders_m1_d0",
    )
