"""`distrl.train`: checks the input, opens the run directory, connects, and runs the loop."""

import math
import shlex
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from os import PathLike
from typing import TYPE_CHECKING, Any

from distrl.config.loading import Source
from distrl.config.schema import Config
from distrl.datasets.dataset import IN_RUN, Dataset
from distrl.datasets.recorder import Recorder
from distrl.metrics.choosing import open_loggers
from distrl.metrics.counters import Counters
from distrl.metrics.monitor import Monitor
from distrl.metrics.progress import Progress, last_words
from distrl.runtime.clock import Clock
from distrl.runtime.machine import this_machine
from distrl.runtime.signals import StopRequest
from distrl.runtime.supervisor import Supervisor, Timeouts
from distrl.runtime.waiting import run_to_end
from distrl.storage.checkpoints import Checkpoint, folder
from distrl.storage.directory import RunDirectory, open_directory
from distrl.storage.events import Events
from distrl.tasks.task import Task
from distrl.training.connecting import join_cluster, open_pool
from distrl.training.job import Context, Job
from distrl.training.loop import Loop
from distrl.training.making import Making, Surroundings, maker_count
from distrl.training.planning import Plan, is_finished, plan
from distrl.training.provenance import describe_launch, launches_of
from distrl.training.resolving import resolve_for_machine
from distrl.training.tabular import TabularJob

if TYPE_CHECKING:
    from distrl.runtime.ray_pool import RayPool


