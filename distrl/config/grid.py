"""A sweep's grid: every combination of some settings' values."""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import product
from os import PathLike
from typing import Any

from distrl.config.loading import Layer, flatten, load_axes, override
from distrl.errors import InputError

MAX_RUNS = 10_000
SEED = "run.seed"


def grid(
    source: str | PathLike[str], over: Sequence[str], seeds: int | None, fixed: Sequence[str]
) -> dict[str, list[str]]:
    """Each run's name and overrides. Axes come from the source's `sweep` section, and `over`.

    A setting in `fixed` takes the place of the source's axis for it.
    """
    if not isinstance(section := load_axes(source), dict):
        raise InputError("`sweep` must map settings to lists, such as head.kind: [mse, c51]")
    pinned = {key for text in fixed for key in override(text)}
    axes = {k: v for k, v in flatten(section).items() if k not in pinned}
    asked: Layer = {} if seeds is None else {SEED: list(range(min(seeds, MAX_RUNS + 1)))}
    for text in over:
        key, _, values = (part.strip() for part in text.partition("="))
        axis = override(f"{key}={values}" if values[:1] in ("", "[") else f"{key}=[{values}]")
        if twice := axis.keys() & asked.keys():
            raise InputError(f"{min(twice)} is swept twice; give all its values in one --over")
        asked |= axis
    axes |= asked
    choices = [_choices(key, axes[key]) for key in sorted(axes, key=lambda key: key == SEED)]
    swept = Counter(key for axis in choices for key in {key for layer in axis for key in layer})
    if both := pinned & swept.keys():
        raise InputError(f"{min(both)} is both fixed and swept")
    if shared := [key for key, count in swept.items() if count > 1]:
        raise InputError(f"{min(shared)} is swept twice; see the `sweep` section of {source}")
    if math.prod(map(len, choices)) > MAX_RUNS:
        raise InputError(f"the sweep has over {MAX_RUNS:,} runs, which is the limit")
    cells = ({k: v for layer in layers for k, v in layer.items()} for layers in product(*choices))
    return {_name(cell): [*fixed, *(f"{k}={_text(v)}" for k, v in cell.items())] for cell in cells}


def _choices(key: str, values: Any) -> list[Layer]:
    """A value that is a mapping sets several keys at once."""
    if not isinstance(values, list) or not values:
        raise InputError(f"sweep: {key} needs a list of values, such as {key}=a,b")
    return [flatten(value if isinstance(value, dict) else {key: value}) for value in values]


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _name(cell: Layer) -> str:
    """A folder's name. A hash keeps it unique where characters had to go."""
    whole = "+".join(f"{key}={value}" for key, value in cell.items()) or "run"
    safe = re.sub(r"[^\w.=+-]+", "_", whole)[:120]
    return safe if safe == whole else f"{safe}-{hashlib.sha256(whole.encode()).hexdigest()[:6]}"
