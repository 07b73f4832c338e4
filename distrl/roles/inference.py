"""The inference service: one network answers many actors, in batches."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from distrl.experience import Weights
from distrl.replay import codec
from distrl.tasks.spec import ObservationSpec

if TYPE_CHECKING:  # a client needs no torch
    from distrl.agent.greedy import Greedy

_MOST_REQUESTS = 16  # in one forward pass


class InferenceService:
    """The role that runs the network for actors that have no GPU of their own.

    It is called from many threads. Requests that arrive during a forward pass share the next one.
    """

    def __init__(self, layout: ObservationSpec, network: "Greedy") -> None:
        self._layout = layout
        self._network = network
        self._thread = ThreadPoolExecutor(1, "network")  # CUDA graphs need the same one throughout
        self._waiting: deque[tuple[np.ndarray, np.ndarray, Future[np.ndarray]]] = deque()

    def load(self, weights: Weights | None) -> None:
        """Replaces the weights. Given none, it only shows that the network is not stuck."""
        self._thread.submit(
            lambda: self._network.load(weights.arrays) if weights else None
        ).result()

    def q_values(self, frames: bytes, game: np.ndarray) -> np.ndarray:
        """The (B, A) Q-values of compressed observations."""
        observations = self._layout.frames(len(game), self._layout.history)
        codec.decode(frames, observations)
        answer: Future[np.ndarray] = Future()
        self._waiting.append((observations, game, answer))
        self._thread.submit(self._answer_waiting)
        return answer.result()

    def _answer_waiting(self) -> None:
        if not self._waiting:
            return
        count = min(len(self._waiting), _MOST_REQUESTS)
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
    """An actor's end of the service. `send` starts a call to its `q_values`."""

    send: Callable[[bytes, np.ndarray], Callable[[], np.ndarray]]

    def submit(self, observations: np.ndarray, game: np.ndarray) -> Callable[[], np.ndarray]:
        """Sends a batch, and returns a function that waits for its Q-values."""
        return self.send(codec.encode(observations), game)
