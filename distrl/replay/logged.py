"""Cuts one finite stream of logged steps into segments, losing none of them."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from distrl.experience import PADDING, RESET, SEGMENT_STEPS, TRUNCATED, Segments, Step, TaskSpec
from distrl.replay.segments import SegmentBuilder


class Move(NamedTuple):
    """One step of one env."""

    observation: np.ndarray | None  # (H, *frame); needed only where an episode starts
    action: int
    reward: float
    frame: np.ndarray  # what the action led to
    ends: int
    cut: bool = False  # the log stops here, and not the episode


def segments_of(
    tasks: TaskSpec, game: int, lookahead: int, moves: Iterable[Move]
) -> Iterator[Segments]:
    """A stream that stops in mid-episode is truncated there, and padded to a whole segment."""
    blank = tasks.frames(tasks.history)
    padding = Move(blank, 0, 0, blank[0], PADDING)
    builder, unsent = None, 0

    def add(builder: SegmentBuilder, move: Move, following: Move) -> list[Segments]:
        parts = move.frame, move.reward, np.uint8(move.ends), following.observation
        step = Step(*(np.asarray(part)[None] for part in parts))
        segments = builder.add(np.array([move.action]), step, version=0)
        return [] if segments is None else [segments]

    for move, following in pairwise(chain(moves, [padding])):
        builder = builder or SegmentBuilder(
            tasks, lookahead, np.array([game]), np.asarray(move.observation)[None]
        )
        if following is padding and not move.ends & RESET:
            move = move._replace(ends=move.ends | TRUNCATED)
        yield from (full := add(builder, move, following))
        unsent += 1 - SEGMENT_STEPS * len(full)
    while builder and unsent > 0:
        yield from (full := add(builder, padding, padding))
        unsent -= SEGMENT_STEPS * len(full)
