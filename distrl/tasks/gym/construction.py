"""Builds every copy of an env from the same random draws, so that all get one map."""

import gc
import random
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import gymnasium
import numpy as np

from distrl.tasks.generators import GlobalGenerators, position

# Not the run's seed: datasets, and runs that are compared, must share the map too.
_SEED = 0
_MOST_OBJECTS = 50_000
_SHARED = (type, ModuleType, FunctionType, BuiltinFunctionType)


def construct(factory: Callable[[], gymnasium.Env], seed: int) -> gymnasium.Env:
    """The env, as every call builds it. What it draws afterwards depends on `seed`."""
    with GlobalGenerators(_SEED).in_use(), _fixed_entropy() as entropy:
        before = position(), entropy.getstate()
        env = factory()
        has_drawn = (position(), entropy.getstate()) != before
    if has_drawn:  # else generators that it made would give every copy the same episodes
        reseed(env, seed)
    return env


def reseed(env: gymnasium.Env, seed: int) -> None:
    """Seeds the generators that the env holds."""
    seeds = random.Random(seed)
    for held in contents(env):
        if isinstance(held, np.random.Generator):
            bits = held.bit_generator
            bits.state = type(bits)(seeds.getrandbits(64)).state
        elif isinstance(held, np.random.RandomState | random.Random):
            held.seed(seeds.getrandbits(32))
        elif (type(held).__module__, type(held).__name__) == ("torch._C", "Generator"):
            held.manual_seed(seeds.getrandbits(32))


def contents(env: gymnasium.Env) -> Iterator[Any]:
    """The objects that an env holds, nearest first, up to a limit."""
    queue: deque[Any] = deque([env])
    seen = {id(env)}
    while queue:
        yield (holder := queue.popleft())
        for held in gc.get_referents(holder):
            if len(seen) < _MOST_OBJECTS and id(held) not in seen and not isinstance(held, _SHARED):
                seen.add(id(held))
                queue.append(held)


@contextmanager
def _fixed_entropy() -> Iterator[random.Random]:
    """Replaces the source of NumPy's unseeded generators, such as that of FrozenLake's map."""
    module: Any = np.random.bit_generator
    original, entropy, thread = module.randbits, random.Random(_SEED), threading.get_ident()

    def randbits(count: int) -> int:
        return entropy.getrandbits(count) if threading.get_ident() == thread else original(count)

    module.randbits = randbits
    try:
        yield entropy
    finally:
        module.randbits = original
