"""Has makers make a task's dataset in parallel, so that a later launch can go on with it."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from distrl.config.schema import Config, as_text, settled
from distrl.datasets.dataset import Dataset
from distrl.datasets.recorder import Recorder
from distrl.errors import InputError
from distrl.experience import Rollout
from distrl.roles.maker import Maker
from distrl.runtime.machine import Machine
from distrl.runtime.pool import Pool, Resources, RoleSpec
from distrl.runtime.role import Role
from distrl.runtime.signals import StopRequest
from distrl.runtime.supervisor import Supervisor, Timeouts
from distrl.runtime.waiting import run_to_end
from distrl.storage.stores import Store, reading
from distrl.storage.tensors import checksum
from distrl.storage.writer import Writer
from distrl.tasks.task import Task

STATE = "making.json"
_RECIPE = "env.games", "env.kwargs", "data.size", "run.seed", "replay.n_step"  # decide the data
_TICK_SECONDS, _SAVE_SECONDS = 0.1, 10
_FINGERPRINT_BYTES = 1 << 20
_CHUNKS_AHEAD = 4  # of the oldest unfinished one, for each maker


class Surroundings(NamedTuple):
    """What the making of a dataset needs from the launch that it is part of."""

    pool: Pool
    makers: int | None  # None is as many as fit on a cluster
    stop: StopRequest
    clock: Callable[[], float]  # seconds since the launch began
    say: Callable[[str], None]


def maker_count(asked: Config, machine: Machine) -> int | None:
    """A maker for each core, unless the user has set `actors.count`."""
    if asked.run.driver == "local":
        return 1
    return asked.actors.count or (None if machine.in_cluster else machine.cores)


def saved_state(store: Store, folder: str) -> dict[str, Any]:
    """How far an earlier launch got. It is empty if none began."""
    with reading(store, "a dataset"):
        if folder + STATE not in store.names(folder):
            return {}
        return json.loads(store.read(folder + STATE))


def _fingerprint(path: Path) -> str:
    """The file's size and the checksum of its start, since it may be too large to read whole."""
    with path.open("rb") as file:
        return f"{path.stat().st_size}:{checksum(file.read(_FINGERPRINT_BYTES))}"


