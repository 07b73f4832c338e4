"""Checks that a run in a sweep's folder is the one that the sweep now asks for."""

import math

from distrl.config.schema import as_text
from distrl.config.traits import OPERATIONAL, PLACEMENT, among
from distrl.errors import InputError
from distrl.metrics.counters import Counters
from distrl.storage.checkpoints import Checkpoint
from distrl.training.planning import Plan, is_finished
from distrl.training.provenance import launches_of


def check_rerun(planned: Plan, saved: Checkpoint) -> None:
    """Refuses a saved run that would be reported under settings or a budget that it never had."""
    before, launches = saved.config.flat(), launches_of(saved)
    stays_finished = is_finished(planned.config, saved)
    for key, value in planned.config.flat().items():
        # A run that is left as it is would not be evaluated again.
        is_stale = stays_finished and key.startswith("eval.")
        may_change = among(key, (*OPERATIONAL, *PLACEMENT)) and not is_stale
        is_still_auto = value is None and (not launches or key in launches[-1]["auto"])
        if value != before[key] and not (may_change or is_still_auto):
            raise InputError(
                f"{planned.store.location} holds a run with {key}={as_text(before[key])}, and the "
                f"sweep now has {as_text(value)}. Pick another --out, or set it as it was."
            )
    run, old = planned.config.run, saved.config.run
    counters = Counters(run, saved.state["counters"], float, planned.config.offline)
    budgets = {
        "run.steps": (run.steps, old.steps, counters.steps),
        "run.minutes": (run.minutes, old.minutes, counters.total.seconds / 60),
    }
    for key, (budget, old_budget, spent) in budgets.items():
        if budget is not None and budget < min(old_budget or math.inf, spent):
            raise InputError(
                f"{planned.store.location} holds a run that is past {key}={budget}, at "
                f"{round(spent, 2):,}. Pick another --out, or raise the budget."
            )
