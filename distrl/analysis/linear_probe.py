"""The linear probe: how well a linear Q-function can play on a run's frozen features."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

from distrl.config.schema import Data, Run
from distrl.errors import InputError
from distrl.policy import Policy, load
from distrl.storage.checkpoints import read_weights
from distrl.training.launch import train

_STEPS_PER_GAME = 100_000


def probe(
    run_dir: str | PathLike[str],
    overrides: Sequence[str],
    out: str | PathLike[str],
    episodes: int,
    trust_code: bool,
    say: Callable[[str], object],
) -> dict[str, Any]:
    """Trains new last layers online with the run's own settings, in `out`, and evaluates them."""
    source = Policy(read_weights(run_dir, say), trust_code)
    if source.network is None:
        raise InputError(f"{run_dir} holds a Q-table, which has no features to probe")
    source.check_envs()
    steps = min(_STEPS_PER_GAME * len(source.games), source.env_steps or _STEPS_PER_GAME)
    run = Run(steps=steps, seed=source.config.run.seed, init_from=str(run_dir))
    # The run may have been fitted to another machine.
    config = source.config.model_copy(update={"run": run, "data": Data()}).with_values(
        network={"frozen": True},
        explore={"steps": None},  # the run's may be longer than the whole probe
        actors=dict.fromkeys(("count", "threads", "inference", "envs_per_game")),
        learner=dict.fromkeys(("device", "threads", "buffer_gb")) | {"count": 1, "cql": 0},
    )
    train(config, overrides, out)
    return load(out, trust_code=True).evaluate(episodes)
