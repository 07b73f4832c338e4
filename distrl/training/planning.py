"""Checks a run's input, and finds its directory, before anything is started or written."""

import hashlib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from distrl.config.loading import UNSET, Source, is_file, load_config
from distrl.config.schema import Config, settled
from distrl.config.traits import OPERATIONAL, among
from distrl.datasets.dataset import Dataset, check_fit
from distrl.datasets.logged_env import check_frames_match, protocol_notes, with_logged_env
from distrl.errors import InputError
from distrl.experience import Arrays
from distrl.metrics.choosing import outside_loggers
from distrl.metrics.counters import Counters
from distrl.storage.checkpoints import Checkpoint, Checkpoints, WeightsName, read_weights
from distrl.storage.directory import check_directory, read_summary, saved_settings
from distrl.storage.stores import Store, open_store, reading
from distrl.tasks.lookup import describe, expanded, make_task
from distrl.tasks.spec import TaskSpec
from distrl.tasks.task import Task
from distrl.training.code_hashes import code_hashes
from distrl.training.provenance import check_code
from distrl.training.resolving import resolve_for_task
from distrl.training.snapshots import check_snapshots
from distrl.training.sources import SavedRun, is_run_directory, refuse_game
from distrl.training.transfer import initial_weights


class Plan(NamedTuple):
    """A run whose input has been checked, as far as that needs no machine."""

    config: Config
    task: Task
    store: Store
    datasets: list[Dataset]
    initial: Arrays
    notes: list[str]
    asked: Config  # before any `auto` was resolved
    code: dict[str, str]  # hashes of the user's own code


def plan(
    source: Source,
    overrides: Sequence[str],
    run_dir: str | PathLike[str] | None,
    code: dict[str, str] | None = None,
    use_saved: bool = True,
    trust_code: bool = False,
) -> Plan:
    """Loads and checks the settings. It changes nothing, and raises `InputError` for bad input.

    `code` is for a process that was sent the user's code without its files. With `use_saved`, a
    run that resumes keeps the settings that the user does not give. Code that is named only by a
    dataset, or by a run directory as `source`, is imported only with `trust_code`.
    """
    if not isinstance(source, Config) and is_run_directory(source):
        run = SavedRun(source, run_dir)
        store, config, given = run.store, run.config(overrides, trust_code), run.given(overrides)
    else:
        refuse_game(source, overrides)
        given = config = load_config(source, overrides)
        store = open_store(_default_directory(source, config) if run_dir is None else run_dir)
        if use_saved and (saved := saved_settings(store)):
            config = load_config(source, overrides, saved)
    check_snapshots(config.run)
    if UNSET in config.data.paths:
        raise InputError(f"{source} trains offline; set data.paths to datasets, or recorded runs")
    datasets = [Dataset(path) for path in config.data.paths]
    asked = config = with_logged_env(config, datasets, trust_code)
    task = make_task(config.env, describe(config.env, _stored_spec(store, config, datasets)))
    config = resolve_for_task(config, task)
    task.config = config.env
    outside_loggers(config.run.loggers)  # refuses one that could not start
    check_directory(store, config)
    check_fit(config, task.spec, datasets)
    with reading(store):
        checkpoint, summary = Checkpoints(store).peek(), read_summary(store)
    if checkpoint:
        _check_resume(store.location, checkpoint, given, config, task.spec)
    else:
        check_frames_match(config.env, datasets)
        if task.makes_data and not datasets:
            task.data_chunks(settled(config.data.size), config.run.seed)  # which checks its input
    if config.eval.episodes or not config.offline:
        task.prepare_envs()
    code = code_hashes(config) if code is None else code
    notes = check_code(store.location, checkpoint, summary, config, code)
    notes += protocol_notes(config.env, datasets)
    initial = _initial(store, config, task.spec, notes)
    return Plan(config, task, store, datasets, initial, notes, asked, code)


def is_finished(config: Config, checkpoint: Checkpoint | None) -> bool:
    """Whether the run finished, and its budget has not been raised since."""
    if checkpoint is None or checkpoint.state["summary"]["status"] != "finished":
        return False
    return Counters(config.run, checkpoint.state["counters"], float, config.offline).is_spent


def _stored_spec(store: Store, config: Config, datasets: list[Dataset]) -> TaskSpec | None:
    """The spec of the weights or the data that the run goes on from, if there are any."""
    with reading(store):
        checkpoint = Checkpoints(store).peek()
    if checkpoint is None and datasets:
        return datasets[0].manifest.tasks
    if checkpoint is None and config.run.init_from is not None:
        with reading(source := open_store(WeightsName.of(config.run.init_from).location)):
            checkpoint = Checkpoints(source).peek()
    return checkpoint.spec if checkpoint else None


def _check_resume(
    location: str, checkpoint: Checkpoint, given: Config, config: Config, spec: TaskSpec
) -> None:
    """Refuses what the saved weights would not fit. `given` has none of the saved settings."""
    if checkpoint.spec != spec or checkpoint.spec.spaces not in ((), spec.spaces):
        raise InputError(f"{', '.join(spec.games)}: the spaces have changed since {location} began")
    before, now = checkpoint.config.replay, config.replay
    returns_grow = now.gamma > before.gamma or (before.clip_rewards and not now.clip_rewards)
    if returns_grow and given.head.v_max is None and not config.head.scale_rewards:
        raise InputError(
            f"{location} has a range of values that is too narrow for a higher replay.gamma, or "
            "for unclipped rewards. Pick another --run-dir, with run.init_from; or to keep the "
            "range, set head.v_min, head.v_max and head.squash to those in its config.yaml."
        )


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
    location, best, step = WeightsName.of(config.run.init_from)
    source = read_weights(location, notes.append, best, step)
    return initial_weights(source, config, spec, notes.append)