def train(
    source: Source,
    overrides: Sequence[str] = (),
    run_dir: str | PathLike[str] | None = None,
    address: str | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Trains a preset or a YAML file, resuming `run_dir` if it holds this run. Returns its summary.

    `source` may also be a run directory, which resumes with its saved settings. Code that is
    named only by those, or by a dataset, is imported only with `trust_code`.

    Raises `InputError` for bad input and `RunError` if the run fails. After Ctrl-C or SIGTERM it
    saves, and then lets the signal take its usual course.
    """
    stop = StopRequest()
    summary = train_until(stop, source, overrides, run_dir, address, trust_code=trust_code)
    stop.pass_on()
    return summary


def train_until(
    stop: StopRequest,
    source: Source,
    overrides: Sequence[str],
    run_dir: str | PathLike[str] | None,
    address: str | None,
    allotted: "RayPool | None" = None,
    code: dict[str, str] | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Trains until the budget is spent or `stop` hears a signal, and returns the summary.

    `allotted` is the part of a cluster that a sweep has set aside for this run, and `code` has
    the sweep's hashes of the user's code.
    """
    with ExitStack() as stack:
        clock, progress = stack.enter_context(Clock()), Progress()
        planned = plan(source, overrides, run_dir, code, trust_code=trust_code)
        config, task = planned.config, planned.task
        cluster = allotted or join_cluster(stack, config, address)
        machine = cluster.machine() if cluster else this_machine(_may_use_gpu(config))
        config = resolve_for_machine(config, task, machine)
        directory = stack.enter_context(open_directory(planned.store, config, progress.say))
        resumed = directory.resumed
        saved = resumed.state if resumed else {}
        counters = Counters(config.run, saved.get("counters"), clock.seconds, config.offline)
        if resumed and is_finished(config, resumed):
            return _leave_finished(directory, resumed, counters, progress)

        has_own_data = config.offline and not planned.datasets
        making = None
        if has_own_data and not resumed:
            making = Making(config, task, directory.store, IN_RUN)
        launch = describe_launch(planned.asked, config, planned.code, resumed, counters.steps)
        directory.notes += [*planned.notes, *machine.gpu_notes]
        directory.notes.append(_greeting(config, task, directory, counters))
        stack.enter_context(stop.listening())
        pool = stack.enter_context(open_pool(config, machine, cluster, _processes(config)))
        stack.enter_context(stop.listening())  # again, since `ray.init` takes SIGTERM
        stack.enter_context(progress)

        directory.write_first_summary()
        if making:
            makers = maker_count(planned.asked, machine)
            around = Surroundings(pool, makers, stop, clock.seconds, directory.log)
            if not _make_data(making, around, config, directory, counters, launch):
                return directory.summary
        datasets = [Dataset(directory.store.location)] if has_own_data else planned.datasets

        events = Events(directory.store, directory.writer, saved.get("events"))
        loggers = open_loggers(config, directory, events, counters.steps, progress.say)
        monitor = Monitor(counters, task, stack.enter_context(loggers), directory.log)
        timeouts = Timeouts(config.run.hang_seconds, config.run.placement_seconds)
        supervisor = Supervisor(pool, timeouts, monitor.record_incident)
        recorder = _recorder(config, task, directory, saved.get("dataset"))
        context = Context(
            config,
            task,
            machine,
            directory,
            counters,
            monitor,
            supervisor,
            datasets,
            recorder,
            [*launches_of(resumed), launch],
        )

        async def run() -> dict[str, Any]:
            return await Loop(context, _job(context, planned), events, progress, stop).run()

        summary = run_to_end(run())
    # Only now does a bucket have every file.
    progress.say(last_words(summary, planned.store.location, task.metrics))
    return summary


def _job(context: Context, planned: Plan) -> Job:
    if context.config.run.agent == "tabular":
        return TabularJob(context, planned.initial)
    from distrl.training.pipeline import Pipeline  # a table needs no torch

    return Pipeline(context, planned.initial)


def _recorder(
    config: Config, task: Task, directory: RunDirectory, saved: dict[str, Any] | None
) -> Recorder | None:
    if not config.data.record:
        return None
    store, writer = directory.store, directory.writer
    recorder = Recorder(store, writer, IN_RUN, task.spec, config.env, config.lookahead, saved)
    writer.submit(recorder.cut())  # it may list files from after the checkpoint
    return recorder


def _make_data(
    making: Making,
    around: Surroundings,
    config: Config,
    directory: RunDirectory,
    counters: Counters,
    launch: dict[str, Any],
) -> bool:
    """Makes the data of a run that is given none. Returns False if a signal came first."""

    def summary(status: str) -> dict[str, Any]:
        counters.add()
        return {"status": status} | counters.summary() | {"launches": [launch]}

    counters.total.seconds += making.earlier_seconds
    directory.begin(summary("running"))
    directory.notes.clear()  # they have now been logged
    try:
        making.run(around, 60 * config.data.time_share * (config.run.minutes or math.inf))
    except Exception as error:
        with suppress(Exception):  # whatever failed may well prevent this too
            directory.record(f"Failed: {error}")
            directory.write_failure(summary("failed") | {"error": str(error)})
        raise
    if not making.is_finished:
        directory.log("Stopped while making data. The same command goes on from there.")
        directory.write_summary(summary("stopped"))
    directory.writer.drain()
    directory.store.flush()
    return making.is_finished


def _may_use_gpu(config: Config) -> bool:
    on_cpu = config.learner.device == "cpu" and config.actors.inference != "gpu"
    return config.run.agent == "deep" and not on_cpu


def _leave_finished(
    directory: RunDirectory, resumed: Checkpoint, counters: Counters, progress: Progress
) -> dict[str, Any]:
    if directory.summary.get("status") != "finished":  # it was killed in its last moment
        directory.write_summary(resumed.state["summary"] | {"checkpoint": folder(resumed.number)})
        directory.writer.drain()
    for note in directory.notes:
        progress.say(note)
    progress.say(
        f"{directory.store.location} has already finished, at {counters.steps:,} steps. "
        "Raise run.steps or run.minutes to go on, or pick another --run-dir."
    )
    return directory.summary


def _processes(config: Config) -> int:
    if config.run.agent == "tabular":
        return 1
    services = 1 if config.actors.inference == "service" else 0
    actors = 0 if config.offline else config.actors.count or 1
    return actors + config.learner.count + config.replay.shards + services


def _greeting(config: Config, task: Task, directory: RunDirectory, counters: Counters) -> str:
    games = (
        ", ".join(task.spec.games) if len(task.spec.games) <= 8 else f"{len(task.spec.games)} games"
    )
    what = f"a Q-table on {games}"
    if config.run.agent == "deep":
        envs = f"{config.actors.count or 'auto'} x {config.actors.envs} envs"
        what = (
            f"{config.network.kind} with {config.head.kind} heads on {games}; learner on "
            f"{config.learner.device}, {'offline' if config.offline else envs}"
        )
    start = f"Resuming at {counters.steps:,} steps:" if directory.resumed else "Training"
    return (
        f"{start} {what}.\nWatch with: tensorboard --logdir {shlex.quote(directory.store.location)}"
    )
