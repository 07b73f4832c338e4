"""`distrl dataset make`: makes a task's data on its own, for several runs to share."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from os import PathLike

from distrl.config.loading import Source, load_config
from distrl.config.schema import settled
from distrl.errors import InputError
from distrl.runtime.clock import Clock
from distrl.runtime.machine import this_machine
from distrl.runtime.signals import StopRequest
from distrl.storage.folder import PARTIAL
from distrl.storage.stores import LOCK, Store, open_store, reading
from distrl.tasks.lookup import make_task
from distrl.training.connecting import join_cluster, open_pool
from distrl.training.making import Making, Surroundings, maker_count, saved_state
from distrl.training.resolving import resolve_for_task


def make_dataset(
    source: Source,
    overrides: Sequence[str],
    out: str | PathLike[str],
    address: str | None,
    stop: StopRequest,
    say: Callable[[str], None],
) -> bool:
    """Makes, or goes on making, the data of a preset or file. Returns whether it is whole."""
    config = load_config(source, overrides)
    task = make_task(config.env)
    if not task.makes_data:
        raise InputError(f"{source} makes no data of its own; record a run with data.record=true")
    config, store = resolve_for_task(config, task), open_store(out)
    task.data_chunks(settled(config.data.size), config.run.seed)  # which checks its input
    with ExitStack() as stack:
        clock = stack.enter_context(Clock())
        _check_folder(store)
        with reading(store, "a dataset"):
            stack.enter_context(store.locked())
        making = Making(config, task, store, "")
        if not making.is_finished:
            cluster = join_cluster(stack, config, address)
            machine = cluster.machine() if cluster else this_machine(find_gpus=False)
            makers = maker_count(config, machine)
            stack.enter_context(stop.listening())
            pool = stack.enter_context(open_pool(config, machine, cluster, makers or 1))
            stack.enter_context(stop.listening())  # again, since `ray.init` takes SIGTERM
            making.run(Surroundings(pool, makers, stop, clock.seconds, say))
    return making.is_finished


def _check_folder(store: Store) -> None:
    """Refuses a folder whose files are not those of an earlier launch."""
    with reading(store, "a dataset"):
        if set(store.names()) - {LOCK, PARTIAL} and "recipe" not in saved_state(store, ""):
            raise InputError(f"{store.location} is not empty; pick another --out")
