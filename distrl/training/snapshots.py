"""Keeps the weights every `run.snapshot_steps` steps."""

from itertools import count

from distrl.config.schema import Run
from distrl.errors import InputError
from distrl.experience import SEGMENT_STEPS
from distrl.training.job import Context, Job

MAX_SNAPSHOTS = 10_000


def check_snapshots(config: Run) -> None:
    """Refuses an interval that would fill the disk with snapshots."""
    every, steps = config.snapshot_steps, config.steps
    if every and steps and steps // every > MAX_SNAPSHOTS:
        raise InputError(
            f"run.snapshot_steps={every} would keep {steps // every:,} snapshots, and the limit is "
            f"{MAX_SNAPSHOTS:,}; the least for this budget is {-(-steps // MAX_SNAPSHOTS)}"
        )


class Snapshots:
    """Pauses the run at each snapshot's step until the learner has caught up, and saves it.

    So a snapshot has been trained on just that many steps, however fast each role is.
    """

    def __init__(self, context: Context, job: Job) -> None:
        self._context, self._counters, self._job = context, context.counters, job

    def start(self) -> None:
        """Finds the first snapshot that is still to be taken. Call this before any role works."""
        steps, every = self._counters.steps, self._context.config.run.snapshot_steps
        taken = self._context.directory.snapshots_up_to(steps)
        if not every:
            return
        # The last launch may have ended while it was pausing, up to a segment past the step.
        first = max(1, (steps - SEGMENT_STEPS) // every + 1) * every
        due = next(step for step in count(first, every) if step not in taken)
        self._counters.pause_at = due
        self._context.supervisor.spawn(self._take_all(due, every))

    def is_due(self) -> bool:
        """Whether the run has reached the step of a snapshot that has not been saved yet."""
        return self._counters.steps >= self._counters.pause_at

    async def _take_all(self, first: int, every: int) -> None:
        context, total = self._context, self._counters.total
        for step in range(first, first + MAX_SNAPSHOTS * every, every):
            self._counters.pause_at = step
            await context.until(lambda: self.is_due() and self._job.is_settled())
            weights = (await self._job.snapshot()).parts["weights"]
            counts = {"env_steps": total.env_steps, "updates": total.updates}
            context.directory.save_snapshot(step, context.identity() | {"summary": counts}, weights)
        self._counters.pause_at = float("inf")
        context.directory.log(f"{MAX_SNAPSHOTS:,} snapshots are the limit, so no more are taken.")
