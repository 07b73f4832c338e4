"""A sweep's runs as Ray Tune trials, each within a share of one node."""

import io
import logging
import math
import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, redirect_stdout, suppress
from typing import Any, NamedTuple
from unittest import mock

import ray
from ray import tune

from distrl.errors import InputError, RunError
from distrl.runtime.allocator import keep_freed_memory
from distrl.runtime.clock import Clock
from distrl.runtime.machine import Machine, this_machine
from distrl.runtime.ray_pool import RayPool
from distrl.runtime.signals import StopRequest
from distrl.runtime.trial_link import REPORT_SECONDS, TrialLink

# Run directories hold all that is worth keeping, so Tune's own files are neither written nor read.
_ENVIRONMENT = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_GLOBAL_CHECKPOINT_S": "1000000000"}
_ENVIRONMENT |= {"TUNE_DISABLE_SIGINT_HANDLER": "1"}  # it would kill the trials unsaved
# They print a stack for each lost trial, whose cause the sweep gives in a line.
_TUNE_LOGGERS = ("ray.tune.execution.tune_controller", "ray.tune.tune")
_RETRIES = 2  # after a hang, or a lost worker or node; the run resumes from its checkpoint
_SAVE_SECONDS = 20  # after a signal
_STOPPED = "stopped; the same command resumes it"

STOP = StopRequest()  # in a trial's process: hears the signal that the sweep got


class Trial(NamedTuple):
    """One run of a sweep."""

    train: Callable[[], dict[str, Any]]  # returns the run's summary
    hang_seconds: float


class _StoppedError(Exception):
    """Leaves Tune's loop, which would go on to start the trials that are waiting."""


def run_trials(
    jobs: Mapping[str, Trial],
    cpus: int,
    gpus: int,
    patience: float,
    say: Callable[[str], object],
    stop: StopRequest,
) -> dict[str, str]:
    """Runs the jobs as they fit, and returns the cause for each that did not finish. The first must
    start within `patience` seconds.
    """
    # A trial's own process holds the first bundle, and its roles share the second's GPUs.
    bundles = [{"CPU": float(cpus)}]
    if gpus:
        bundles.append({"GPU": float(gpus)})
    link = TrialLink()
    trainable = tune.with_resources(
        tune.with_parameters(_trial, jobs=dict(jobs), link=link),
        tune.PlacementGroupFactory(bundles, "STRICT_PACK"),
    )
    with ExitStack() as stack:
        stack.callback(link.close)
        watcher = _Watcher(list(jobs), patience, say, stop, link, stack.enter_context(Clock()))
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(mock.patch.dict(os.environ, _ENVIRONMENT))
        for name in _TUNE_LOGGERS:
            stack.enter_context(mock.patch.object(logging.getLogger(name), "disabled", True))
        config = tune.RunConfig(
            storage_path=scratch,
            verbose=0,
            callbacks=[watcher],
            failure_config=tune.FailureConfig(_RETRIES),
        )
        space = {"run": tune.grid_search(list(jobs))}
        stack.enter_context(redirect_stdout(io.StringIO()))  # its banner names the scratch folder
        with suppress(_StoppedError):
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


def _trial(config: dict[str, str], jobs: Mapping[str, Trial], link: TrialLink) -> None:
    import torch

    keep_freed_memory()  # as in a role's process, which this one may stand in for
    torch.set_flush_denormal(True)
    run, error = config["run"], _STOPPED
    try:
        with link.reporting(run, jobs[run].hang_seconds, STOP):
            if not STOP.signal and jobs[run].train()["status"] == "finished":
                error = ""
    except (InputError, RunError) as raised:  # trying again would not help
        error = str(raised)
    tune.report({"error": error})


class _Watcher(tune.Callback):
    def __init__(
        self,
        runs: list[str],
        patience: float,
        say: Callable[[str], object],
        stop: StopRequest,
        link: TrialLink,
        clock: Clock,
    ) -> None:
        self._print, self._count = say, len(runs)
        self._stop, self._link, self._seconds = stop, link, clock.seconds
        self._start_by, self._stop_by, self._check_at = patience, math.inf, 0.0
        self._running: dict[str, Any] = {}  # Tune's trials, by run
        self._hangs: dict[str, str] = {}  # of those that were killed for one
        self.unfinished = dict.fromkeys(runs, _STOPPED)

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks into the scratch folder, which is never read

    def on_step_end(self, iteration: int, trials: Any, **_: Any) -> None:
        if self._stop.signal:
            if self._stop_by == math.inf:
                self._link.ask_to_stop(self._stop.signal)
                self._stop_by = self._seconds() + _SAVE_SECONDS
                self._say(f"{self._stop.signal.name}: saving, then stopping.")
            if not self._running or self._seconds() > self._stop_by:
                for run in list(self._running):
                    self._kill(run)
                    self._say(f"{run} did not answer; it resumes from its last checkpoint.")
                raise _StoppedError
        elif self._seconds() > self._start_by:
            raise RunError(
                "no node has room for a run; lower --cpus or --gpus, "
                "or raise run.placement_seconds if the cluster is busy or autoscales"
            )
        if self._seconds() > self._check_at:
            self._check_at = self._seconds() + REPORT_SECONDS
            for run in list(self._running):
                if hang := self._link.hang_of(run, self._seconds):
                    self._hangs[run] = hang
                    self._kill(run)

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        run, self._start_by = trial.config["run"], math.inf
        self._link.forget(run)
        if not self._stop.signal:  # else it ends at once, with nothing to save
            self._running[run] = trial
            self._say(f"Started {run}")

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        run, error = trial.config["run"], trial.last_result["error"]
        self._running.pop(run, None)
        if error == _STOPPED:
            self._say(f"Stopped {run}")
        elif error:
            self._fail(run, error)
        else:
            del self.unfinished[run]
            self._say(f"Finished {run} ({self._count - len(self.unfinished)} of {self._count})")

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._say(f"Restarting {trial.config['run']} from its checkpoint: {self._lose(trial)}")

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._fail(trial.config["run"], self._lose(trial))

    def _kill(self, run: str) -> None:
        ray.kill(self._running.pop(run).temporary_state.ray_actor)

    def _lose(self, trial: Any) -> str:
        """Notes that the trial's process has ended, and returns the cause."""
        self._running.pop(run := trial.config["run"], None)
        return self._hangs.pop(run, None) or str(trial.get_error()).strip().rpartition("\n")[2]

    def _fail(self, run: str, cause: str) -> None:
        self.unfinished[run] = cause
        self._say(f"Failed {run}: {cause}")

    def _say(self, text: str) -> None:
        with suppress(OSError):  # the terminal may be closed, and the trials must still save
            self._print(text)
