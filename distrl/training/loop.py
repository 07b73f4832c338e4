"""The one training loop: dispatch, wait, log and checkpoint until the budget is spent."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from distrl.config.loading import to_yaml
from distrl.config.schema import Config
from distrl.datasets.dataset import IN_RUN, Dataset
from distrl.datasets.recorder import Recorder
from distrl.errors import DivergedError, RunError
from distrl.experience import Arrays, TaskSpec
from distrl.metrics.counters import Counters
from distrl.metrics.dashboard import dashboard
from distrl.metrics.monitor import Monitor
from distrl.metrics.progress import Progress, Standing, last_words
from distrl.runtime.pool import Pool
from distrl.runtime.signals import StopRequest
from distrl.runtime.supervisor import Supervisor
from distrl.storage.directory import RunDirectory
from distrl.storage.events import Events
from distrl.training.job import Context, Job, Snapshot
from distrl.training.pipeline import Pipeline
from distrl.training.tabular import TabularJob

_POLL_SECONDS = 0.1
_CATCH_UP_SECONDS = 3  # past run.minutes, for the learner to pay what it owes
_WRAP_UP_SECONDS, _WRAP_UP_SHARE = 60, 0.05
_SAVE_SECONDS = 9  # after a signal or a failure


class Loop:
    def __init__(
        self,
        config: Config,
        tasks: TaskSpec,
        directory: RunDirectory,
        ledger: Counters,
        pool: Pool,
        progress: Progress,
        initial: Arrays,
        datasets: Sequence[Dataset],
    ) -> None:
        self._config, self._tasks, self._directory = config, tasks, directory
        self._ledger, self._progress = ledger, progress
        saved = directory.resumed.state if directory.resumed else {}
        self._events = Events(directory.store, directory.writer, saved.get("events"))
        self._monitor = Monitor(ledger, self._events, tasks.games, directory.log)
        self._supervisor = Supervisor(pool, config.run, self._monitor.incident)
        recorder = _recorder(config, tasks, directory, saved.get("dataset"))
        self._context = context = Context(
            config, tasks, directory, ledger, self._monitor, self._supervisor, datasets, recorder
        )
        tabular = config.run.agent == "tabular"
        self._job: Job = TabularJob(context, initial) if tabular else Pipeline(context, initial)
        self._kinds = self._job.kinds()
        self._snapshotting = False
        self._writing: Future[None] | None = None
        self._saved: dict[str, Any] = {}  # the last checkpoint's summary
        self._checkpointed = self._logged = self._shown = self._moved = time.monotonic()
        self._position = (-1, -1)
        self._logged_share = self._share()

    def run(self, stop: StopRequest) -> dict[str, Any]:
        """Returns the summary of a finished or stopped run, and raises if it fails."""
        self._directory.begin(self._summary("running"))
        self._monitor.note("config", to_yaml(self._config))
        self._events.write(0, dashboard(self._config, self._directory.store.location))
        try:
            self._supervisor.start(self._kinds)
            while not (stop.signal or self._is_done()):
                self._turn()
            self._wrap_up(stop)
            return self._close("stopped" if stop.signal else "finished", stop)
        except Exception as error:
            self._fail(error)
            raise
        finally:
            self._supervisor.close()

    def _turn(self) -> None:
        run, now = self._config.run, time.monotonic()
        # A turn of its own: checkpoints then cannot reorder a reproducible run's work.
        if now - self._checkpointed >= run.checkpoint_seconds and self._can_save():
            self._save("running")
            self._supervisor.poll(0)
        if not self._supervisor.waits_for_resources:
            self._job.dispatch()
        self._supervisor.poll(_POLL_SECONDS)
        self._ledger.add()
        self._directory.writer.check()
        self._check_stall(now)
        # By share too, so that a run of seconds still has curves.
        if now - self._logged >= run.log_seconds or self._share() >= self._logged_share + 0.05:
            self._log()
        if now - self._shown >= (0.5 if self._progress.is_live else run.log_seconds):
            self._shown = now
            self._progress.show(self._standing())

    def _is_done(self) -> bool:
        overdue = self._ledger.seconds_left < -_CATCH_UP_SECONDS
        return overdue or (self._ledger.is_spent and self._job.is_settled())

    def _wrap_up(self, stop: StopRequest) -> None:
        """Plays the final weights, outside the run's own time and never for long."""
        seconds = max(_WRAP_UP_SECONDS, _WRAP_UP_SHARE * self._ledger.total.seconds)
        deadline, saved = time.monotonic() + seconds, False
        while not stop.signal and self._job.wrap_up():
            if not saved and (saved := self._can_save()):
                self._directory.log("Evaluating the final weights.")
                self._save("running")
            if time.monotonic() > deadline:
                self._directory.log(f"The last evaluation took over {seconds:.0f} s; dropping it.")
                break
            self._supervisor.poll(_POLL_SECONDS)
            self._ledger.skip()

    def _can_save(self) -> bool:
        return not self._snapshotting and (self._writing is None or self._writing.done())

    def _save(self, status: str) -> None:
        def write(snapshot: Snapshot) -> None:
            self._ledger.add()
            if status != "running":
                self._monitor.note("bottleneck", self._monitor.bottleneck())
                self._log()
            self._saved = self._summary(status)
            state = self._context.identity() | {"summary": self._saved}
            state |= {"ledger": self._ledger.state(), "events": self._events.state()}
            recorded = self._context.recorder and self._context.recorder.cut()

            def cuts() -> dict[str, Any]:
                return {
                    "replay": [c() for c in snapshot.replay],
                    "dataset": recorded and recorded(),
                }

            self._writing = self._directory.save(state, snapshot.parts, cuts)
            self._checkpointed, self._snapshotting = time.monotonic(), False

        self._snapshotting = True
        self._job.snapshot(write, lambda: setattr(self, "_snapshotting", False))

    def _save_last(self, status: str, stop: StopRequest | None) -> bool:
        """Waits for roles that are restarting, but not for long after a signal or a failure."""
        deadline = math.inf
        while self._saved.get("status") != status and (now := time.monotonic()) < deadline:
            if stop is None or stop.signal:
                deadline = min(deadline, now + _SAVE_SECONDS)
            if self._can_save():
                self._save(status)
            try:
                self._supervisor.poll(_POLL_SECONDS / 5)
            except RunError:
                if status != "failed":  # else the same role has failed again, which is no news
                    raise
            self._check_stall(now)
        self._directory.writer.drain()
        return self._saved.get("status") == status

    def _close(self, status: str, stop: StopRequest) -> dict[str, Any]:
        directory = self._directory
        self._ledger.warm = False  # the last save is no part of the run's speed
        if stop.signal:
            directory.log(f"{stop.signal.name}: saving, then stopping.")
        if (stop.signal and not self._has_worked()) or not self._save_last(status, stop):
            directory.log("Nothing new could be saved; the run resumes from its last checkpoint.")
            last = self._saved or (directory.resumed.state["summary"] if directory.resumed else {})
            directory.write_summary((last or self._summary(status)) | {"status": "stopped"})
        else:
            for text in self._job.closing_words():
                directory.log(text)
        directory.log(last_words(directory.summary, directory.store.location))
        directory.write_summary(directory.summary)  # this also uploads a bucket's log
        directory.writer.drain()
        return directory.summary

    def _fail(self, error: Exception) -> None:
        with suppress(Exception):  # whatever failed may well prevent this too
            self._directory.record(
                "\n".join([f"Failed: {error}", *getattr(error, "__notes__", [])])
            )
            self._directory.writer.check()
            if self._has_worked() and not isinstance(error, DivergedError):
                self._save_last("failed", None)
        with suppress(Exception):
            self._directory.write_failure(self._summary("failed") | {"error": str(error)})

    def _has_worked(self) -> bool:
        resumed = self._directory.resumed
        counter = "updates" if self._ledger.offline else "env_steps"
        return self._ledger.steps > (resumed.state["summary"][counter] if resumed else 0)

    def _check_stall(self, now: float) -> None:
        total, limit = self._ledger.total, self._config.run.stall_seconds
        position = total.env_steps, total.updates
        if position != self._position or self._supervisor.waits_for_resources:
            self._position, self._moved = position, now
        elif now - self._moved > limit:
            self._moved = now
            raise RunError(
                f"stalled: no step or update in {limit:g} s ({self._supervisor.describe()})"
            )

    def _log(self) -> None:
        supervisor, kinds = self._supervisor, [kind.needs.kind for kind in self._kinds]
        busy = {
            kind: (supervisor.busy_seconds[kind], len(supervisor.ready(kind))) for kind in kinds
        }
        busy["driver"] = supervisor.own_seconds, 1
        self._monitor.log(self._job.gauges(), busy)
        self._logged, self._logged_share = time.monotonic(), self._share()

    def _share(self) -> float:
        run, total = self._config.run, self._ledger.total
        shares = (
            self._ledger.steps / (run.steps or math.inf),
            total.seconds / 60 / (run.minutes or math.inf),
        )
        return min(1, max(shares))

    def _standing(self) -> Standing:
        ledger, scores = self._ledger, self._ledger.scores
        speed = self._monitor.latest.get("speed/steps_per_second", 0)
        left = min(ledger.seconds_left, ledger.steps_left / speed if speed else math.inf)
        if not ledger.warm:
            phase = "warming up" if self._has_worked() else "starting"
        else:
            phase = f"bottleneck: {kind}" if (kind := self._monitor.busiest()) else "training"
        unit = "updates" if ledger.offline else "steps"
        by_game = {game: scores.get(game) for game in self._tasks.games}
        return Standing(ledger.steps, unit, self._share(), speed, left, phase, by_game)

    def _summary(self, status: str) -> dict[str, Any]:
        bottleneck = {"bottleneck": self._monitor.busiest()}
        return {"status": status} | self._ledger.summary() | self._job.summary() | bottleneck


def _recorder(
    config: Config, tasks: TaskSpec, directory: RunDirectory, saved: dict[str, Any] | None
) -> Recorder | None:
    if not config.data.record:
        return None
    store, writer = directory.store, directory.writer
    recorder = Recorder(store, writer, IN_RUN, tasks, config.env, config.lookahead, saved)
    writer.submit(recorder.cut())  # it may list files from after the checkpoint
    return recorder
