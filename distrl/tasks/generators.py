"""Private states for the global random generators, which many envs draw from."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


class GlobalGenerators:
    """A seeded stream of its own for `random`, `numpy.random` and, if it is loaded, torch."""

    def __init__(self, seed: int) -> None:
        # Spawned, so that it shares no stream with `default_rng(seed)`.
        seeds = np.random.SeedSequence(seed).spawn(1)[0].generate_state(3).tolist()
        self._states: dict[str, Any] = {
            "random": random.Random(seeds[0]).getstate(),
            "numpy": np.random.RandomState(seeds[1]).get_state(),
        }
        self._torch_seed = seeds[2]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Swaps these states in, and the caller's back. That costs as much as many env steps."""
        theirs = _states()
        if "torch" in theirs and "torch" not in self._states:
            generator = sys.modules["torch"].Generator().manual_seed(self._torch_seed)
            self._states["torch"] = generator.get_state()
        _restore(self._states)
        try:
            yield
        finally:
            self._states = _states()
            _restore(theirs)


def position() -> tuple[Any, ...]:
    """A value that changes whenever one of the global generators is drawn from."""
    states = _states()
    torch = states["torch"].numpy().tobytes() if "torch" in states else None
    return states["random"], states["numpy"][1].tobytes(), states["numpy"][2:], torch


def _states() -> dict[str, Any]:
    states = {"random": random.getstate(), "numpy": np.random.get_state()}
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        return states | {"torch": generator.get_state()}
    return states


def _restore(states: dict[str, Any]) -> None:
    random.setstate(states["random"])
    np.random.set_state(states["numpy"])
    if "torch" in states:
        sys.modules["torch"].default_generator.set_state(states["torch"])
