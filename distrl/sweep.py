"""`distrl sweep`: runs over settings and seeds, side by side, and then their report."""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from distrl.analysis.comparison import Comparison
from distrl.analysis.report import write_report
from distrl.config.grid import SEED, grid
from distrl.config.loading import UNSET, load_config
from distrl.config.schema import Config
from distrl.errors import InputError, RunError
from distrl.runtime.machine import Machine, this_machine
from distrl.runtime.signals import StopRequest
from distrl.storage.checkpoints import Checkpoint, Checkpoints
from distrl.storage.directory import mark_failed
from distrl.storage.outputs import write_file
from distrl.storage.stores import open_store, reading
from distrl.training.connecting import inside_ray
from distrl.training.launch import train_until
from distrl.training.planning import Plan, is_finished, plan
from distrl.training.rerun import check_rerun
from distrl.training.resolving import resolve_for_machine
from distrl.training.users_code import users_modules, with_users_code

_MARKER = ".sweep"


class Share(NamedTuple):
    """What each run gets."""

    cpus: int | None  # None: 1, or 8 with a GPU
    gpus: int | None  # None: 1 if there are any


def sweep(
    source: str | PathLike[str],
    overrides: Sequence[str],
    over: Sequence[str],
    seeds: int | None,
    out: str,
    address: str | None,
    share: Share,
    say: Callable[[str], object],
    stop: StopRequest,
) -> Comparison | None:
    """Checks every run before any starts. The same call again finishes those that are left.

    Returns None if `stop` hears a signal, once the runs under way have saved.
    """
    root = open_store(out).location.rstrip("/")
    cells = _cells(source, over, seeds, overrides, root)
    plans = {folder: _plan(source, cell, folder) for folder, cell in cells.items()}
    left = {}
    for folder, each in plans.items():
        if saved := _saved(folder):
            check_rerun(each, saved)
        if not is_finished(each.config, saved):
            left[folder] = each
    say(f"{len(plans)} runs, of which {len(plans) - len(left)} are finished already.")
    failures = _run_all(left, root, address, share, say, stop) if left else {}
    if stop.signal:
        return None
    for folder, cause in failures.items():
        with suppress(InputError):  # that may be the very cause, which is raised below
            mark_failed(plans[folder].store, cause)
    if done := [folder for folder in plans if folder not in failures]:
        comparison = write_report(done, f"{root}/report", say)
    if failures:
        lines = "".join(f"\n  {folder}: {cause}" for folder, cause in failures.items())
        raise RunError(f"{len(failures)} of {len(plans)} runs did not finish:{lines}")
    return comparison


def _cells(
    source: str | PathLike[str],
    over: Sequence[str],
    seeds: int | None,
    overrides: Sequence[str],
    root: str,
) -> dict[str, list[str]]:
    """Each run's folder and overrides. A run from before `seeds` was given serves as seed 0."""
    cells = grid(source, over, seeds, overrides)
    seedless = grid(source, over, None, overrides) if seeds else {}
    earlier = {(*cell, f"{SEED}=0"): f"{root}/{name}" for name, cell in seedless.items()}
    folders = {}
    for name, cell in cells.items():
        folder, other = f"{root}/{name}", earlier.get(tuple(cell))
        if other and (saved := _saved(other)) and saved.config.run.seed == 0 and not _saved(folder):
            folder = other
        folders[folder] = cell
    return folders


def _saved(folder: str) -> Checkpoint | None:
    with reading(store := open_store(folder)):
        return Checkpoints(store).peek()


def _plan(source: str | PathLike[str], cell: list[str], folder: str) -> Plan:
    """From the command alone, since saved settings would hide one that was taken away."""
    try:
        return plan(source, _anchored(source, cell), folder, use_saved=False)
    except InputError as error:
        raise InputError(str(error).replace("--run-dir", "--out")) from None


def _run_all(
    plans: dict[str, Plan],
    root: str,
    address: str | None,
    share: Share,
    say: Callable[[str], object],
    stop: StopRequest,
) -> dict[str, str]:
    from distrl.runtime import session, trials

    with ExitStack() as stack:
        stack.enter_context(stop.listening())
        joins = address or inside_ray()
        cluster = stack.enter_context(session.joined(address or "auto")) if joins else None
        node = cluster.machine() if cluster else this_machine()
        part = _part_of(node, share, may_grow=bool(address))
        # A private Ray has a home of its own, and buckets need the user's credentials.
        home, jobs = None if cluster else str(Path.home()), {}
        for folder, each in plans.items():
            config = each.config
            resolve_for_machine(config, each.task, part)  # refuses now what its trial would
            job = partial(_train, _for_part(each.asked, part), each.code, _absolute(folder), home)
            jobs[folder] = trials.Trial(with_users_code(config, job), config.run.hang_seconds)
        for note in node.gpu_notes:
            say(note)
        write_file(f"{root}/{_MARKER}", b"")
        pool = cluster or stack.enter_context(session.private(node, node.cores))
        stack.enter_context(stop.listening())  # again, since `ray.init` takes SIGTERM
        modules = (module for each in plans.values() for module in users_modules(each.config))
        stack.enter_context(session.sending_code(modules, pool))
        patience = config.run.placement_seconds
        return trials.run_trials(jobs, part.cores, part.gpus, patience, say, stop)


def _part_of(node: Machine, share: Share, may_grow: bool) -> Machine:
    gpus = min(1, node.gpus) if share.gpus is None else share.gpus
    cpus = share.cpus or (min(8, max(1, node.cores * gpus // max(1, node.gpus))) if gpus else 1)
    if (cpus > node.cores or gpus > node.gpus) and not may_grow:
        cause = f" that torch can use ({node.gpu_problem})" if node.gpu_problem else ""
        raise InputError(f"this machine has {node.cores} CPUs and {node.gpus} GPUs{cause}")
    return node.part(cpus, gpus)


def _anchored(source: str | PathLike[str], overrides: list[str]) -> list[str]:
    """With absolute paths, since a worker has another working directory."""
    config = load_config(source, overrides)
    paths = {"run.init_from": config.run.init_from and _absolute(config.run.init_from)}
    data = [path if path == UNSET else _absolute(path) for path in config.data.paths]
    changed = {key: value for key, value in (paths | {"data.paths": data}).items() if value}
    return [*overrides, *(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in changed.items())]


def _for_part(config: Config, part: Machine) -> Config:
    """On one core the roles take turns anyway, and do that best in one process."""
    alone = part.cores == 1 and not part.gpus and config.learner.count == 1
    return config.with_values(run={"driver": "local"}) if alone else config


def _absolute(location: str) -> str:
    return location if "://" in location else str(Path(location).expanduser().absolute())


def _train(config: Config, code: dict[str, str], run_dir: str, home: str | None) -> dict[str, Any]:
    from distrl.runtime.trials import STOP, allotted

    os.environ.update({"HOME": home} if home else {})
    if "://" not in run_dir and not Path(run_dir).with_name(_MARKER).exists():
        raise InputError("its node cannot see --out; on a cluster, use a bucket or a shared disk")
    return train_until(STOP, config, [], run_dir, None, allotted(), code)
