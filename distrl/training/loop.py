"""The one training loop: logs and checkpoints while the roles work, until the budget is spent."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from distrl.config.loading import to_yaml
from distrl.errors import DivergedError, RunError
from distrl.metrics.progress import Progress, Status, brief_scores, last_words
from distrl.runtime.signals import StopRequest
from distrl.storage.events import Events
from distrl.storage.uploader import APPEND_SECONDS
from distrl.training.duration import LongRunNotice
from distrl.training.job import Context, Job
from distrl.training.snapshots import Snapshots

_TICK_SECONDS = 0.1
_LOG_SHARE = 0.05  # of the budget, so that a run of seconds still has curves
_CATCH_UP_SECONDS = 3  # past run.minutes, for the learner to pay what it owes
_FINAL_EVALUATION_SECONDS, _FINAL_EVALUATION_SHARE = 60, 0.05
_SAVE_SECONDS = 9  # after a signal or a failure


def final_evaluation_limit(run_seconds: float) -> float:
    """The seconds after which the last evaluation of a run of this length is dropped."""
    return max(_FINAL_EVALUATION_SECONDS, _FINAL_EVALUATION_SHARE * run_seconds)


class Loop:
    """One launch of a run, from its start to its last checkpoint."""

    def __init__(
        self, context: Context, job: Job, events: Events, progress: Progress, stop: StopRequest
    ) -> None:
        self._context, self._job, self._events = context, job, events
        self._progress, self._stop = progress, stop
        self._config, self._directory = context.config.run, context.directory
        self._counters, self._monitor = context.counters, context.monitor
        self._supervisor = context.supervisor
        self._saving: asyncio.Task[None] | None = None
        self._saved: dict[str, Any] = {}  # the last checkpoint's summary
        self._first_step = self._counters.steps
        self._saved_at = self._logged_at = self._shown_at = time.monotonic()
        self._logged_share = self._counters.share
        self._snapshots, self._notice = Snapshots(context, job), LongRunNotice(context)
        self._progress_due = 0.0
        self._moved: tuple[object, float] = None, 0  # the last sign of progress, and its time
        self._heartbeats: list[object] | None = None  # as they were halfway to a stall
        self._first_thread_time = time.thread_time()

    async def run(self) -> dict[str, Any]:
        """Returns the summary of a finished or stopped run, and raises if it fails."""
        self._counters.add()  # the time that starting took
        self._directory.begin(self._summary("running"))
        self._monitor.record_text("config", to_yaml(self._context.config))
        try:
            self._notice.check_before_start()
            self._snapshots.start()
            self._supervisor.start()
            await self._train()
            self._write_progress()
            self._context.is_stopping = True
            await self._evaluate_final_weights()
            return await self._close("stopped" if self._stop.signal else "finished")
        except Exception as error:
            self._context.is_stopping = True
            await self._fail(error)
            raise
        finally:
            await self._supervisor.close()

    async def _train(self) -> None:
        while not (self._stop.signal or self._is_done()):
            await self._tick(lambda: self._is_done() or self._has_advanced())
            self._counters.add()
            self._check_stall()
            now = time.monotonic()
            if now - self._saved_at >= self._config.checkpoint_seconds:
                self._start_saving()
            if now - self._logged_at >= self._config.log_seconds or self._has_advanced():
                self._log()
            if now - self._shown_at >= (
                0.5 if self._progress.is_live else self._config.log_seconds
            ):
                self._shown_at = now
                self._progress.show(self._status())
            if now >= self._progress_due:
                self._write_progress()
            self._notice.check_speed()
        if not (self._counters.steps or self._stop.signal):
            raise RunError(
                f"run.minutes={self._config.minutes:g} ran out before any step had been counted "
                f"({self._supervisor.describe()}); raise it, or for a slow env lower actors.envs"
            )

    async def _tick(self, condition: Callable[[], object]) -> None:
        """Lets the roles work for a moment, or until the condition holds. Raises their failures."""
        await asyncio.sleep(0)
        await self._context.until(lambda: condition() or self._supervisor.has_failed, _TICK_SECONDS)
        self._supervisor.raise_failure()
        self._directory.writer.check()

    def _is_done(self) -> bool:
        overdue = self._counters.seconds_left < -_CATCH_UP_SECONDS
        is_spent = self._counters.is_spent and not self._snapshots.is_due()
        return overdue or (is_spent and self._job.is_settled())

    def _has_advanced(self) -> bool:
        return self._counters.share >= self._logged_share + _LOG_SHARE

    async def _evaluate_final_weights(self) -> None:
        """This is outside the run's own time, and never takes long."""
        if self._stop.signal or not self._job.wants_final_evaluation():
            return
        self._counters.is_warm = False
        self._directory.log("Evaluating the final weights.")
        self._start_saving()
        seconds = final_evaluation_limit(self._counters.total.seconds)
        deadline = time.monotonic() + seconds
        task = self._supervisor.spawn(self._job.evaluate_final_weights())
        while not (task.done() or self._stop.signal):
            if time.monotonic() > deadline:
                self._directory.log(f"The last evaluation took over {seconds:.0f} s; dropping it.")
                break
            await self._tick(task.done)
            self._counters.skip()
        task.cancel()

    def _start_saving(self) -> None:
        if self._saving is None or self._saving.done():
            self._saving = self._supervisor.spawn(self._save("running"))

    async def _save(self, status: str) -> None:
        snapshot = await self._job.snapshot()
        # No pause from here to the write, so that the counters agree with the snapshot.
        self._counters.add()
        if status != "running":
            self._monitor.record_text("bottleneck", self._monitor.bottleneck())
            self._log()
        self._saved = self._summary(status)
        state = self._context.identity() | {"summary": self._saved}
        state |= {"counters": self._counters.state(), "events": self._events.state()}
        dataset = self._context.recorder and self._context.recorder.cut()

        def file_states() -> dict[str, Any]:
            return {"replay": [cut() for cut in snapshot.replay], "dataset": dataset and dataset()}

        written = self._directory.save(state, snapshot.parts, file_states)
        self._saved_at = time.monotonic()
        await asyncio.shield(asyncio.wrap_future(written))

    async def _save_last(self, status: str) -> bool:
        """Returns whether it saved. After a signal or a failure, it does not wait for long."""
        if self._saving:
            self._saving.cancel()
        self._saving = task = self._supervisor.spawn(self._save(status))
        deadline = math.inf
        while self._saved.get("status") != status and not task.done():
            if status == "failed" or self._stop.signal:
                deadline = min(deadline, time.monotonic() + _SAVE_SECONDS)
            if time.monotonic() > deadline:
                break
            try:
                await self._tick(task.done)
            except RunError:
                if status != "failed":  # else the same role has failed again, which is no news
                    raise
            self._counters.add()
            self._check_stall()
        task.cancel()
        self._directory.writer.drain()
        return self._saved.get("status") == status

    async def _close(self, status: str) -> dict[str, Any]:
        directory, signal = self._directory, self._stop.signal
        self._counters.is_warm = False  # the last save is no part of the run's speed
        if signal:
            directory.log(f"{signal.name}: saving, then stopping.")
        if (signal and not self._has_worked()) or not await self._save_last(status):
            self._supervisor.raise_failure()
            directory.log("Nothing new could be saved; the run resumes from its last checkpoint.")
            last = self._saved or (directory.resumed.state["summary"] if directory.resumed else {})
            stopped = {"status": "stopped", "launches": self._context.launches}
            directory.write_summary((last or self._summary(status)) | stopped)
        else:
            for text in self._job.closing_words():
                directory.log(text)
        metrics = self._context.task.metrics
        directory.record(last_words(directory.summary, directory.store.location, metrics))
        directory.write_summary(directory.summary)  # this also uploads a bucket's log
        directory.writer.drain()
        return directory.summary

    async def _fail(self, error: Exception) -> None:
        with suppress(Exception):  # whatever failed may well prevent this too
            notes = getattr(error, "__notes__", [])
            self._directory.record("\n".join([f"Failed: {error}", *notes]))
            self._directory.writer.check()
            if self._has_worked() and not isinstance(error, DivergedError):
                await self._save_last("failed")
        with suppress(Exception):
            self._directory.write_failure(self._summary("failed") | {"error": str(error)})

    def _has_worked(self) -> bool:
        return self._counters.steps > self._first_step

    def _check_stall(self) -> None:
        """By the counters' clock, which leaves pauses out."""
        total, limit = self._counters.total, self._config.stall_seconds
        position = total.env_steps, total.updates
        if position != self._moved[0] or self._supervisor.waits_for_resources:
            self._moved, self._heartbeats = (position, total.seconds), None
        elif self._heartbeats is None:
            if total.seconds - self._moved[1] > limit / 2:
                self._heartbeats = self._supervisor.heartbeats()
        elif total.seconds - self._moved[1] > limit:
            before, self._heartbeats, self._moved = (
                self._heartbeats,
                None,
                (position, total.seconds),
            )
            if not any(beat and beat not in before for beat in self._supervisor.heartbeats()):
                raise RunError(
                    f"stalled: no step or update in {limit:g} s ({self._supervisor.describe()})"
                )

    def _log(self) -> None:
        self._monitor.log(self._job.gauges(), self._busy())
        self._logged_at, self._logged_share = time.monotonic(), self._counters.share

    def _write_progress(self) -> None:
        """For `distrl status` and `distrl plan`."""
        counters, status, seconds = self._counters, self._status(), self._config.log_seconds
        if "://" in self._directory.store.location:  # each write uploads the growing files too
            seconds = max(seconds, APPEND_SECONDS)
        self._progress_due = time.monotonic() + seconds
        progress = asdict(counters.total) | {
            "written_at": time.time(),
            "launch": len(self._context.launches),
            "phase": status.phase,
            "is_warm": counters.is_warm,
            "steps_per_second": status.steps_per_second,
            "seconds_left": status.seconds_left if math.isfinite(status.seconds_left) else None,
            "scores": counters.scores,
            "evaluation": counters.evaluation or None,
            "best": counters.best_evaluation,
            "bottleneck": self._monitor.busiest(),
            "busy": self._busy(),
            "replay_bytes_per_transition": self._monitor.latest.get("replay/bytes_per_transition"),
        }
        self._directory.write_progress(progress)

    def _busy(self) -> dict[str, tuple[float, int]]:
        """For each kind of role, its busy seconds in this launch, and how many there are now."""
        supervisor = self._supervisor
        busy = {
            name: (supervisor.busy_seconds(name), len(supervisor.ready(name)))
            for name in supervisor.required
        }
        return busy | {"driver": (self._driver_seconds(), 1)}

    def _driver_seconds(self) -> float:
        """The event loop's CPU time. If roles run on it too, theirs is all that counts."""
        return time.thread_time() - self._first_thread_time if self._supervisor.pool.timed else 0

    def _status(self) -> Status:
        counters, task = self._counters, self._context.task
        speed = self._monitor.latest.get("speed/steps_per_second", 0)
        left = min(counters.seconds_left, counters.steps_to_finish / speed if speed else math.inf)
        if not counters.is_warm:
            phase = "warming up" if self._has_worked() else "starting"
        else:
            phase = f"bottleneck: {name}" if (name := self._monitor.busiest()) else "training"
        unit = "updates" if counters.offline else "steps"
        scores = brief_scores(task.spec.games, counters.scores, task.metrics)
        return Status(counters.steps, unit, counters.share, speed, left, phase, scores)

    def _summary(self, status: str) -> dict[str, Any]:
        rest = {"bottleneck": self._monitor.busiest(), "launches": deepcopy(self._context.launches)}
        return {"status": status} | self._counters.summary() | self._job.summary() | rest