class Making:
    """One launch's making of a dataset, in `folder` of a locked store.

    Chunks are recorded in order, and each has a file of its own. So the files do not depend on how
    many makers there are, or on where a launch was stopped.
    """

    def __init__(self, config: Config, task: Task, store: Store, folder: str) -> None:
        """Raises `InputError` if the folder has data that was made with other settings."""
        self._config, self._task, self._store, self._folder = config, task, store, folder
        self._recipe = {key: config.flat()[key] for key in _RECIPE}
        self._files = [_fingerprint(path) for path in task.data_files()]
        saved = saved_state(store, folder)
        self._saved = saved if saved.get("rows") else {}  # with no rows, settings may still change
        if self._saved:
            self._check_same_data()
        self.earlier_seconds: float = self._saved.get("seconds", 0)
        self.is_finished: bool = self._saved.get("is_finished", False)
        self._recorded = self._issued = self._saved.get("chunks", 0)
        chunks = task.data_chunks(settled(config.data.size), config.run.seed)
        self._chunks: Iterator[tuple[int, Any]] = islice(enumerate(chunks), self._recorded, None)
        self._is_all_issued = False
        self._lost: list[tuple[int, Any]] = []  # numbered chunks whose makers died
        self._made: dict[int, Rollout | None] = {}  # by number, until their turn to be recorded

    def run(self, around: Surroundings, seconds: float = math.inf) -> None:
        """Makes data until it is whole, all launches have spent `seconds`, or a signal comes."""
        if not self.is_finished:
            with closing(Writer(self._store.location)) as writer:
                run_to_end(self._run(around, seconds - self.earlier_seconds, writer))

    def _check_same_data(self) -> None:
        location = self._store.location
        for key, now in self._recipe.items():
            if (before := self._saved["recipe"].get(key)) != now:
                raise InputError(
                    f"{location} holds data made with {key}={as_text(before)}, which cannot "
                    f"change to {as_text(now)}; pick another folder"
                )
        files_differ = self._saved.get("files", self._files) != self._files
        if files_differ or Dataset(location).manifest.tasks != self._task.spec:
            raise InputError(
                f"a file that env.kwargs names has changed since {location} began; "
                "pick another folder"
            )

    async def _run(self, around: Surroundings, seconds: float, writer: Writer) -> None:
        config, run, state = self._config, self._config.run, self._saved.get("recorder")
        spec, lookahead = self._task.spec, config.replay.n_step
        recorder = Recorder(self._store, writer, self._folder, spec, config.env, lookahead, state)
        timeouts = Timeouts(run.hang_seconds, run.placement_seconds)
        supervisor = Supervisor(around.pool, timeouts, lambda _, words: around.say(words))
        makers = RoleSpec("maker", around.makers, Resources(1), central=False)
        supervisor.add(makers, partial(self._serve, supervisor))
        saved_at = around.clock()
        if not self._saved:  # first, so that a later launch knows the folder's files for ours
            self._store.write(self._folder + STATE, json.dumps({"recipe": self._recipe}).encode())
        try:
            supervisor.start()
            while not (self.is_finished or around.stop.signal):
                await supervisor.conditions.until(
                    lambda: self._recorded in self._made, _TICK_SECONDS
                )
                supervisor.raise_failure()
                writer.check()
                self._record(recorder)
                is_whole = self._is_all_issued and self._recorded == self._issued
                has_data = recorder.tallies[0].transitions > 0
                if is_whole and not has_data:
                    raise InputError(f"there was nothing to make {spec.games[0]}'s data from")
                self.is_finished = is_whole or (has_data and around.clock() > seconds)
                if around.clock() - saved_at >= _SAVE_SECONDS:
                    saved_at = around.clock()
                    self._save(recorder, writer, around)
                    around.say(f"Making data: {recorder.tallies[0].transitions:,} rows so far.")
        finally:
            await supervisor.close()
            self._save(recorder, writer, around)
            writer.drain()

    async def _serve(self, supervisor: Supervisor, maker: Role[Maker]) -> None:
        await maker.build(partial(Maker, self._task, self._config.replay.n_step))
        maker.is_ready = True

        def has_work() -> bool:
            room = _CHUNKS_AHEAD * len(supervisor.ready("maker")) - (self._issued - self._recorded)
            return bool(self._lost) or (room > 0 and not self._is_all_issued)

        while True:
            await supervisor.conditions.until(has_work)
            if (job := self._next_job()) is not None:
                number, chunk = job
                try:
                    self._made[number] = await maker.call(Maker.make, chunk)
                except BaseException:
                    self._lost.append(job)
                    raise
                maker.has_worked = True

    def _next_job(self) -> tuple[int, Any] | None:
        if self._lost:
            return self._lost.pop()
        job = next(self._chunks, None)
        if job is None:
            self._is_all_issued = True
        else:
            self._issued += 1
        return job

    def _record(self, recorder: Recorder) -> None:
        while self._recorded in self._made:
            if rollout := self._made.pop(self._recorded):
                recorder.add(rollout.segments)
                recorder.flush()
                for episode in rollout.episodes:
                    recorder.tallies[0].add_episode(episode.score)
            self._recorded += 1

    def _save(self, recorder: Recorder, writer: Writer, around: Surroundings) -> None:
        publish, rows = recorder.cut(), recorder.tallies[0].transitions
        state: dict[str, Any] = {"recipe": self._recipe, "files": self._files}
        state |= {"chunks": self._recorded, "rows": rows}
        state |= {"seconds": self.earlier_seconds + around.clock(), "is_finished": self.is_finished}

        def write() -> None:
            whole = state | {"recorder": publish()}
            self._store.write(self._folder + STATE, json.dumps(whole).encode())

        writer.submit(write)
