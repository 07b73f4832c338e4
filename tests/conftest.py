import pytest
from hypothesis import settings

import distrl
from tests.support import LOCAL

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def atari_run(tmp_path_factory):
    """Breakout and Pong, recorded and evaluated. Tests must not change it."""
    run_dir = tmp_path_factory.mktemp("runs") / "my rün [1]"
    settings = ["env.games=breakout,pong", "actors.envs=2", "env.max_frames=1000"]
    settings += ["data.record=true", "eval.steps=1500", "eval.episodes=1"]
    distrl.train("quickstart", [*LOCAL, *settings], run_dir)
    return run_dir


@pytest.fixture(scope="session")
def lake_run(tmp_path_factory):
    """A Q-table on the dry lake, and the recording of its random play."""
    run_dir = tmp_path_factory.mktemp("lake")
    settings = ["run.driver=local", "explore.kind=random", "run.steps=30_001", "data.record=true"]
    distrl.train("frozenlake", [*settings, "tabular.lr=0.5"], run_dir)
    return run_dir
