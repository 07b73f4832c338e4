"""Spreads a CPU update over the cores by stage, not by operation.

Splitting each small convolution stalls every core whenever an actor takes one. Stages that meet
once per batch lose nothing to it.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

from distrl.agent.optimisers import Optimiser
from distrl.agent.torsos.layers import Linear

T = TypeVar("T")
_DEPTH = 4


class Overlap:
    def __init__(self, cores: int, optimiser: Optimiser) -> None:
        """Divides `cores` between the helpers and the calling thread, about as their work is."""
        share = max(1, cores // 3)
        self._optimiser = optimiser
        self._early, self._late = (ThreadPoolExecutor(1, name) for name in ("early", "late"))
        self._norms: list[Future[Tensor]] = []
        for helper in (self._early, self._late):
            helper.submit(_take_cores, share).result()
        _take_cores(cores - share)

    def ahead(self, items: Iterator[T]) -> Iterator[T]:
        """The same items, made on another thread a few before they are used."""
        coming = deque(self._early.submit(next, items, None) for _ in range(_DEPTH))
        while (item := coming.popleft().result()) is not None:
            coming.append(self._early.submit(next, items, None))
            yield item

    def take_over(self, layer: Linear) -> None:
        """Has the layer's weight stepped aside, whoever works out its gradient."""

        def take(weight: Tensor) -> None:
            if (gradient := weight.grad) is not None:
                weight.grad = None
                self._step_aside(weight, lambda: gradient)

        layer.step_aside = self._step_aside
        layer.weight.register_post_accumulate_grad_hook(take)

    def _step_aside(self, weight: Tensor, gradient: Callable[[], Tensor]) -> None:
        """Finds a weight's gradient and steps it, while the backward pass goes on below it."""

        @torch.no_grad()
        def step() -> Tensor:
            self._optimiser.step({weight: (found := gradient())})
            return torch.linalg.vector_norm(found)

        self._norms.append(self._late.submit(step))

    def join(self) -> list[Tensor]:
        """Waits for the steps made aside, and returns their gradients' norms."""
        norms, self._norms = self._norms, []
        return [norm.result() for norm in norms]


def _take_cores(cores: int) -> None:
    torch.get_num_threads()  # a thread's first use would otherwise reset it to the latest setting
    torch.set_num_threads(cores)
