"""Shard files: numbered segments as safetensors, with the frames as the actors compressed them."""

import numpy as np

from distrl.experience import PADDING, RESET, SEGMENT_STEPS, Arrays, Blobs, Segments
from distrl.replay import codec
from distrl.replay.segments import frame_counts, frame_positions
from distrl.tasks.spec import TaskSpec


def pack(numbers: np.ndarray, segments: Segments) -> Arrays:
    """The arrays of a file that holds these segments."""
    frames = segments.frames
    packed = {"frames": frames.joined, "frame_bounds": frames.bounds - frames.bounds[0]}
    return segments.columns() | packed | {"number": numbers}


def unpack(arrays: Arrays) -> tuple[np.ndarray, Segments]:
    """The numbers and segments in a file's arrays."""
    columns = dict(arrays)
    numbers = columns.pop("number")
    frames = Blobs(columns.pop("frames"), columns.pop("frame_bounds"))
    return numbers, Segments(**columns, frames=frames)


def fault(arrays: Arrays, spec: TaskSpec, lookahead: int) -> str | None:
    """What is wrong with a shard file that comes from elsewhere, if anything."""
    count, length = np.size(arrays.get("game", ())), SEGMENT_STEPS + lookahead - 1
    layout = {
        "number": ("int64", (count,)),
        "game": ("int16", (count,)),
        "version": ("int64", (count,)),
        "actions": ("int16", (count, length)),
        "rewards": ("float32", (count, length)),
        "ends": ("uint8", (count, length)),
        "frames": ("uint8", (max(1, np.size(arrays.get("frames", ()))),)),
        "frame_bounds": ("int64", (count + 1,)),
    }
    if {name: (array.dtype.name, array.shape) for name, array in arrays.items()} != layout:
        return "its arrays have other names, types or shapes than a shard's"
    _, segments = unpack(arrays)
    game, frames, padding = segments.game, segments.frames, (segments.ends & PADDING) > 0
    if not ((game >= 0) & (game < len(spec.games))).all():
        return "it has a game that the dataset does not list"
    if not (segments.actions.view(np.uint16) < np.array(spec.actions)[game, None]).all():
        return "it has an action that its game lacks"
    if not np.isfinite(segments.rewards).all():
        return "it has a reward that is not finite"
    if (
        padding[:, 0].any()
        or (padding[:, 1:] & (segments.ends[:, :-1] & PADDING + RESET == 0)).any()
    ):
        return "it has padding inside an episode"
    bounds = frames.bounds
    if bounds[0] or bounds[-1] != len(frames.data) or (bounds[1:] <= bounds[:-1]).any():
        return "its frames' bounds are out of order"
    counts = frame_counts(
        frame_positions(segments.ends, spec.observation.history), spec.observation.history
    )
    if (codec.declared_sizes(frames) != counts * spec.observation.frame_bytes).any():
        return "its frames claim another size than its steps need"
    return None
