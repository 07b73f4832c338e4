"""What the loop runs: the deep pipeline, or the tabular baseline."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Protocol

from distrl.config.schema import Config
from distrl.datasets.dataset import Dataset
from distrl.datasets.recorder import Recorder
from distrl.experience import Arrays, Episode, Segments, TaskSpec
from distrl.metrics.counters import Counters
from distrl.metrics.monitor import Monitor
from distrl.runtime.role import Kind
from distrl.runtime.supervisor import Supervisor
from distrl.storage.directory import RunDirectory


@dataclass(frozen=True)
class Context:
    config: Config
    tasks: TaskSpec
    directory: RunDirectory
    ledger: Counters
    monitor: Monitor
    supervisor: Supervisor
    datasets: Sequence[Dataset]  # to learn from
    recorder: Recorder | None

    def identity(self) -> dict[str, Any]:
        """What a checkpoint needs for its weights to be used."""
        return {"config": self.config.model_dump(mode="json"), "tasks": asdict(self.tasks)}

    def experienced(self, segments: Segments | None, episodes: Iterable[Episode]) -> None:
        """Takes note of play, and records it if the run is to."""
        if self.recorder and segments:
            self.recorder.add(segments)
        for game, score in episodes:
            self.monitor.scored(self.tasks.games[game], score)
            if self.recorder:
                self.recorder.tallies[game].add_episode(score)


class Snapshot(NamedTuple):
    parts: dict[str, Arrays]
    replay: list[Callable[[], dict[str, Any]]]


class Job(Protocol):
    def kinds(self) -> list[Kind]: ...

    def dispatch(self) -> None:
        """Starts whatever calls the budget and the limiter allow."""

    def is_settled(self) -> bool:
        """No work is under way, and none is owed."""

    def wrap_up(self) -> bool:
        """After training: starts what is left to do, and says whether anything is."""

    def snapshot(self, then: Callable[[Snapshot], None], lost: Callable[[], None]) -> None:
        """Calls `then` at a moment when the snapshot agrees with the ledger, or else `lost`."""

    def gauges(self) -> dict[str, float]:
        """Current readings, by TensorBoard tag."""

    def summary(self) -> dict[str, Any]: ...

    def closing_words(self) -> list[str]: ...
