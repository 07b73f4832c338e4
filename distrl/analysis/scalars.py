"""`distrl.scalars`: the numbers that a run has logged, as a table."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from distrl.errors import InputError
from distrl.metrics.dashboard import OVERVIEW
from distrl.storage.directory import read_summary
from distrl.storage.events import read_scalars
from distrl.storage.stores import open_store, reading

if TYPE_CHECKING:
    import pandas as pd


def scalars(run_dir: str | PathLike[str]) -> "pd.DataFrame":
    """Returns every number that a run has logged, as a pandas table. The run may be live.

    The index is the step. The first column is `seconds` of training, and each of the others is a
    tag, such as `score/pong`, with NaN at the steps where that tag has no point.
    """
    import pandas as pd  # reports use this module, and need no pandas

    with reading(store := open_store(run_dir)):
        if not read_summary(store).get("format"):
            raise InputError(f"{store.location} is not a run directory")
        points = read_scalars(store)
    tags = sorted(tag for tag in points if not tag.startswith(OVERVIEW))
    table = pd.DataFrame({tag: dict(points[tag]) for tag in tags}, dtype=float).sort_index()
    table.insert(0, "seconds", training_seconds(points, table.index.to_numpy()))
    return table.rename_axis("step")


def training_seconds(
    points: Mapping[str, Sequence[tuple[int, float]]], steps: np.ndarray
) -> np.ndarray:
    """Returns how long a run had trained at each of `steps`, from its logged points by tag."""
    logged, speeds = np.transpose(points.get("speed/steps_per_second", [(1, 1)]))
    # Each speed is the steps over the seconds since the last, so pauses between launches drop out.
    seconds = np.cumsum(np.diff(logged, prepend=0) / speeds)
    return np.interp(steps, [0, *logged], [0, *seconds])
