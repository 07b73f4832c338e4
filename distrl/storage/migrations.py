"""Brings checkpoints of earlier formats up to date, as they are read."""

from typing import Any

import numpy as np

from distrl.experience import SEGMENT_STEPS, Arrays


def upgraded_state(state: dict[str, Any], version: int) -> dict[str, Any]:
    """A manifest's state in today's format."""
    if version < 2:  # there were only even bins, and so no setting for them
        state["config"]["head"]["squash"] = 0
    if version < 3:  # rewards and vectors were taken as they came
        state["config"]["head"]["scale_rewards"] = False
        state["config"]["network"]["standardise"] = False
        if "ledger" in state:
            state["counters"] = state.pop("ledger")
    return state


def upgraded_parts(
    parts: dict[str, Arrays], state: dict[str, Any], version: int
) -> dict[str, Arrays]:
    """A checkpoint's arrays in today's format."""
    if version >= 3:
        return parts
    config = state["config"]
    for name, arrays in parts.items():
        if "mean_frames" in arrays:
            arrays["encoder.mean_frames"] = _mean_frames(arrays.pop("mean_frames"), config)
        if name.startswith("priorities-"):
            shard = int(name.removeprefix("priorities-"))
            parts[name] = _priorities(arrays, shard, config["replay"]["shards"])
    return parts


def _mean_frames(frames: np.ndarray, config: dict[str, Any]) -> np.ndarray:
    """They were kept at full size, and halved at every use for the torsos that needed it."""
    if config["network"]["kind"] not in ("resnet_pool", "resnet_mini"):
        return frames
    sums = frames.reshape(-1, 42, 2, 42, 2).sum(axis=(2, 4))
    return ((sums + 2) // 4).astype(np.uint8)


def _priorities(arrays: Arrays, shard: int, shards: int) -> Arrays:
    """They were kept by shard, as tables by game and slot."""
    game, slot = np.nonzero(arrays["number"])
    by_slot = arrays["priority"].reshape(len(arrays["number"]), -1, SEGMENT_STEPS)
    return {
        "game": game.astype(np.int16),
        "key": arrays["number"][game, slot] * shards + shard,
        "priority": by_slot[game, slot],
        "top": arrays["top"].astype(np.float32),
    }
