"""What a setting means for naming, resuming and comparing runs. Patterns are shell globs."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

_UPKEEP = (
    "run.*_seconds",
    "run.keep_checkpoints",
    "run.snapshot_steps",
    "run.loggers",
    "run.accept_code_change",
    "actors.count",
    "eval.*",
)
_HARDWARE = (
    *("learner.device", "learner.threads", "learner.count", "learner.games_per_batch"),
    "learner.buffer_gb",
)

# May change from launch to launch without giving the run another default directory.
OPERATIONAL = (*_UPKEEP, "run.steps", "run.minutes")

# Where a run's work is done, which a sweep may change when it is run again.
PLACEMENT = (
    *("run.driver", "learner.device", "learner.threads", "learner.compile"),
    *("actors.threads", "actors.inference"),
)

# What the weights and the replay were made with, and so cannot change when a run resumes.
FIXED = (
    *("run.agent", "run.seed", "run.init_from", "env.*", "network.*", "head.*"),
    *("learner.loss", "replay.n_step", "replay.shards"),
    *("data.record", "data.size", "data.fraction", "data.reward_noise"),
)

# What a run that resumes takes from its checkpoint, and not from a preset, which a later release
# may have changed. The rest say which run is meant, what its budget is, and where it runs.
KEPT = ("explore.*", "replay.*", "learner.*", "head.*", "network.*", "tabular.*")
NOT_KEPT = ("head.kind", *_HARDWARE)

# How and where a run was carried out, and not what was tried.
INCIDENTAL = (
    *(*_UPKEEP, *_HARDWARE, "run.driver", "actors.threads", "actors.inference"),
    "actors.envs_per_game",
    *("replay.shards", "learner.compile", "data.record"),
)


def among(key: str, patterns: Iterable[str]) -> bool:
    """Whether the dotted key matches any of the patterns."""
    return any(fnmatchcase(key, pattern) for pattern in patterns)
