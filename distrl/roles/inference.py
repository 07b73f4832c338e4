"""The inference service: one network answers many actors, in batches."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from distrl.experience import TaskSpec, Weights
from distrl.replay import codec

if TYPE_CHECKING:  # a client needs no torch
    from distrl.agent.greedy import Greedy


class InferenceService:
    """Called from many threads. Requests that arrive during a forward pass share the next one."""

    def __init__(self, tasks: TaskSpec, network: "Greedy") -> None:
        self._tasks = tasks
        self._network = network
        self._thread = ThreadPoolExecutor(1, "network")  # CUDA graphs need the same one throughout
        self._waiting: deque[tuple[np.ndarray, np.ndarray, Future[np.ndarray]]] = deque()

    def load(self, weights: Weights | None) -> None:
        """Without weights, only shows that the network is not stuck."""
        self._thread.submit(
            lambda: self._network.load(weights.arrays) if weights else None
        ).result()

    def q_values(self, frames: bytes, game: np.ndarray) -> np.ndarray:
        observations = self._tasks.frames(len(game), self._tasks.history)
        codec.decode(frames, observations)
        answer: Future[np.ndarray] = Future()
        self._waiting.append((observations, game, answer))
        self._thread.submit(self._answer_waiting)
        return answer.result()

    def _answer_waiting(self) -> None:
        if not self._waiting:
            return
        # A power of two, so that a GPU needs graphs for only a few shapes.
        count = min(1 << len(self._waiting).bit_length() - 1, 16)
        observations, games, answers = zip(
            *[self._waiting.popleft() for _ in range(count)], strict=True
        )
        try:
            values = self._network.submit(np.concatenate(observations), np.concatenate(games))()
        except Exception as error:
            for answer in answers:
                answer.set_exception(error)
            return
        parts = np.split(values, np.cumsum([len(game) for game in games]))
        for answer, part in zip(answers, parts, strict=False):
            answer.set_result(part)


@dataclass(frozen=True)
class InferenceClient:
    """An actor's end. `send` starts a call on the service, and its result waits for the answer."""

    send: Callable[..., Callable[[], Any]]

    def submit(self, observations: np.ndarray, game: np.ndarray) -> Callable[[], np.ndarray]:
        return self.send("q_values", codec.encode(observations), game)
