"""The data maker: turns a task's chunks of work into segments."""

from collections.abc import Iterator, Sequence
from typing import Any

from distrl import heartbeat
from distrl.experience import TERMINATED, TRUNCATED, Episode, Rollout, Segments, Trajectory
from distrl.replay.logged import LoggedStep, segments_of
from distrl.tasks.task import Task


class Maker:
    """The role that makes offline data for a task that has no actors."""

    def __init__(self, task: Task, lookahead: int) -> None:
        self._task, self._lookahead = task, lookahead

    def make(self, chunk: Any) -> Rollout | None:
        """One chunk's data, or None if it gave no transition."""
        made, layout = self._task.make_data(chunk), self._task.spec.observation
        parts = list(segments_of(layout, 0, self._lookahead, logged_steps(made.trajectories)))
        episodes = [Episode(0, score) for score in made.scores]
        return Rollout(Segments.concatenate(parts), episodes) if parts else None


def logged_steps(trajectories: Sequence[Trajectory]) -> Iterator[LoggedStep]:
    """Every step of these episodes, in order."""
    for frames, actions, rewards, terminated in trajectories:
        heartbeat.beat()
        for step, (action, reward) in enumerate(zip(actions, rewards, strict=True)):
            is_last = step == len(actions) - 1
            ends = (TERMINATED if terminated else TRUNCATED) if is_last else 0
            yield LoggedStep(frames[step][None], action, reward, frames[step + 1], ends)
