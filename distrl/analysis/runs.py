"""What a report needs of each run, and which runs belong together."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from os.path import realpath
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from distrl.analysis.scalars import training_seconds
from distrl.config.loading import flatten
from distrl.config.schema import Config, as_text
from distrl.config.traits import INCIDENTAL, among
from distrl.errors import InputError
from distrl.storage.checkpoints import Checkpoint, Checkpoints
from distrl.storage.events import read_scalars
from distrl.storage.stores import open_store, reading
from distrl.tasks.atari.catalog import ACTIONS, rom_of

_SEED = "run.seed"
# The others follow the games.
_BY_GAME = ("env.games", "actors.envs", "actors.envs_per_game", "data.paths")
_LABEL_LENGTH = 90
_FRAMES_PER_STEP = 4


class Curve(NamedTuple):
    """One game's scores over a run, with the steps and seconds at which they were logged."""

    steps: np.ndarray
    seconds: np.ndarray
    scores: np.ndarray
    is_evaluation: bool  # if not, they are the scores of training episodes


@dataclass(frozen=True)
class Run:
    """The settings, summary and learning curves that were read from a run directory."""

    location: str
    config: Config
    summary: dict[str, Any]
    curves: dict[str, Curve]  # by game: training scores, or offline, the evaluator's
    evaluations: dict[str, Curve] = field(default_factory=dict)  # the evaluator's other curves

    @property
    def steps(self) -> int:
        """How far the run has got, in agent steps over all games, or offline, in updates."""
        return self.summary["updates" if self.config.offline else "env_steps"]

    @property
    def unit(self) -> str:
        """What `experience` counts: frames, steps or updates."""
        if self.config.offline:
            return "updates"
        return "frames" if rom_of(self.config.env.games[0]) in ACTIONS else "steps"

    @property
    def games_sharing_steps(self) -> int:
        """The number of games among which the run's steps are divided. An update serves all."""
        return 1 if self.config.offline else len(self.config.env.games)

    def experience(self, steps: Any) -> Any:
        """Converts the run's steps to how much of its `unit` each game has had."""
        per_step = _FRAMES_PER_STEP if self.unit == "frames" else 1
        return steps * per_step / self.games_sharing_steps

    @property
    def evaluated(self) -> dict[str, float] | None:
        """The evaluator's scores, if they are those of the final weights."""
        evaluation = self.summary.get("evaluation")
        current = evaluation and evaluation["updates"] == self.summary["updates"]
        return evaluation["scores"] if evaluation and current else None

    @property
    def code(self) -> dict[str, str]:
        """Short hashes of each of the user's modules, for every version that the run has used."""
        versions: dict[str, list[str]] = {}
        for launch in self.summary.get("launches", []):
            for name, digest in launch["code"].items():
                versions.setdefault(name, []).append(digest[:6])
        return {name: "+".join(dict.fromkeys(found)) for name, found in versions.items()}


def read_runs(locations: Sequence[str | PathLike[str]], say: Callable[[str], object]) -> list[Run]:
    """Reads the runs at the given locations. A folder of runs stands for all the runs in it."""
    found = (folder for location in locations for folder in _run_folders(location))
    folders = {realpath(folder): folder for folder in found}.values()  # each run once
    runs = {folder: _read(folder, say) for folder in folders}
    named = {open_store(location).location for location in locations}
    for folder in (folder for folder, run in runs.items() if run is None):
        if folder in named or not any(runs.values()):
            raise InputError(f"{folder} is not a run directory with a checkpoint")
        say(f"Leaving out {folder}, which has no checkpoint.")
    return [run for run in runs.values() if run]


