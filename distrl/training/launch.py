"""`distrl.train`: checks the input, opens the run directory, connects, and runs the loop."""

import hashlib
import os
import shlex
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from distrl.config.loading import UNSET, Source, is_file, load_config
from distrl.config.schema import Config
from distrl.config.traits import OPERATIONAL, among
from distrl.datasets.dataset import Dataset, check_fit, with_logged_env
from distrl.errors import InputError
from distrl.experience import Arrays, TaskSpec
from distrl.metrics.counters import Counters
from distrl.metrics.progress import Progress
from distrl.runtime.machine import Machine, this_machine
from distrl.runtime.pool import Pool, local_pool
from distrl.runtime.signals import StopRequest
from distrl.storage.checkpoints import Checkpoint, folder, read_weights
from distrl.storage.directory import RunDirectory, check_directory, earlier_recipe, open_directory
from distrl.storage.stores import Store, open_store
from distrl.tasks.lookup import describe, expanded
from distrl.training.build import users_modules
from distrl.training.loop import Loop
from distrl.training.resolving import resolve_for_machine, resolve_for_task
from distrl.training.transfer import initial_weights

if TYPE_CHECKING:
    from distrl.runtime.ray_pool import RayPool


def train(
    source: Source,
    overrides: Sequence[str] = (),
    run_dir: str | PathLike[str] | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Trains a preset or a YAML file, resuming `run_dir` if it holds this run. Returns its summary.

    Raises `InputError` for bad input and `RunError` if the run fails. After Ctrl-C or SIGTERM it
    saves, and then lets the signal take its usual course.
    """
    stop = StopRequest()
    summary = train_until(stop, source, overrides, run_dir, address)
    stop.pass_on()
    return summary


class Plan(NamedTuple):
    """A run whose input has been checked, as far as that needs no machine."""

    config: Config
    tasks: TaskSpec
    store: Store
    datasets: list[Dataset]
    initial: Arrays
    notes: list[str]


def plan(source: Source, overrides: Sequence[str], run_dir: str | PathLike[str] | None) -> Plan:
    """Changes nothing, and raises `InputError` for bad input."""
    config = load_config(source, overrides)
    store = open_store(_default_directory(source, config) if run_dir is None else run_dir)
    if recipe := earlier_recipe(store):
        config = load_config(source, overrides, recipe)
    if UNSET in config.data.paths:
        raise InputError(f"{source} trains offline; set data.paths to datasets, or recorded runs")
    datasets = [Dataset(path) for path in config.data.paths]
    config = with_logged_env(config, datasets)
    tasks = describe(config.env)
    config = resolve_for_task(config, tasks)
    check_directory(store, config)
    check_fit(config, tasks, datasets)
    notes: list[str] = []
    return Plan(config, tasks, store, datasets, _initial(store, config, tasks, notes), notes)


def is_finished(config: Config, checkpoint: Checkpoint | None) -> bool:
    """Whether the run finished, and its budget has not been raised since."""
    if checkpoint is None or checkpoint.state["summary"]["status"] != "finished":
        return False
    return Counters(config.run, checkpoint.state["ledger"], 0, config.offline).is_spent


def train_until(
    stop: StopRequest,
    source: Source,
    overrides: Sequence[str],
    run_dir: str | PathLike[str] | None,
    address: str | None,
    allotted: "RayPool | None" = None,
) -> dict[str, Any]:
    """`allotted` is the part of a cluster that a sweep has set aside for this run."""
    launched, progress = time.monotonic(), Progress()
    config, tasks, store, datasets, initial, notes = plan(source, overrides, run_dir)
    if address is not None and config.run.driver == "local":
        raise InputError("--address needs run.driver=ray")

    with ExitStack() as stack:
        cluster = allotted or _join_cluster(stack, config, address)
        machine = cluster.machine() if cluster else this_machine(_may_use_gpu(config))
        config = resolve_for_machine(config, tasks, machine)
        directory = stack.enter_context(open_directory(store, config, progress.say))
        resumed = directory.resumed
        saved = resumed.state["ledger"] if resumed else None
        ledger = Counters(config.run, saved, launched, config.offline)
        if resumed and is_finished(config, resumed):
            return _leave_finished(directory, resumed, ledger, progress)

        directory.notes += [*notes, _greeting(config, tasks, directory, ledger)]
        stack.enter_context(stop.listening())
        pool = stack.enter_context(_pool(config, machine, cluster))
        stack.enter_context(stop.listening())  # again, since `ray.init` takes SIGTERM
        stack.enter_context(progress)
        return Loop(config, tasks, directory, ledger, pool, progress, initial, datasets).run(stop)


def _join_cluster(stack: ExitStack, config: Config, address: str | None) -> "RayPool | None":
    if config.run.driver == "local" or not (address or inside_ray()):
        return None
    from distrl.runtime.session import joined

    return stack.enter_context(joined(address or "auto"))


def inside_ray() -> bool:
    """Whether the caller has connected already, or was started by `ray job submit`."""
    ray = sys.modules.get("ray")
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ or bool(ray and ray.is_initialized())


def _pool(
    config: Config, machine: Machine, cluster: "RayPool | None"
) -> AbstractContextManager[Pool]:
    if config.run.driver == "local":
        return local_pool(config.learner.threads)
    from distrl.runtime.session import private, sending_code

    if cluster:
        return sending_code(users_modules(config), cluster)
    return private(machine, _processes(config))


def _may_use_gpu(config: Config) -> bool:
    on_cpu = config.learner.device == "cpu" and config.actors.inference != "gpu"
    return config.run.agent == "deep" and not on_cpu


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


def _initial(store: Store, config: Config, tasks: TaskSpec, notes: list[str]) -> Arrays:
    started = any(name.endswith("manifest.json") for name in store.names("checkpoints"))
    if config.run.init_from is None or started:  # by now the other run may be gone
        return {}
    source = read_weights(config.run.init_from, notes.append)
    return initial_weights(source, config, tasks, notes.append)


def _leave_finished(
    directory: RunDirectory, resumed: Checkpoint, ledger: Counters, progress: Progress
) -> dict[str, Any]:
    if directory.summary.get("status") != "finished":  # it was killed in its last moment
        directory.write_summary(resumed.state["summary"] | {"checkpoint": folder(resumed.number)})
        directory.writer.drain()
    for note in directory.notes:
        progress.say(note)
    progress.say(
        f"{directory.store.location} has already finished, at {ledger.steps:,} steps. "
        "Raise run.steps or run.minutes to go on, or pick another --run-dir."
    )
    return directory.summary


def _processes(config: Config) -> int:
    if config.run.agent == "tabular":
        return 1
    served = config.actors.inference == "service"
    actors = 0 if config.offline else config.actors.count or 1
    return actors + config.learner.count + config.replay.shards + served


def _greeting(config: Config, tasks: TaskSpec, directory: RunDirectory, ledger: Counters) -> str:
    games = ", ".join(tasks.games) if len(tasks.games) <= 8 else f"{len(tasks.games)} games"
    what = f"a Q-table on {games}"
    if config.run.agent == "deep":
        envs = f"{config.actors.count or 'auto'} x {config.actors.envs} envs"
        what = (
            f"{config.network.kind} with {config.head.kind} heads on {games}; learner on "
            f"{config.learner.device}, {'offline' if config.offline else envs}"
        )
    start = f"Resuming at {ledger.steps:,} steps:" if directory.resumed else "Training"
    return (
        f"{start} {what}.\nWatch with: tensorboard --logdir {shlex.quote(directory.store.location)}"
    )
