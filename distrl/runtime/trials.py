"""A sweep's runs as Ray Tune trials, each within a share of one node."""

import io
import math
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from typing import Any
from unittest import mock

from ray import tune

from distrl.errors import InputError, RunError
from distrl.runtime.machine import Machine, this_machine
from distrl.runtime.ray_pool import RayPool, keep_freed_memory

# Run directories hold all that is worth keeping, so Tune's own files are neither written nor read.
_ENVIRONMENT = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_GLOBAL_CHECKPOINT_S": "1000000000"}
_RETRIES = 2  # after a lost worker or node; the run resumes from its checkpoint


def run_trials(
    jobs: Mapping[str, Callable[[], object]],
    cpus: int,
    gpus: int,
    patience: float,
    say: Callable[[str], object],
) -> dict[str, str]:
    """Runs the jobs as they fit, and returns the cause for each that did not finish. The first must
    start within `patience` seconds.
    """
    # A trial's own process holds the first bundle, and its roles share the second's GPUs.
    bundles = [{"CPU": float(cpus)}]
    if gpus:
        bundles.append({"GPU": float(gpus)})
    trainable = tune.with_resources(
        tune.with_parameters(_trial, jobs=dict(jobs)),
        tune.PlacementGroupFactory(bundles, "STRICT_PACK"),
    )
    watcher = _Watcher(list(jobs), patience, say)
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, _ENVIRONMENT):
        config = tune.RunConfig(
            storage_path=scratch,
            verbose=0,
            callbacks=[watcher],
            failure_config=tune.FailureConfig(_RETRIES),
        )
        space = {"run": tune.grid_search(list(jobs))}
        with redirect_stdout(io.StringIO()):  # Tune's banner points to the scratch folder
            tune.Tuner(trainable, param_space=space, run_config=config).fit()
    return watcher.unfinished


class _Allotted(RayPool):
    """Roles are placed in the trial's placement group, and share it by demand."""

    def machine(self) -> Machine:
        share = tune.get_context().get_trial_resources().required_resources
        return this_machine(find_gpus=False).part(int(share["CPU"]), int(share.get("GPU", 0)))


def allotted() -> RayPool:
    """The pool of the trial that this is called in."""
    return _Allotted(private=True)


def _trial(config: dict[str, str], jobs: Mapping[str, Callable[[], object]]) -> None:
    import torch

    keep_freed_memory()  # as in a role's process, which this one may stand in for
    torch.set_flush_denormal(True)
    try:
        jobs[config["run"]]()
        tune.report({"error": ""})
    except (InputError, RunError) as error:  # trying again would not help
        tune.report({"error": str(error)})


class _Watcher(tune.Callback):
    def __init__(self, runs: list[str], patience: float, say: Callable[[str], object]) -> None:
        self._say, self._count = say, len(runs)
        self._deadline = time.monotonic() + patience
        self.unfinished = dict.fromkeys(runs, "stopped; the same command resumes it")

    def on_step_end(self, iteration: int, trials: Any, **_: Any) -> None:
        if time.monotonic() > self._deadline:
            raise RunError(
                "no node has room for a run; lower --cpus or --gpus, "
                "or raise run.placement_seconds if the cluster is busy or autoscales"
            )

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._deadline = math.inf
        self._say(f"Started {trial.config['run']}")

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        run = trial.config["run"]
        if error := trial.last_result["error"]:
            self.unfinished[run] = error
            self._say(f"Failed {run}: {error}")
        else:
            del self.unfinished[run]
            self._say(f"Finished {run} ({self._count - len(self.unfinished)} of {self._count})")

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self.unfinished[trial.config["run"]] = str(trial.get_error()).strip().rpartition("\n")[2]
