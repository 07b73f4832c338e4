"""Checks a run's input, and finds its directory, before anything is started or written."""

import hashlib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from distrl.config.loading import UNSET, Source, is_file, load_config
from distrl.config.schema import Config
from distrl.config.traits import OPERATIONAL, among
from distrl.datasets.dataset import Dataset, check_fit, with_logged_env
from distrl.errors import InputError
from distrl.experience import Arrays
from distrl.metrics.counters import Counters
from distrl.storage.checkpoints import Checkpoint, read_weights
from distrl.storage.directory import check_directory, saved_settings
from distrl.storage.stores import Store, open_store
from distrl.tasks.lookup import expanded, make_task
from distrl.tasks.spec import TaskSpec
from distrl.tasks.task import Task
from distrl.training.resolving import resolve_for_task
from distrl.training.transfer import initial_weights


class Plan(NamedTuple):
    """A run whose input has been checked, as far as that needs no machine."""

    config: Config
    task: Task
    store: Store
    datasets: list[Dataset]
    initial: Arrays
    notes: list[str]


def plan(source: Source, overrides: Sequence[str], run_dir: str | PathLike[str] | None) -> Plan:
    """Loads and checks the settings. It changes nothing, and raises `InputError` for bad input."""
    config = load_config(source, overrides)
    store = open_store(_default_directory(source, config) if run_dir is None else run_dir)
    if saved := saved_settings(store):
        config = load_config(source, overrides, saved)
    if UNSET in config.data.paths:
        raise InputError(f"{source} trains offline; set data.paths to datasets, or recorded runs")
    datasets = [Dataset(path) for path in config.data.paths]
    config = with_logged_env(config, datasets)
    task = make_task(config.env)
    config = resolve_for_task(config, task)
    task.config = config.env
    check_directory(store, config)
    check_fit(config, task.spec, datasets)
    notes: list[str] = []
    return Plan(config, task, store, datasets, _initial(store, config, task.spec, notes), notes)


def is_finished(config: Config, checkpoint: Checkpoint | None) -> bool:
    """Whether the run finished, and its budget has not been raised since."""
    if checkpoint is None or checkpoint.state["summary"]["status"] != "finished":
        return False
    return Counters(config.run, checkpoint.state["counters"], float, config.offline).is_spent


def _default_directory(source: Source, config: Config) -> Path:
    """The same settings, whatever their budget and timeouts, always get the same directory."""
    assert not isinstance(source, Config), "a config has no name, so it needs a run_dir"

    def settings(of: Config) -> dict[str, Any]:
        games = [game for name in of.env.games for game in expanded(name)]
        flat = of.flat() | {"env.games": [game.lower() for game in games]}
        return {key: value for key, value in flat.items() if not among(key, OPERATIONAL)}

    # Only what differs, so that a new setting in a later release renames nothing.
    usual = settings(Config() if is_file(source) else load_config(source))
    changed = sorted(item for item in settings(config).items() if item[1] != usual[item[0]])
    name = Path(source).stem.strip().lower()
    if changed or is_file(source):
        name += "-" + hashlib.sha256(repr(changed).encode()).hexdigest()[:6]
    return Path("runs", name)


def _initial(store: Store, config: Config, spec: TaskSpec, notes: list[str]) -> Arrays:
    started = any(name.endswith("manifest.json") for name in store.names("checkpoints"))
    if config.run.init_from is None or started:  # by now the other run may be gone
        return {}
    source = read_weights(config.run.init_from, notes.append)
    return initial_weights(source, config, spec, notes.append)
