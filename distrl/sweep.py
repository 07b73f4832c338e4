"""`distrl sweep`: runs over settings and seeds, side by side, and then their report."""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from distrl.analysis.comparison import Comparison
from distrl.analysis.report import write_report
from distrl.config.grid import grid
from distrl.config.loading import UNSET, load_config
from distrl.config.schema import Config
from distrl.errors import InputError, RunError
from distrl.runtime.machine import Machine, this_machine
from distrl.runtime.signals import StopRequest
from distrl.storage.checkpoints import Checkpoints
from distrl.storage.outputs import write_file
from distrl.storage.stores import open_store
from distrl.training.launch import inside_ray, train_until
from distrl.training.planning import Plan, is_finished, plan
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
) -> Comparison:
    """Checks every run before any starts. The same call again finishes those that are left."""
    root = open_store(out).location.rstrip("/")
    cells = {f"{root}/{name}": cell for name, cell in grid(source, over, seeds, overrides).items()}
    plans = {
        folder: plan(source, _anchored(source, cell), folder) for folder, cell in cells.items()
    }
    left = {
        folder: each
        for folder, each in plans.items()
        if not is_finished(each.config, Checkpoints(each.store).peek())
    }
    say(f"{len(plans)} runs, of which {len(plans) - len(left)} are finished already.")
    failures = _run_all(left, root, address, share, say) if left else {}
    if done := [folder for folder in plans if folder not in failures]:
        comparison = write_report(done, f"{root}/report", say)
    if failures:
        lines = "".join(f"\n  {folder}: {cause}" for folder, cause in failures.items())
        raise RunError(f"{len(failures)} of {len(plans)} runs did not finish:{lines}")
    return comparison


def _run_all(
    plans: dict[str, Plan],
    root: str,
    address: str | None,
    share: Share,
    say: Callable[[str], object],
) -> dict[str, str]:
    from distrl.runtime import session, trials

    with ExitStack() as stack:
        joins = address or inside_ray()
        cluster = stack.enter_context(session.joined(address or "auto")) if joins else None
        node = cluster.machine() if cluster else this_machine()
        part = _part_of(node, share, may_grow=bool(address))
        # A private Ray has a home of its own, and buckets need the user's credentials.
        home, jobs = None if cluster else str(Path.home()), {}
        for folder, (config, task, *_) in plans.items():
            resolve_for_machine(config, task, part)  # refuses now what its trial would
            job = partial(_train, _for_part(config, part), _absolute(folder), home)
            jobs[folder] = with_users_code(config, job)
        write_file(f"{root}/{_MARKER}", b"")
        pool = cluster or stack.enter_context(session.private(node, node.cores))
        modules = (module for each in plans.values() for module in users_modules(each.config))
        stack.enter_context(session.sending_code(modules, pool))
        return trials.run_trials(jobs, part.cores, part.gpus, config.run.placement_seconds, say)


def _part_of(node: Machine, share: Share, may_grow: bool) -> Machine:
    gpus = min(1, node.gpus) if share.gpus is None else share.gpus
    cpus = share.cpus or (min(8, max(1, node.cores * gpus // max(1, node.gpus))) if gpus else 1)
    if (cpus > node.cores or gpus > node.gpus) and not may_grow:
        raise InputError(f"this machine has {node.cores} CPUs and {node.gpus} GPUs")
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


def _train(config: Config, run_dir: str, home: str | None) -> None:
    from distrl.runtime.trials import allotted

    os.environ.update({"HOME": home} if home else {})
    if "://" not in run_dir and not Path(run_dir).with_name(_MARKER).exists():
        raise InputError("its node cannot see --out; on a cluster, use a bucket or a shared disk")
    train_until(StopRequest(), config, [], run_dir, None, allotted())
