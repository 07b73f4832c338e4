"""Another tool's logs as independent parts, and the processes that turn those into segments."""

import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from distrl.config.schema import Env
from distrl.errors import InputError, RunError
from distrl.experience import RESET, Segments
from distrl.replay.logged import LoggedStep, segments_of
from distrl.tasks.spec import ObservationSpec, TaskSpec

_PIECE_SEGMENTS = 256


class Part(NamedTuple):
    """Some logs of one game that can be read on their own, such as one file."""

    name: str
    game: int
    read: Callable[[], Iterator[LoggedStep]]  # picklable, and alike at every call


class Logs(NamedTuple):
    """What an import reads, and the env in which an agent that learns from it is to be scored."""

    env: Env
    spec: TaskSpec
    parts: Sequence[Part]


class Job(NamedTuple):
    """A part to convert. Its first `done` segments were recorded before, and are left out."""

    number: int
    part: Part
    layout: ObservationSpec
    lookahead: int
    done: int


class Piece(NamedTuple):
    """Some of a part's segments. Its last piece has none, but the scores of its whole episodes."""

    number: int
    segments: Segments | None
    scores: Sequence[float] = ()


def converted(jobs: Sequence[Job], cores: int) -> Generator[Piece, None, None]:
    """Yields the pieces of all jobs, those of each one in order. Closing it ends the workers.

    A worker waits until its piece is taken, so memory does not grow if writing is the slow step.
    """
    if (workers := min(cores, len(jobs))) <= 1:
        for job in jobs:
            yield from _pieces(job)
        return
    waiting, context = deque(jobs), multiprocessing.get_context("spawn")
    busy: list[Any] = []
    with ExitStack() as stack:
        for _ in range(workers):
            ours, theirs = context.Pipe()
            with theirs:
                (process := context.Process(target=_work, args=(theirs,), daemon=True)).start()
            stack.enter_context(ours)
            stack.callback(process.join)
            stack.callback(process.kill)
            ours.send(waiting.popleft())
            busy.append(ours)
        while busy:
            ready: list[Any] = wait(busy)
            for worker in ready:
                yield (piece := _receive(worker))
                if piece.segments is None and waiting:
                    worker.send(waiting.popleft())
                elif piece.segments is None:
                    busy.remove(worker)


def _receive(worker: Connection) -> Piece:
    try:
        message = worker.recv()
    except (EOFError, OSError):
        raise RunError("a process of the import died; run it again, with fewer --cores") from None
    if isinstance(message, Exception):
        raise message
    return message


def _work(parent: Connection) -> None:
    """A worker's whole life, which ends with its parent's."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
    with suppress(EOFError, ConnectionError):
        try:
            while True:
                for piece in _pieces(parent.recv()):
                    parent.send(piece)
        except (InputError, RunError) as error:
            parent.send(error)


def _pieces(job: Job) -> Iterator[Piece]:
    scores: list[float] = []
    steps = _scored(job.part.read(), scores)
    segments = islice(segments_of(job.layout, job.part.game, job.lookahead, steps), job.done, None)
    while some := list(islice(segments, _PIECE_SEGMENTS)):
        yield Piece(job.number, Segments.concatenate(some))
    yield Piece(job.number, None, scores)


def _scored(steps: Iterable[LoggedStep], scores: list[float]) -> Iterator[LoggedStep]:
    """Passes steps through, and notes the scores of episodes whose start and end are both there."""
    score, is_whole, is_first = 0.0, False, True
    for step in steps:
        if is_first:
            assert step.observation is not None
            score, is_whole = 0.0, not step.observation[:-1].any()
        score += step.reward
        is_first = bool(step.ends & RESET)
        if is_first and is_whole and not step.cut:
            scores.append(score)
        yield step
