"""Cuts one finite stream of logged steps into segments, losing none of them."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from distrl.experience import PADDING, RESET, SEGMENT_STEPS, TRUNCATED, Segments, Step
from distrl.replay.segments import SegmentBuilder
from distrl.tasks.spec import ObservationSpec


class LoggedStep(NamedTuple):
    """One step of one env."""

    observation: np.ndarray | None  # (H, *frame); needed only where an episode starts
    action: int
    reward: float
    frame: np.ndarray  # what the action led to
    ends: int
    cut: bool = False  # the log stops here, and not the episode


def segments_of(
    layout: ObservationSpec, game: int, lookahead: int, steps: Iterable[LoggedStep]
) -> Iterator[Segments]:
    """Cuts logged steps into segments. A stream that stops in mid-episode is truncated there, and
    padded to a whole segment.
    """
    blank = layout.frames(layout.history)
    padding = LoggedStep(blank, 0, 0, blank[0], PADDING)
    builder, unsent = None, 0

    def add(builder: SegmentBuilder, logged: LoggedStep, next_step: LoggedStep) -> list[Segments]:
        parts = logged.frame, logged.reward, np.uint8(logged.ends), next_step.observation
        frames, rewards, ends, observations = (np.asarray(part)[None] for part in parts)
        step = Step(frames, rewards, ends, observations)
        segments = builder.add(np.array([logged.action]), step, version=0)
        return [] if segments is None else [segments]

    for logged, next_step in pairwise(chain(steps, [padding])):
        builder = builder or SegmentBuilder(
            layout, lookahead, np.array([game]), np.asarray(logged.observation)[None]
        )
        if next_step is padding and not logged.ends & RESET:
            logged = logged._replace(ends=logged.ends | TRUNCATED)
        yield from (full := add(builder, logged, next_step))
        unsent += 1 - SEGMENT_STEPS * len(full)
    while builder and unsent > 0:
        yield from (full := add(builder, padding, padding))
        unsent -= SEGMENT_STEPS * len(full)
