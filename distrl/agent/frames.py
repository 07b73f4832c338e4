"""Rearranges uint8 frames. Each function has a plain way, and a quicker one for a CPU."""

import cv2
import torch
from torch import Tensor


def halved(frames: Tensor) -> Tensor:
    """(..., 84, 84) to (..., 42, 42): each pixel is the rounded mean of four."""
    if _is_plain(frames):
        sums = frames.unflatten(-1, (42, 2)).unflatten(-3, (42, 2)).sum((-3, -1), dtype=torch.int16)
        return ((sums + 2) // 4).to(torch.uint8)
    tall = frames.reshape(-1, 84).numpy()  # all frames as one picture
    small = cv2.resize(tall, (42, len(tall) // 2), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(small).view(*frames.shape[:-2], 42, 42)


def interleaved(stacks: Tensor) -> Tensor:
    """(B, 4, side, side) to (B, side, side, 4), which is channels-last."""
    if _is_plain(stacks):
        return stacks.permute(0, 2, 3, 1).contiguous()
    # As the four bytes of an int32: this vectorises, and a strided copy does not.
    packed = stacks[:, 0].int()
    for index in (1, 2, 3):
        packed.add_(stacks[:, index], alpha=1 << 8 * index)
    return packed.unsqueeze(-1).view(torch.uint8)


def _is_plain(frames: Tensor) -> bool:
    return not frames.is_cpu or torch.compiler.is_compiling()
