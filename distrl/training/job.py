"""What the loop runs, the deep pipeline or the tabular baseline, and what all their parts share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Protocol

from distrl.config.schema import Config
from distrl.datasets.dataset import Dataset
from distrl.datasets.recorder import Recorder
from distrl.experience import Arrays, Episode, Segments
from distrl.metrics.counters import Counters
from distrl.metrics.monitor import Monitor
from distrl.runtime.machine import Machine
from distrl.runtime.supervisor import Supervisor
from distrl.storage.directory import RunDirectory
from distrl.tasks.task import Task

_MOST_INFO_TAGS = 256  # over all games


@dataclass
class Context:
    """The run, as the coroutines that drive its roles see it."""

    config: Config
    task: Task
    machine: Machine
    directory: RunDirectory
    counters: Counters
    monitor: Monitor
    supervisor: Supervisor
    datasets: Sequence[Dataset]  # to learn from
    recorder: Recorder | None
    launches: list[dict[str, Any]]  # what each was made with; this one is the last
    is_stopping: bool = False  # once set, no new training work starts
    _info_tags: set[str] = field(default_factory=set, init=False)

    @property
    def may_work(self) -> bool:
        """Whether new training work may start."""
        return not (self.is_stopping or self.supervisor.waits_for_resources)

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        """Waits until the condition holds, or for `timeout` seconds."""
        await self.supervisor.conditions.until(condition, timeout)

    def identity(self) -> dict[str, Any]:
        """What a checkpoint needs for its weights to be used."""
        return {"config": self.config.model_dump(mode="json"), "tasks": asdict(self.task.spec)}

    def note_play(self, segments: Segments | None, episodes: Iterable[Episode]) -> None:
        """Logs the episodes' scores, lengths and info, and records the play if the run is to."""
        if self.recorder and segments:
            self.recorder.add(segments)
        for game, score, length, info in episodes:
            name = self.task.spec.games[game]
            self.monitor.record_score(name, score)
            if length is not None:
                self.monitor.record({f"episode_length/{name}": length})
            for key, value in info.items():
                self._record_info(f"info/{name}/{key}", value)
            if self.recorder:
                self.recorder.tallies[game].add_episode(score)

    def _record_info(self, tag: str, value: float) -> None:
        if tag in self._info_tags or len(self._info_tags) < _MOST_INFO_TAGS:
            self._info_tags.add(tag)
            self.monitor.record({tag: value})


class Snapshot(NamedTuple):
    """A job's part of a checkpoint."""

    parts: dict[str, Arrays]
    replay: list[Callable[[], dict[str, Any]]]  # each shard's `ReplayLog.cut`


class Job(Protocol):
    """A way of training. Making one adds its roles to the supervisor."""

    def is_settled(self) -> bool:
        """Whether no work is under way, and none is owed."""

    def wants_final_evaluation(self) -> bool:
        """Whether the final weights are still to be played."""

    async def evaluate_final_weights(self) -> None:
        """Returns once they have been played, or the evaluator has been given up."""

    async def snapshot(self) -> Snapshot:
        """The state that agrees with the counters as they are when this returns."""

    def gauges(self) -> dict[str, float]:
        """Current readings, by tag."""

    def summary(self) -> dict[str, Any]:
        """The job's part of summary.json."""

    def closing_words(self) -> list[str]:
        """What to tell the user at the end."""
