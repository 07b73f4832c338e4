import pytest

from distrl.agent import greedy
from distrl.runtime.machine import Machine
from distrl.training import resources
from tests.support import resolved

CHEAP, COSTLY = 1e-3, 4e-3


@pytest.mark.parametrize(
    ("preset", "cores", "gpus", "seconds", "expected"),
    [
        ("quickstart", 1, 0, COSTLY, ("cpu", 1, 1, 32, 8, "cpu")),
        ("quickstart", 2, 0, COSTLY, ("cpu", 2, 1, 32, 8, "cpu")),
        ("quickstart", 8, 0, COSTLY, ("cpu", 6, 2, 32, 8, "cpu")),
        ("quickstart", 16, 1, CHEAP, ("cuda", 2, 15, 32, 8, "cpu")),
        ("quickstart", 16, 1, COSTLY, ("cuda", 2, 4, 128, 16, "gpu")),
        ("atari57", 2, 0, COSTLY, ("cpu", 2, 1, 32, 1, "cpu")),
        ("atari57", 16, 1, COSTLY, ("cuda", 2, 4, 128, 8, "gpu")),
        ("cartpole", 16, 1, CHEAP, ("cuda", 2, 1, 16, 16, "cpu")),
    ],
)
def test_roles_fit_the_machine(preset, cores, gpus, seconds, expected, monkeypatch):
    monkeypatch.setattr(greedy, "cpu_seconds", lambda *_: seconds)
    config, _ = resolved(preset, cores=cores, gpus=gpus)
    learner, actors = config.learner, config.actors
    found = learner.device, learner.threads, actors.count, actors.envs, actors.envs_per_game
    assert (*found, actors.inference) == expected


def test_inference_moves_to_the_gpu_when_the_same_torso_is_wide():
    assert resolved("pong", "network.width=8", gpus=1)[0].actors.inference == "gpu"


@pytest.mark.parametrize(
    ("arguments", "cores"),
    [("paper-variants", 48), ("atari5", 192), ("atari5 actors.count=500", 16), ("atari57", 8)],
)
def test_the_shares_of_a_gpu_never_add_up_to_over_one(arguments, cores, monkeypatch):
    monkeypatch.setattr(greedy, "cpu_seconds", lambda *_: COSTLY)
    config, _ = resolved(*arguments.split(), cores=cores, gpus=1)
    specs = [resources.learner(config, Machine(cores, 0, 1)), resources.evaluator(config)]
    specs.append(resources.actor(config))
    if config.actors.inference == "service":
        specs.append(resources.inference(config))
    assert 0.6 < sum(spec.count * spec.resources.gpus for spec in specs) <= 1 + 1e-9
