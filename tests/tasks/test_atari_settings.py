"""Wrappers, the full action set, no-op starts and the user's ROMs."""

import hashlib
import pickle
from contextlib import closing

import ale_py
import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TimeLimit

from distrl.config.loading import load_config
from distrl.config.schema import Env
from distrl.errors import InputError
from distrl.experience import RESET, TERMINATED, TRUNCATED
from distrl.tasks.atari import roms
from distrl.tasks.atari.game import AtariGame
from distrl.tasks.lookup import describe, make_task
from tests.tasks import atari_wrappers as mine
from tests.tasks.test_atari import mix

MINE = "tests.tasks.atari_wrappers"


def preprocessed(name, noops=0, **options):
    env = gymnasium.make(f"ALE/{name}-v5", frameskip=1, repeat_action_probability=0, **options)
    return AtariPreprocessing(env, noop_max=noops)


def stacked(env):
    return FrameStackObservation(env, 4, padding_type="zero")


def test_wrappers_act_as_they_do_around_gymnasiums_preprocessing():
    names = [f"{MINE}:{name}" for name in ("Inverted", "Bonus", "NoIdling", "OneLife")]
    settings = [f"env.wrappers={','.join(names)},gymnasium.wrappers:TimeLimit", "env.sticky=0"]
    settings += ["env.wrapper_kwargs.TimeLimit.max_episode_steps=40", "env.games=breakout"]
    config = load_config("pong", [*settings, "env.wrapper_kwargs.Bonus={points: 0.25}"]).env
    ours = mix(**dict(config), threads=2)
    inner = mine.NoIdling(mine.Bonus(mine.Inverted(preprocessed("Breakout")), 0.25))
    theirs = TimeLimit(mine.OneLife(inner), 40)
    rng, frames, score, seen = np.random.default_rng(0), [theirs.reset(seed=0)[0].copy()], 0, []
    while len(seen) < 3:
        stack = [np.zeros((84, 84))] * 3 + frames
        np.testing.assert_array_equal(ours.observations[0], stack[-4:])
        action = rng.integers(3) if seen else 1  # the first game has no ball, and so runs out
        step, episodes = ours.step(np.array([action]))
        frame, reward, terminated, truncated, _ = theirs.step(action)
        frames, score = [*frames, frame.copy()], score + reward
        np.testing.assert_array_equal(step.frames[0], frame)
        assert step.rewards[0] == reward
        assert step.ends[0] & RESET == (TERMINATED if terminated else TRUNCATED * truncated)
        if terminated or truncated:
            assert episodes[0].score == score
            seen.append(step.ends[0] & RESET)
            frames, score = [theirs.reset()[0].copy()], 0
    assert set(seen) == {TERMINATED, TRUNCATED}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wrappers": f"{MINE}:floats"}, r"a frame of float64 \(84, 84\)"),
        ({"wrappers": f"{MINE}:sliders"}, "discrete actions"),
        ({"wrappers": "gymnasium.wrappers:TimeLimit"}, "env.wrapper_kwargs gives it arguments"),
        ({"wrappers": f"{MINE}:Bonus", "wrapper_kwargs": {"Bonus.points": "a"}}, "TypeError"),
        ({"wrappers": "gymnasium.wrappers:NormalizeReward"}, "carries state"),
        ({"wrapper_kwargs": {"Bonus.points": 1}}, "not an argument of one of env.wrappers"),
    ],
)
def test_wrappers_that_cannot_work_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        describe(Env(games="pong", **settings))


@pytest.mark.parametrize("threads", [1, 2])
def test_full_actions_and_noops_equal_gymnasiums(threads):
    ours = mix("freeway", threads=threads, sticky=0, full_actions=True, noops=1, max_frames=101)
    theirs = stacked(preprocessed("Freeway", noops=1, full_action_space=True))
    np.testing.assert_array_equal(ours.observations[0], theirs.reset(seed=0)[0])
    for action in np.random.default_rng(0).integers(18, size=24):
        step, _ = ours.step(np.array([action]))
        np.testing.assert_array_equal(step.observations[0], theirs.step(action)[0])
    assert ours.step(np.array([0]))[0].ends[0] == TRUNCATED  # the idle frame counts


