"""An env's own spaces as plain data, so that a stored run can speak its terms without the env."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from distrl.errors import InputError

MAX_INPUTS = 65_536  # numbers in a vector observation, or states
OBSERVATION = "obs"  # the name of a whole observation, with which its parts' names begin
_MAX_DEPTH, _MAX_AXES, _MAX_START = 32, 16, 2**62
_DTYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}


@dataclass(frozen=True)
class Space:
    """An observation space: numbers (box), choices (discrete), or a tuple or dict of spaces.

    Of any other space that Gymnasium can flatten, only the flattened shape is kept.
    """

    kind: Literal["box", "discrete", "tuple", "dict", "other"]
    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    starts: tuple[int, ...] = ()  # of each choice, in C order
    counts: tuple[int, ...] = ()
    keys: tuple[str | int, ...] = ()
    parts: tuple["Space", ...] = ()

    def __post_init__(self) -> None:
        if len(self.shape) > _MAX_AXES or not all(0 <= n <= MAX_INPUTS for n in self.shape):
            raise ValueError("a space's shape is past distrl's limits")
        choices = math.prod(self.shape) if self.kind == "discrete" else 0
        keys = len(self.parts) if self.kind == "dict" else 0
        if not (
            self.dtype in _DTYPES
            and len(self.starts) == len(self.counts) == choices
            and all(abs(start) <= _MAX_START for start in self.starts)
            and all(count > 0 for count in self.counts)
            and len(self.keys) == len(set(self.keys)) == keys
            and bool(self.parts) == (self.kind in ("tuple", "dict"))
            and self._depth() <= _MAX_DEPTH
        ):
            raise ValueError("a space's description is not sound")

    @property
    def size(self) -> int:
        """The length of a flattened observation, in which choices are one-hot."""
        if self.parts:
            return sum(part.size for part in self.parts)
        return sum(self.counts) if self.kind == "discrete" else math.prod(self.shape)

    @property
    def is_state(self) -> bool:
        """Whether an observation is a single choice."""
        return self.kind == "discrete" and not self.shape

    def split(self, value: Any) -> list[Any]:
        """The members of a tuple or dict, in the order of `parts`."""
        if self.kind == "dict":
            if not isinstance(value, Mapping) or not set(value) >= set(self.keys):
                raise ValueError(f"expected a dict with the keys {list(self.keys)}")
            return [value[key] for key in self.keys]
        if isinstance(value, Mapping) or len(value) != len(self.parts):
            raise ValueError(f"expected a tuple of {len(self.parts)}")
        return list(value)

    def join(self, members: list[Any]) -> Any:
        """The tuple or dict that `split` would take apart into these members."""
        return dict(zip(self.keys, members, strict=True)) if self.keys else tuple(members)

    @cached_property
    def leaves(self) -> dict[str, "Space"]:
        """The innermost parts, in the order of flattening, by names such as `obs.hand.0`."""
        if not self.parts:
            return {OBSERVATION: self}
        found = [
            (f"{OBSERVATION}.{key}{name.removeprefix(OBSERVATION)}", leaf)
            for key, part in zip(self.keys or range(len(self.parts)), self.parts, strict=True)
            for name, leaf in part.leaves.items()
        ]
        if len(dict(found)) < len(found):
            raise ValueError("two of its parts have one name")
        return dict(found)

    def leaves_of(self, value: Any) -> list[Any]:
        """The innermost parts of an observation, or of a Gymnasium space, in the same order."""
        if not self.parts:
            return [value]
        members = zip(self.parts, self.split(value), strict=True)
        return [leaf for part, member in members for leaf in part.leaves_of(member)]

    def to_gymnasium(self) -> spaces.Space:
        """The Gymnasium space, with a box as wide as its type allows."""
        if self.parts:
            members = [part.to_gymnasium() for part in self.parts]
            if self.keys:
                return spaces.Dict(list(self.join(members).items()))
            return spaces.Tuple(members)
        if self.is_state:
            return spaces.Discrete(self.counts[0], start=self.starts[0])
        if self.kind == "discrete":
            counts, starts = np.reshape([self.counts, self.starts], (2, *self.shape))
            return spaces.MultiDiscrete(counts, start=starts)
        dtype = np.dtype(self.dtype)
        if dtype.kind == "f":
            return spaces.Box(-np.inf, np.inf, self.shape, dtype.type)
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return spaces.Box(low, high, self.shape, dtype.type)

    def _depth(self) -> int:
        return 1 + max((part._depth() for part in self.parts), default=0)


@dataclass(frozen=True)
class BoxActions:
    """Continuous actions: their shape and type, and each number's bounds, in C order."""

    space: Space
    low: tuple[float, ...]
    high: tuple[float, ...]

    def __post_init__(self) -> None:
        counted = len(self.low) == len(self.high) == self.space.size > 0
        if not (counted and np.isfinite([self.low, self.high]).all()):
            raise ValueError("the actions' bounds are not sound")


@dataclass(frozen=True)
class GameSpaces:
    """One game's own observations, and the number from which its actions count."""

    observation: Space
    first_action: int = 0
    box_actions: BoxActions | None = None  # the robot's, which it divides into bins

    def __post_init__(self) -> None:
        if abs(self.first_action) > _MAX_START:
            raise ValueError("the first action is past distrl's limits")


def describe_space(space: spaces.Space, name: str) -> Space:
    """Describes a Gymnasium space, or refuses it with the `name` of the part at fault."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        members = space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))
        parts = tuple(describe_space(part, f"{name}[{key!r}]") for key, part in members.items())
        if parts and isinstance(space, spaces.Tuple):
            return Space("tuple", parts=parts)
        if parts and all(isinstance(key, str | int) for key in members):
            return Space("dict", keys=tuple(members), parts=parts)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        starts, each = (tuple(np.ravel(array).tolist()) for array in (space.start, counts))
        return Space("discrete", np.shape(counts), "int64", starts, each)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return Space("box", tuple(map(int, space.shape)), np.dtype(space.dtype).name)
    try:
        return Space("other", (int(spaces.flatdim(space)),))
    except (NotImplementedError, ValueError):
        raise InputError(
            f"{name} is a {type(space).__name__}, which cannot be flattened to numbers; "
            "drop or encode it with a wrapper, such as gymnasium.wrappers.FilterObservation"
        ) from None