def differences(runs: Sequence[Run], by_status: bool = True) -> list[dict[str, str]]:
    """Returns each run's values of the settings that differ, and `by_status`, whether it finished.

    Seeds are ignored. So are games, if the runs split one benchmark between them. Settings that do
    not affect learning, such as hardware, count only if nothing else tells two runs apart.
    """
    flats = _settings(runs)
    choices = {frozenset(run.config.env.games) for run in runs}
    sizes = set(map(len, choices))
    pooled = all(_disjoint([c for c in choices if len(c) == size]) for size in sizes)
    by_count = pooled and not _disjoint(choices)  # as for a generalist beside single-game agents
    for run, flat, code in zip(runs, flats, _differing_code(runs), strict=True):
        flat |= code
        flat["games_per_run"] = str(len(run.config.env.games)) if by_count else ""
        flat["env.games"] = "+".join(sorted(run.config.env.games))
        flat["finished"] = str(run.summary["status"] == "finished") if by_status else ""
    ignored = (_SEED, *_BY_GAME) if pooled and len(choices) > 1 else (_SEED,)
    varied = [key for key in flats[0] if key not in ignored and len({f[key] for f in flats}) > 1]
    keys = [key for key in varied if not among(key, INCIDENTAL)]
    if len({tuple(flat[key] for key in (*keys, _SEED, "env.games")) for flat in flats}) < len(runs):
        keys = varied
    keys.sort(key=lambda key: not key.endswith(".kind"))
    return [{key: flat[key] for key in keys} for flat in flats]


def _settings(runs: Sequence[Run]) -> list[dict[str, str]]:
    """Each run's settings as text, with a key for each argument that any run passes to its code."""
    flats = [flatten(run.config.flat()) for run in runs]
    # A setting that holds no arguments stays whole, as an empty dict.
    keys = [key for flat in flats for key, value in flat.items() if value != {}]
    return [
        {key: as_text(flat.get(key, "default")) for key in dict.fromkeys(keys)} for flat in flats
    ]


def _differing_code(runs: Sequence[Run]) -> list[dict[str, str]]:
    """Each run's hashes of those of the user's modules that are not the same wherever used."""
    codes = [run.code for run in runs]
    names = sorted({name for code in codes for name in code})
    differing = [name for name in names if len({c[name] for c in codes if name in c}) > 1]
    return [{f"code of {name}": code.get(name, "none") for name in differing} for code in codes]


def _disjoint(choices: Collection[frozenset[str]]) -> bool:
    return sum(map(len, choices)) == len(frozenset().union(*choices))


def grouped(runs: Sequence[Run], by_status: bool = True) -> dict[str, list[Run]]:
    """Groups runs by their `differences`, which also serve as labels unless they are too long."""
    groups: dict[str, list[Run]] = {}
    for run, own in zip(runs, differences(runs, by_status), strict=True):
        groups.setdefault(", ".join(f"{k}={value}" for k, value in own.items()), []).append(run)
    if 0 < max(map(len, groups)) <= _LABEL_LENGTH:
        return groups
    names = [_name(group[0].config) for group in groups.values()]
    if len(set(names)) < len(names):
        folders = (PurePath(group[0].location).name for group in groups.values())
        names = [f"{number}: {folder}" for number, folder in enumerate(folders, 1)]
    return dict(zip(names, groups.values(), strict=True))


def _name(config: Config) -> str:
    tabular = config.run.agent == "tabular"
    return "Q-table" if tabular else f"{config.network.kind}, {config.head.kind}"


def _run_folders(location: str | PathLike[str]) -> Iterator[str]:
    with reading(store := open_store(location)):
        names = [name for name in store.names() if name.rpartition("/")[2] == "summary.json"]
        linked = (path.parent for path in Path(store.location).glob("*/summary.json"))
        names += [f"{folder.name}/summary.json" for folder in linked if folder.is_symlink()]
    if "summary.json" in names or not names:
        yield store.location
    else:
        yield from (f"{store.location}/{name.rpartition('/')[0]}" for name in names)


def _read(location: str, say: Callable[[str], object]) -> Run | None:
    with reading(store := open_store(location)):
        checkpoint: Checkpoint | None = Checkpoints(store).latest(say, parts=())
        scalars = read_scalars(store)
    if checkpoint is None:
        return None
    config = checkpoint.config

    def curves(prefix: str, is_evaluation: bool) -> dict[str, Curve]:
        found = {}
        for tag in (tag for tag in scalars if tag.startswith(prefix)):
            if points := [point for point in scalars[tag] if np.isfinite(point[1])]:
                steps, scores = np.transpose(points)
                seconds = training_seconds(scalars, steps)
                found[tag.removeprefix(prefix)] = Curve(steps, seconds, scores, is_evaluation)
        return found

    # The report works the IQM out over runs, and offline, the games' evaluations are the scores.
    repeated = ("IQM", *(config.env.games if config.offline else ()))
    evaluations = {k: curve for k, curve in curves("eval/", True).items() if k not in repeated}
    summary = checkpoint.state["summary"]
    return Run(location, config, summary, curves("score/", config.offline), evaluations)
