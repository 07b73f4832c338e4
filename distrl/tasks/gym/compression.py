"""Measures what an env's frames take once they are compressed."""

import time
from contextlib import closing

import numpy as np
import zstandard

from distrl.experience import SEGMENT_STEPS
from distrl.tasks.generators import GlobalGenerators
from distrl.tasks.task import Task
from distrl.tasks.vector import MultiGameVectorEnv

_SEGMENTS, _GAMES, _SECONDS = 4, 8, 2.0


def measure_frame_bytes(task: Task) -> float:
    """The mean compressed size of a frame, in a few segments of random play of some games."""
    count = len(task.spec.games)
    games = range(0, count, -(-count // _GAMES))
    with GlobalGenerators(0).in_use():
        return float(np.mean([_of_game(task, game, _SECONDS / len(games)) for game in games]))


def _of_game(task: Task, game: int, seconds: float) -> float:
    rng = np.random.default_rng(0)
    with closing(MultiGameVectorEnv(task, [game], 1, rng)) as envs:
        frames, deadline = [envs.observations[0, -1].copy()], time.monotonic() + seconds
        while len(frames) < _SEGMENTS * SEGMENT_STEPS and time.monotonic() < deadline:
            legal = task.spec.observation.action_masks(envs.observations[:, -1])
            actions = task.spec.actions[game] if legal is None else np.flatnonzero(legal)
            step, _ = envs.step(rng.choice(actions, size=1))
            frames.append(step.frames[0].copy())
    starts = range(0, len(frames), SEGMENT_STEPS)
    segments = (np.stack(frames[start : start + SEGMENT_STEPS]) for start in starts)
    return sum(len(zstandard.compress(segment.data, 1)) for segment in segments) / len(frames)
