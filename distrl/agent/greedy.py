"""A network that only acts."""

import timeit
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from distrl.agent.hardware import Graphed, pick_precision
from distrl.agent.networks import make_network
from distrl.config.schema import Head, Network
from distrl.experience import Arrays
from distrl.tasks.spec import TaskSpec
from distrl.threads import torch_threads


class Greedy:
    """A copy of the Q-network that gives Q-values for NumPy observations, on a CPU or a GPU."""

    def __init__(
        self, spec: TaskSpec, network: Network, head: Head, device: str, precision: str | None
    ) -> None:
        self._device = torch.device(device)
        dtype = pick_precision(precision, spec.observation, network, self._device)
        with torch.random.fork_rng(devices=[]):  # initialisation must not disturb the caller's
            self.network = make_network(spec, network, head, dtype).frozen().to(self._device)
        self._run: Callable[..., Tensor] = self._q_values
        if self._device.type == "cuda":
            self.network.games.stack()
            self._run = Graphed(self._q_values)

    def load(self, arrays: Arrays) -> None:
        """Replaces the weights."""
        self.network.load_arrays(arrays)

    def submit(self, observations: np.ndarray, game: np.ndarray) -> Callable[[], np.ndarray]:
        """Starts on (B, H, *frame) observations, and returns a function that waits for their (B, A)
        Q-values. A GPU works meanwhile.
        """
        inputs = [torch.from_numpy(array) for array in (observations, game)]
        if self._device.type == "cpu":
            return self._run(*inputs).numpy
        inputs = [tensor.pin_memory().to(self._device, non_blocking=True) for tensor in inputs]
        # Padded to a power of two, so that only a few shapes need a graph.
        if padding := (1 << (len(game) - 1).bit_length()) - len(game):
            inputs = [torch.cat([x, x.new_zeros(padding, *x.shape[1:])]) for x in inputs]
        values = self._run(*inputs)[: len(game)].to("cpu", non_blocking=True)
        done = torch.cuda.Event(blocking=True)  # sleep, don't spin: emulators need the core
        done.record()

        def result() -> np.ndarray:
            done.synchronize()
            return values.numpy()

        return result

    @torch.inference_mode()
    def _q_values(self, observations: Tensor, game: Tensor) -> Tensor:
        return self.network.predict(observations, game)


def cpu_seconds(spec: TaskSpec, network: Network, head: Head, precision: str | None) -> float:
    """Measures how long one core takes to find the Q-values of 16 observations."""
    greedy, layout = Greedy(spec, network, head, "cpu", precision), spec.observation
    batch = layout.frames(16, layout.history), np.zeros(16, np.int64)
    with torch_threads(1):
        return min(timeit.repeat(lambda: greedy.submit(*batch)(), number=1, repeat=5))
