"""What a sweep and its trials tell each other: signs of life one way, and a stop the other.

The sweep is the judge of a hang, since a call that holds the GIL silences all of its process.
"""

import json
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

import psutil
import ray
from ray.experimental import internal_kv

from distrl import heartbeat
from distrl.runtime.pulse import PULSE, Reading
from distrl.runtime.signals import StopRequest

REPORT_SECONDS = 0.25


class TrialLink:
    """One sweep's entries in Ray's key-value store."""

    def __init__(self) -> None:
        self._prefix = f"distrl/sweep/{uuid4().hex}/"
        self._moved: dict[str, tuple[int, float]] = {}  # each run's last beats, and their time

    @contextmanager
    def reporting(self, run: str, hang_seconds: float, stop: StopRequest) -> Iterator[None]:
        """In a trial: sends its pulse, and passes the sweep's signal on to `stop`."""
        ended, node = threading.Event(), ray.get_runtime_context().get_node_id()

        def exchange() -> None:
            report = json.dumps([node, os.getpid(), *PULSE.read(hang_seconds)])
            internal_kv._internal_kv_put(f"{self._prefix}runs/{run}", report)
            if number := internal_kv._internal_kv_get(f"{self._prefix}stop"):
                stop.signal = signal.Signals(int(number))

        def keep_exchanging() -> None:
            while not ended.wait(REPORT_SECONDS):
                exchange()

        exchange()
        threading.Thread(target=keep_exchanging, name="pulse", daemon=True).start()
        heartbeat.listeners.append(PULSE.beat)
        try:
            yield
        finally:
            heartbeat.listeners.remove(PULSE.beat)
            ended.set()

    def ask_to_stop(self, number: signal.Signals) -> None:
        """Has every trial save and end."""
        internal_kv._internal_kv_put(f"{self._prefix}stop", str(number.value))

    def hang_of(self, run: str, clock: Callable[[], float]) -> str | None:
        """How the run has hung, if it has. `clock` must leave out this process's pauses."""
        if not (report := internal_kv._internal_kv_get(f"{self._prefix}runs/{run}")):
            return None
        node, pid, *fields = json.loads(report)
        reading = Reading(*fields)
        if run not in self._moved or self._moved[run][0] != reading.beats or _is_paused(node, pid):
            self._moved[run] = reading.beats, clock()
        if clock() - self._moved[run][1] < reading.patience + 2 * REPORT_SECONDS:
            return None
        # A silenced process could not say where it went after its last report.
        place = f", and was last seen in {reading.place}" if reading.place else ""
        return (
            f"it hung: it made no progress for {reading.patience:.0f} s{place}; "
            "if that is normal, raise run.hang_seconds"
        )

    def forget(self, run: str) -> None:
        """Drops what an earlier life of the run reported."""
        internal_kv._internal_kv_del(f"{self._prefix}runs/{run}")
        self._moved.pop(run, None)

    def close(self) -> None:
        """Removes the entries, which would stay on a cluster."""
        internal_kv._internal_kv_del(self._prefix, del_by_prefix=True)


def _is_paused(node: str, pid: int) -> bool:
    with suppress(psutil.Error):
        is_here = node == ray.get_runtime_context().get_node_id()
        return is_here and psutil.Process(pid).status() == psutil.STATUS_STOPPED
    return False
