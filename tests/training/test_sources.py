import shutil

import pytest

import distrl
from distrl.runtime.machine import Machine
from distrl.training.planning import plan
from tests.support import LOCAL, ROOT


def test_a_directory_resumes_with_its_settings_on_another_machine(tmp_path, monkeypatch):
    def on(cores):
        machine = Machine(cores, cores * 10**10, 0)
        monkeypatch.setattr("distrl.training.launch.this_machine", lambda _: machine)

    on(1)
    settings = ["run.steps=800", "run.seed=7", "actors.envs=4", "replay.clip_rewards=true"]
    distrl.train("cartpole", [*LOCAL, *settings, "run.accept_code_change=true"], tmp_path)
    before = distrl.load(tmp_path).config
    for cores, steps in ((2, 896), (4, 960)):
        on(cores)
        summary = distrl.train(tmp_path, [f"run.steps={steps}"])
        changes = summary["launches"][-1]["changed_settings"]
        assert changes.keys() - {"run.accept_code_change"} == {"run.steps", "learner.buffer_gb"}
    after = distrl.load(tmp_path).config
    assert summary["env_steps"] == 960 and (after.run.seed, after.actors.envs) == (7, 4)
    assert after.learner.buffer_gb == pytest.approx(4 * before.learner.buffer_gb, rel=0.01)
    assert not after.run.accept_code_change
    assert distrl.train(str(tmp_path)) == summary
    with pytest.raises(distrl.InputError, match="too narrow for a higher"):
        distrl.train(tmp_path, ["run.steps=1000", "replay.gamma=0.999"])
    with pytest.raises(distrl.InputError, match="takes no --run-dir"):
        distrl.train(tmp_path, [], tmp_path / "other")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_directory_of_an_earlier_release_resumes(version, tmp_path):
    run = shutil.copytree(ROOT / f"tests/fixtures/format-{version}/cartpole", tmp_path / "run")
    steps = distrl.load(run).env_steps + 64
    assert distrl.train(run, [f"run.steps={steps}", "eval.episodes=0"])["env_steps"] == steps


def test_a_directory_that_names_code_needs_trust(tmp_path):
    settings = ["run.driver=local", "run.steps=100", "env.kwargs=null"]
    distrl.train("frozenlake", [*settings, "env.games=tests.tasks.envs:Plain"], tmp_path)
    with pytest.raises(distrl.InputError, match=r"tests\.tasks\.envs:Plain.*--trust-code"):
        distrl.train(tmp_path, ["run.steps=200"])
    assert distrl.train(tmp_path, ["run.steps=200"], trust_code=True)["env_steps"] == 200


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("breakout", "distrl train pong env.games=breakout run.seed=1\n"),
        ("ALE/MsPacman-v5", "distrl train pong env.games=ms_pacman run.seed=1\n"),
        ("acrobot-v1", "distrl train gym env.games=Acrobot-v1 run.seed=1\n"),
        ("quikstart", "did you mean 'quickstart'"),
        (".", "is not a run directory"),
    ],
)
def test_what_is_not_a_preset_gets_a_hint(source, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(distrl.InputError, match=message):
        plan(source, ["run.seed=1"], None)
