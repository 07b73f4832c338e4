"""What a report needs of each run, and which runs belong together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from distrl.config.schema import Config
from distrl.errors import InputError
from distrl.storage.checkpoints import Checkpoint, Checkpoints
from distrl.storage.events import read_scalars
from distrl.storage.stores import open_store, reading

# Settings that say how and where a run was carried out, and not what was tried.
_INCIDENTAL = (
    *("run.seed", "run.driver", "_seconds", "keep_checkpoints", "eval.episodes", "eval.steps"),
    *("actors.count", "actors.threads", "actors.inference", "replay.window", "replay.shards"),
    *("learner.device", "learner.threads", "learner.compile", "learner.count", "data.record"),
    "learner.games_per_batch",
)
_LABEL_LENGTH = 90


class Curve(NamedTuple):
    steps: np.ndarray
    seconds: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class Run:
    location: str
    config: Config
    summary: dict[str, Any]
    curves: dict[str, Curve]  # by game

    @property
    def evaluated(self) -> dict[str, float] | None:
        """The evaluator's scores, if they are those of the final weights."""
        evaluation = self.summary.get("evaluation")
        current = evaluation and evaluation["updates"] == self.summary["updates"]
        return evaluation["scores"] if evaluation and current else None


def read_runs(locations: Sequence[str | PathLike[str]], say: Callable[[str], object]) -> list[Run]:
    """A folder of runs, such as a sweep's, stands for all of them."""
    folders = dict.fromkeys(run for location in locations for run in _run_folders(location))
    runs = {folder: _read(folder, say) for folder in folders}
    named = {open_store(location).location for location in locations}
    for folder in (folder for folder, run in runs.items() if run is None):
        if folder in named or not any(runs.values()):
            raise InputError(f"{folder} is not a run directory with a checkpoint")
        say(f"Leaving out {folder}, which has no checkpoint.")
    return [run for run in runs.values() if run]


def differences(runs: Sequence[Run]) -> list[dict[str, str]]:
    """Each run's values of the settings that differ. Seeds do not count.

    Nor do games, if no two choices of them overlap: such runs add up to one benchmark.
    """
    choices = {frozenset(run.config.env.games) for run in runs}
    ignored: tuple[str, ...] = _INCIDENTAL
    if sum(map(len, choices)) == len(frozenset().union(*choices)):
        ignored += (
            ("env.games", "actors.envs", "data.paths") if len(choices) > 1 else ("env.games",)
        )
    flats = [{key: _text(value) for key, value in run.config.flat().items()} for run in runs]
    keys = [k for k in flats[0] if not k.endswith(ignored) and len({f[k] for f in flats}) > 1]
    keys.sort(key=lambda key: not key.endswith(".kind"))
    return [{key: flat[key] for key in keys} for flat in flats]


def grouped(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """By `differences`, which are also the labels unless they are too long."""
    groups: dict[str, list[Run]] = {}
    for run, own in zip(runs, differences(runs), strict=True):
        groups.setdefault(", ".join(f"{k}={value}" for k, value in own.items()), []).append(run)
    if 0 < max(map(len, groups)) <= _LABEL_LENGTH:
        return groups
    names = [_name(group[0].config) for group in groups.values()]
    if len(set(names)) < len(names):
        folders = (PurePath(group[0].location).name for group in groups.values())
        names = [f"{number}: {folder}" for number, folder in enumerate(folders, 1)]
    return dict(zip(names, groups.values(), strict=True))


def _text(value: Any) -> str:
    return "auto" if value is None else "+".join(value) if isinstance(value, list) else str(value)


def _name(config: Config) -> str:
    tabular = config.run.agent == "tabular"
    return "Q-table" if tabular else f"{config.network.kind}, {config.head.kind}"


def _run_folders(location: str | PathLike[str]) -> Iterator[str]:
    with reading(store := open_store(location)):
        names = [name for name in store.names() if name.rpartition("/")[2] == "summary.json"]
    if "summary.json" in names or not names:
        yield store.location
    else:
        yield from (f"{store.location}/{name.rpartition('/')[0]}" for name in names)


def _read(location: str, say: Callable[[str], object]) -> Run | None:
    with reading(store := open_store(location)):
        checkpoint: Checkpoint | None = Checkpoints(store).latest(say, parts=())
        scalars = {tag: np.array(points).T for tag, points in read_scalars(store).items()}
    if checkpoint is None:
        return None
    # Each speed is the steps over the seconds since the last, so pauses between launches drop out.
    steps, speeds = scalars.get("speed/steps_per_second", np.ones((2, 1)))
    seconds = np.cumsum(np.diff(steps, prepend=0) / speeds)
    curves = {
        tag.removeprefix("score/"): Curve(at, np.interp(at, [0, *steps], [0, *seconds]), scores)
        for tag, (at, scores) in scalars.items()
        if tag.startswith("score/")
    }
    return Run(location, checkpoint.config, checkpoint.state["summary"], curves)
