"""`distrl status`: where a run stands, from its directory alone."""

import json
import math
import time
from os import PathLike
from typing import Any

from distrl.errors import InputError
from distrl.storage.checkpoints import SNAPSHOTS, Checkpoints
from distrl.storage.directory import CONFIG, FORMAT, PROGRESS, read_summary
from distrl.storage.liveness import is_live
from distrl.storage.stores import Store, open_store, reading
from distrl.training.sources import saved_config

_COUNTS = ("env_steps", "updates", "samples", "seconds")


def read_status(location: str | PathLike[str]) -> dict[str, Any]:
    """A run's state, counters, scores and saved weights. It imports none of the user's code."""
    with reading(store := open_store(location)):
        return _status(store)


def read_progress(store: Store) -> dict[str, Any]:
    """What progress.json holds, or nothing if no launch has written one."""
    try:
        return dict(json.loads(store.read(PROGRESS)))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _status(store: Store) -> dict[str, Any]:
    # First, or a run that finished in between would seem to have been killed.
    is_running = is_live(store)
    summary, checkpoint = read_summary(store), Checkpoints(store).peek()
    if not (summary.get("format") or is_running):
        raise InputError(f"{store.location} is not a run directory")
    if summary.get("format", FORMAT) not in range(1, FORMAT + 1):
        raise InputError(f"{store.location} was written by a newer distrl; upgrade distrl")
    saved = checkpoint.state["summary"] if checkpoint else {}
    summary = summary if "status" in summary else saved
    state = summary.get("status", "running")
    progress = read_progress(store) if state == "running" else {}
    is_newer = progress.get("seconds", -1) >= summary.get("seconds", 0)
    if progress.get("launch") != len(summary.get("launches", [])):
        progress = {}  # an earlier launch's
    latest = summary | progress if progress and is_newer else progress | summary
    live = progress if is_running else {}

    status = {
        "run_dir": store.location,
        "status": "running" if is_running else "killed" if state == "running" else state,
        "phase": live.get("phase", "starting") if is_running else None,
        "error": None if is_running else summary.get("error"),
    }
    status |= {key: latest.get(key, 0) for key in _COUNTS}
    status |= _budget(store, status, has_config=bool(checkpoint) or _has_config(store))
    written_at = progress.get("written_at")
    return status | {
        "steps_per_second": (live or summary).get("steps_per_second"),
        "seconds_left": live.get("seconds_left"),
        "seconds_since_report": written_at and max(0, time.time() - written_at),
        "bottleneck": latest.get("bottleneck"),
        "scores": latest.get("scores", {}),
        "evaluation": latest.get("evaluation"),
        "best": latest.get("best"),
        "restarts": summary.get("restarts", 0),
        "checkpoint_step": saved.get("updates" if status["unit"] == "updates" else "env_steps"),
        "snapshots": Checkpoints(store, SNAPSHOTS).complete_numbers(),
    }


def _has_config(store: Store) -> bool:
    try:
        store.read(CONFIG, 1)
    except FileNotFoundError:  # as while a run starts, or makes its data
        return False
    return True


def _budget(store: Store, counts: dict[str, Any], has_config: bool) -> dict[str, Any]:
    if not has_config:
        unknown = dict.fromkeys(("budget_steps", "budget_minutes"))
        return {"games": [], "unit": "steps", "steps": 0, "share": 0} | unknown
    config = saved_config(store)
    run, steps = config.run, counts["updates" if config.offline else "env_steps"]
    shares = steps / (run.steps or math.inf), counts["seconds"] / 60 / (run.minutes or math.inf)
    return {
        "games": list(config.env.games),
        "unit": "updates" if config.offline else "steps",
        "steps": steps,
        "share": min(1, max(shares)),
        "budget_steps": run.steps,
        "budget_minutes": run.minutes,
    }
