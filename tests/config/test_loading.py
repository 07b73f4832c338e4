import fnmatch

import pytest

from distrl import InputError
from distrl.config import presets, traits
from distrl.config.loading import load_config, to_commented_yaml, to_yaml
from distrl.config.schema import Config
from distrl.tasks.lookup import describe
from tests.support import resolved


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "my réglages.YML"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize("name", presets.names())
def test_a_preset_survives_being_printed_and_resolved(name, saved, monkeypatch):
    monkeypatch.setattr("distrl.agent.greedy.cpu_seconds", lambda *_: 1)
    config = load_config(name)
    assert load_config(saved(to_commented_yaml(config))) == config
    settled, _ = resolved(name, cores=16, gpus=1)
    assert resolved(saved(to_yaml(settled)), gpus=1)[0] == settled


def test_a_printed_offline_preset_leaves_the_games_to_the_data(saved):
    printed = load_config(saved(to_commented_yaml(load_config("offline"))))
    assert not printed.env.model_fields_set


def test_every_trait_names_a_setting():
    patterns = [p for name, each in vars(traits).items() if name.isupper() for p in each]
    assert patterns and all(fnmatch.filter(Config().flat(), pattern) for pattern in patterns)


@pytest.mark.parametrize("path", ["2024_01", "runs/try #2", "010", "yes", "a: b"])
def test_a_path_stays_as_typed(path):
    config = load_config("pong", [f"run.init_from={path}", f"data.paths={path}"])
    assert (config.run.init_from, config.data.paths) == (path, (path,))


@pytest.mark.parametrize("nothing", ["null", "{}"])
def test_a_presets_env_arguments_can_be_dropped(nothing):
    overrides = [f"env.kwargs={nothing}", "env.kwargs.map_name=8x8"]
    assert load_config("frozenlake", overrides).env.kwargs == {"map_name": "8x8"}


def test_every_setting_is_described():
    assert all(f.description for _, s in Config() for f in type(s).model_fields.values())


@pytest.mark.parametrize("text", ["1e6", "1_000_000", "1000000", "1E+6", " 1.0e6 ", "'1000000'"])
def test_numbers_as_people_write_them(text):
    assert load_config("pong", [f"run.steps={text}"]).run.steps == 1_000_000


def test_case_and_hyphens_do_not_matter():
    config = load_config("FrozenLake_DQN", ["Head.Kind=HL-Gauss", "learner.batch-size=64"])
    assert (config.head.kind, config.learner.batch_size) == ("hl_gauss", 64)


def test_game_names_as_people_write_them():
    names = "Pong, ALE/Pong-v5,MsPacman;ms-pacman,Space Invaders,Q*bert,"
    spec = describe(load_config("pong", [f"env.games={names}"]).env)
    assert spec.games == ("pong", "ms_pacman", "space_invaders", "qbert")


def test_one_budget_clears_the_presets_other():
    def budgets(preset, *overrides):
        run = load_config(preset, overrides).run
        return run.steps, run.minutes

    assert budgets("pong", "run.steps=5") == (5, None)
    assert budgets("dqn", "run.minutes=2") == (None, 2)
    assert budgets("dqn", "run.minutes=2", "run.steps=5") == (5, 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_extends_a_preset_however_it_was_saved(saved, encoding):
    text = "# 学習率\r\npreset: pong\r\nlearner:\r\n  lr: 1e-4\r\nhead:\r\nrun.seed: 3\r\n"
    expected = load_config("pong", ["learner.lr=0.0001", "run.seed=3"])
    assert load_config(saved(text.encode(encoding))) == expected


def test_the_environment_stays_out(saved, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    file = saved("preset: frozenlake\nenv: {kwargs: {a: '${oc.env:SECRET}'}}")
    assert "hunter2" not in to_yaml(load_config(file, ["env.kwargs.b=${oc.env:SECRET}"]))


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("run:\n  steps: 1\n  steps: 2", "duplicate key.*line 3"),
        ("run: {steps: 1}\nrun.steps: 2", "run.steps is set twice"),
        ("run:\n\tsteps: 1", "line 2"),
        ("run:\n  minutes: 1:30", "1:30 is ambiguous"),
        ("- pong", "must hold sections"),
        ("", "no budget"),
        ("run: !!python/object/apply:os.getpid []", "not a valid config"),
        pytest.param(BOMB, "not a valid config", id="aliases"),
        pytest.param("a: " + "[" * 5000 + "]" * 5000, "not a valid config", id="nesting"),
        pytest.param("#" * 2_000_000, "the limit for a config", id="size"),
    ],
)
def test_bad_files(saved, content, message):
    with pytest.raises(InputError, match=message):
        load_config(saved(content))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("learner.batchsize=3", "did you mean 'learner.batch_size'"),
        ("steps=3", "did you mean 'run.steps'"),
        ("run.steps", "write key=value"),
        ("run.steps=1.5", "run.steps=1.5 is not valid"),
        ("run.steps=true", "run.steps=True is not valid"),
        ("run.seed=010", "010 is ambiguous"),
        ("learner.lr=nan", "finite"),
        ("replay.gamma=1.1", "less than or equal to 1"),
        ("head.kind=hlgaus", "did you mean 'hl_gauss'"),
        ("head.v_min=300", "must be below"),
        ("env.games=pnog", "did you mean 'pong'"),
        ("env.games=CartPole", "did you mean 'CartPole-v"),
        ("env.games=combat", "cannot play it.*nearest playable"),
        ("env.games=PongNoFrameskip-v4", "set env.games=pong"),
        ("env.games=Pendulum-v1", "discrete actions"),
        ("env.games=pong,CartPole-v1", "different observations"),
        ("env.games=CartPole-v1 env.kwargs.colour=1", "cannot make CartPole-v1.*colour"),
        ("env.games=CartPole-v1 network.kind=nature", "leave it at auto"),
        ("env.games=pong_m9_d0", r"pong has modes \[0, 1\]"),
        ("network.kind=resnet", "did you mean 'resnet"),
        ("network.experts=2", "needs network.kind=impala"),
        ("network.frozen=true", "needs run.init_from"),
        ("data.fraction=0.5", "need data.paths"),
        ("network.kind=nowhere:Torso", "cannot import nowhere:Torso"),
        ("network.kind=torch.nn:Identity", r"to \(batch, features\)"),
        ("head.kind=torch.nn:Identity", "must make a distrl.ValueHead"),
        ("run.agent=tabular", "discrete states"),
        ("replay.capacity=1e11", "the most that fits is"),
        ("replay.warmup=1e6", "at most 200000"),
        ("replay.window=100", "would deadlock.*least is 1280"),
        ("learner.device=cuda", "set learner.device=cpu"),
        ("actors.inference=gpu", "finds no GPU"),
        ("learner.count=3", "nearest batch is 258"),
    ],
)
def test_bad_settings(overrides, message):
    with pytest.raises(InputError, match=message):
        resolved("pong", *overrides.split())
