"""Turns compressed segments into frames and n-step transitions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from distrl.config.schema import Replay
from distrl.experience import LIFE_LOST, PADDING, RESET, SEGMENT_STEPS, TERMINATED, Arrays, Segments
from distrl.replay import codec
from distrl.replay.segments import frame_positions
from distrl.tasks.spec import ObservationSpec

# Segments are decoded this many bytes at a time, so that they are scaled while still in cache.
_PIECE_BYTES = 800_000


class Decoded(NamedTuple):
    """Segments as plain arrays."""

    game: np.ndarray  # (S,)
    frames: np.ndarray  # (frames, *frame): all segments', end to end
    bounds: np.ndarray  # (S + 1,) where each segment's frames start and end
    positions: np.ndarray  # (S, T + 1) where each step's observation starts, within its segment
    next_positions: np.ndarray  # (S, T) the same, for the observation that it bootstraps from
    is_real: np.ndarray  # (S, T) false for padding
    step_rewards: np.ndarray  # (S, L) each step's own, clipped if the run clips them
    columns: Arrays  # each (S, T): action, next_action, reward and discount


def decode(
    segments: Segments,
    layout: ObservationSpec,
    config: Replay,
    scale: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Decoded:
    """Decodes every frame, passes them through `scale`, and works out the n-step returns.

    `next_action` is the action that was taken where the return bootstraps, or -1 if none is known.
    """
    frames, bounds = _frames(segments, layout, scale)
    rewards = segments.rewards.clip(-1, 1) if config.clip_rewards else segments.rewards
    reward, discount, steps = _returns(rewards, segments.ends, config)
    positions = frame_positions(segments.ends, layout.history)[:, : SEGMENT_STEPS + 1]
    next_step = np.arange(SEGMENT_STEPS) + steps
    episode_ended = np.take_along_axis(segments.ends, next_step - 1, axis=1) & RESET
    actions = np.pad(segments.actions, [(0, 0), (0, 1)], constant_values=-1)
    columns = {
        "action": segments.actions[:, :SEGMENT_STEPS],
        "next_action": np.where(episode_ended, -1, np.take_along_axis(actions, next_step, axis=1)),
        "reward": reward.astype(np.float32),
        "discount": discount.astype(np.float32),
    }
    is_real = (segments.ends[:, :SEGMENT_STEPS] & PADDING) == 0
    game = segments.game.astype(np.int64)
    return Decoded(
        game, frames, bounds, positions, positions[:, :-1] + steps, is_real, rewards, columns
    )


def _frames(
    segments: Segments, layout: ObservationSpec, scale: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    counts = codec.declared_sizes(segments.frames) // layout.frame_bytes
    bounds, longest = np.r_[0, counts.cumsum()], int(counts.max())
    rows = min(len(segments), max(1, _PIECE_BYTES // (longest * layout.frame_bytes)))
    scratch = layout.frames(rows * longest)
    frames = np.empty((bounds[-1], *scale(scratch[:1]).shape[1:]), layout.dtype)
    for low in range(0, len(segments), rows):
        high = min(low + rows, len(segments))
        piece = scratch[: bounds[high] - bounds[low]]
        codec.decode(segments.frames[low:high].joined, piece)
        frames[bounds[low] : bounds[high]] = scale(piece)
    return frames, bounds


def _returns(
    rewards: np.ndarray, ends: np.ndarray, config: Replay
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each transition's discounted reward, the discount after it, and its steps, all (S, T)."""
    rewards, ends = (
        sliding_window_view(column, config.n_step, axis=1)[:, :SEGMENT_STEPS]
        for column in (rewards, ends)
    )
    terminal = TERMINATED | LIFE_LOST if config.stop_at_life_loss else TERMINATED
    stops = (ends & (terminal | RESET)) > 0
    stops[..., -1] = True
    last = stops.argmax(axis=-1, keepdims=True)
    ahead = np.arange(config.n_step)
    reward = np.where(ahead <= last, rewards * config.gamma**ahead, 0).sum(axis=-1)
    is_terminal = np.take_along_axis(ends, last, axis=-1)[..., 0] & terminal
    steps = last[..., 0] + 1
    return reward, np.where(is_terminal, 0, config.gamma**steps), steps
