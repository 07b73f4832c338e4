"""A network that only acts."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from distrl.agent.hardware import Graphed, pick_precision
from distrl.agent.network import QNetwork
from distrl.config.schema import Head, Network
from distrl.experience import Arrays, TaskSpec


class Greedy:
    def __init__(
        self, tasks: TaskSpec, network: Network, head: Head, device: str, precision: str | None
    ) -> None:
        self._device = torch.device(device)
        dtype = pick_precision(precision, tasks, self._device)
        with torch.random.fork_rng(devices=[]):  # initialisation must not disturb the caller's
            self.network = QNetwork(tasks, network, head, dtype).frozen().to(self._device)
        self._run = Graphed(self._q_values) if self._device.type == "cuda" else self._q_values

    def load(self, arrays: Arrays) -> None:
        self.network.load_arrays(arrays)

    def submit(self, observations: np.ndarray, game: np.ndarray) -> Callable[[], np.ndarray]:
        """Starts on (B, H, *frame); the result waits for (B, A) Q-values. A GPU works meanwhile."""
        inputs = [torch.from_numpy(array) for array in (observations, game)]
        if self._device.type == "cpu":
            return self._run(*inputs).numpy
        inputs = [tensor.pin_memory().to(self._device, non_blocking=True) for tensor in inputs]
        values = self._run(*inputs).to("cpu", non_blocking=True)
        done = torch.cuda.Event(blocking=True)  # sleep, don't spin: emulators need the core
        done.record()

        def result() -> np.ndarray:
            done.synchronize()
            return values.numpy()

        return result

    @torch.inference_mode()
    def _q_values(self, observations: Tensor, game: Tensor) -> Tensor:
        network = self.network
        return network.q_values(network(network.prepare(observations, game), game), game)
