"""Runs the first seconds of a run in a scratch directory, and reads off how fast it goes."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from distrl.analysis.status import read_progress
from distrl.datasets.dataset import IN_RUN
from distrl.errors import RunError
from distrl.storage.stores import open_store
from distrl.training.making import STATE

Reading = dict[str, Any]  # what progress.json held at one moment

REPORT_SECONDS = 0.5
_POLL_SECONDS = 0.1
_SETTLING_SECONDS = 3  # after the first update, while calls grow and the actors run ahead
_TIMED_SECONDS = 20


@dataclass
class Trial:
    """What was seen of a trial run."""

    readings: list[Reading] = field(default_factory=list)
    import_seconds: float = float("inf")  # from the command to the start of the run's own clock
    memory_bytes: int = 0  # the most that all of its processes held
    making: dict[str, Any] = field(default_factory=dict)  # if it made its own data

    def window(self) -> tuple[Reading, Reading] | None:
        """The first and the last reading of steady training, if there are two.

        Both come just after a call to the learner, so no call is counted in part.
        """
        by_samples = {each["samples"]: each for each in reversed(self.readings) if each["is_warm"]}
        warm = sorted(by_samples.values(), key=lambda each: each["seconds"])
        steady = [r for r in warm if r["seconds"] >= warm[0]["seconds"] + _SETTLING_SECONDS]
        return (steady[0], steady[-1]) if len(steady) > 1 else None


def run_trial(arguments: Sequence[str], scratch: Path, deadline: float) -> Trial:
    """Has `distrl train` run until it has been timed for long enough, or has finished.

    It stops at the `deadline`, by `time.monotonic`, unless nothing has been timed by then.
    """
    trial, run_dir, began = Trial(), scratch / "run", time.monotonic()
    store, log = open_store(run_dir), scratch / "output"
    with _training([*arguments, "--run-dir", str(run_dir)], log) as process:
        while True:
            has_ended, now = process.poll() is not None, time.monotonic()
            if (reading := read_progress(store)) and [reading] != trial.readings[-1:]:
                trial.readings.append(reading)
                trial.import_seconds = min(trial.import_seconds, now - began - reading["seconds"])
                trial.memory_bytes = max(trial.memory_bytes, total_memory(process))
            if has_ended or _is_enough(trial, now >= deadline):
                break
            time.sleep(_POLL_SECONDS)
    if has_ended and process.returncode:
        last_lines = log.read_text(errors="replace")[-2000:].rpartition("error: ")[2].strip()
        raise RunError(f"a trial of this run failed: {last_lines}")
    if (state := run_dir / IN_RUN / STATE).exists():
        trial.making = json.loads(state.read_text())
    return trial


def _is_enough(trial: Trial, is_late: bool) -> bool:
    if (window := trial.window()) is None:
        return False
    return is_late or window[1]["seconds"] - window[0]["seconds"] >= _TIMED_SECONDS


@contextmanager
def _training(arguments: Sequence[str], log: Path) -> Iterator[psutil.Popen]:
    """`distrl train` as the user would start it, so that its start is timed too."""
    with log.open("wb") as output:
        process = psutil.Popen(
            [sys.executable, "-m", "distrl", "train", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C would have it save a checkpoint
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            family = process.children(recursive=True)
            process.kill()  # its private Ray then ends by itself
            process.wait()
            psutil.wait_procs(family, timeout=3)


def total_memory(process: psutil.Process) -> int:
    """The memory of the process and its descendants. What they share counts once."""
    own, shared = 0, 0
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                info = member.memory_info()
                libraries = getattr(info, "shared", 0)  # only Linux says
                own, shared = own + info.rss - libraries, max(shared, libraries)
    return own + shared