@pytest.mark.parametrize(("game", "name"), [("qbert", "Qbert"), ("double_dunk", "DoubleDunk")])
def test_noops_leave_the_game_where_gymnasiums_do(game, name):
    """Double Dunk's reset takes frames of its own."""
    ours, theirs = AtariGame(game, Env(sticky=0, noops=30), 0), preprocessed(name, noops=30)
    ours.np_random, theirs.unwrapped.np_random = np.random.default_rng(1), np.random.default_rng(1)
    (frame, info), (expected, expected_info) = ours.reset(), theirs.reset()
    np.testing.assert_array_equal(frame, expected)
    assert info["episode_frame_number"] == expected_info["episode_frame_number"] > 1


def test_noops_run_from_one_to_the_setting():
    config = Env(games="freeway", noops=3)
    plain = AtariGame("freeway", config, 0)
    (threaded,) = make_task(config).make_envs(0, np.arange(2), threads=2, filmed=False)
    for reset in plain.reset, threaded._reset:
        idled = np.concatenate([np.ravel(reset()[1]["episode_frame_number"]) for _ in range(15)])
        assert set(idled.tolist()) == {1, 2, 3}


def test_threads_play_all_18_actions_of_skiing_and_single_screens_alike():
    settings = {"sticky": 0, "full_actions": True, "screens": "single"}
    plain, threaded = (mix("skiing", threads=threads, **settings) for threads in (1, 2))
    for action in np.arange(18).repeat(3)[:, None]:
        np.testing.assert_array_equal(plain.step(action)[0].frames, threaded.step(action)[0].frames)
    task = make_task(Env(games="skiing,pong", full_actions=True))
    assert task.spec.actions == (18, 18) and task.action_names(0)[17] == "downleftfire"


@pytest.fixture
def recoloured(tmp_path):
    """A folder with a Pong that ALE does not know: its background is another colour."""
    data = ale_py.roms.get_rom_path("pong").read_bytes()
    (tmp_path / "Pong.BIN").write_bytes(data[:1632] + b"\x84" + data[1633:])
    return tmp_path


def first_picture(task):
    with closing(task.make_envs(0, np.arange(1), threads=2, filmed=False)[0]) as envs:
        envs.receive()
        return envs.picture()


def test_own_roms_are_played_and_travel_with_the_task(recoloured):
    task = make_task(Env(games="pong,breakout", roms=str(recoloured)))
    task.prepare_envs()
    sent = pickle.dumps(task)
    (recoloured / "Pong.BIN").unlink()
    usual = AtariGame("pong", Env(), 0)
    usual.reset(), usual.step(0)
    assert (first_picture(pickle.loads(sent)) != usual.render()).mean() > 0.3
    with pytest.raises(InputError, match="no ROM that is named after its game"):
        make_task(task.config).prepare_envs()


def test_a_legacy_game_is_played_only_on_the_legacy_rom(recoloured, monkeypatch):
    rom, config = recoloured / "Pong.BIN", Env(games="pong", legacy_roms="Pong")
    data = rom.read_bytes()
    monkeypatch.setitem(roms._LEGACY_MD5, "pong", hashlib.md5(data).hexdigest())
    with pytest.raises(InputError, match=r"scored only on that ROM\. Set env\.roms"):
        first_picture(make_task(config))
    monkeypatch.setenv("DISTRL_ROMS", str(recoloured))
    assert roms.own_rom("pong", config) == data
    assert roms.own_rom("pong", Env(games="pong")) is None
    rom.write_bytes(ale_py.roms.get_rom_path("pong").read_bytes())
    with pytest.raises(InputError, match=r"Pong\.BIN is another ROM"):
        first_picture(make_task(config))
    assert len(roms.needing_legacy_roms(describe(Env(games="atari57,atari40")).games)) == 15


def test_legacy_roms_takes_suites_and_refuses_other_names():
    assert roms.own_rom("pong", Env(legacy_roms="atari26")) is None  # its ROM has not changed
    with pytest.raises(InputError, match="scored only on that ROM"):
        roms.own_rom("amidar", Env(legacy_roms="atari26"))
    with pytest.raises(InputError, match="no game is called 'amidr'; try 'amidar'"):
        roms.own_rom("amidar", Env(legacy_roms="amidr"))


@pytest.mark.parametrize(
    "data", [b"no ROM", ale_py.roms.get_rom_path("breakout").read_bytes()], ids=len
)
def test_a_file_that_is_not_the_game_is_refused(tmp_path, data):
    (tmp_path / "pong.bin").write_bytes(data)
    with pytest.raises(InputError, match=r"cannot start .*pong\.bin as pong"):
        make_task(Env(games="pong", roms=str(tmp_path))).prepare_envs()
