"""Turns compressed samples into batches on the learner's device."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor

from distrl.agent.loss import Batch
from distrl.experience import Samples, TaskSpec
from distrl.replay import codec


class Feed:
    """Decodes each batch when it is asked for."""

    def __init__(self, tasks: TaskSpec, n_step: int, batch_size: int, device: torch.device) -> None:
        self._history = tasks.history
        self.batch_size = batch_size
        self._device = device
        self._empty = partial(tasks.frames, batch_size, codec.window_frames(tasks, n_step))

    def batches(self, samples: Samples) -> Iterator[Batch]:
        columns = [
            torch.tensor(getattr(samples, name)).to(self._device).view(-1, self.batch_size)
            for name in Batch._fields[1:]
        ]
        parts = [
            samples[low : low + self.batch_size] for low in range(0, len(samples), self.batch_size)
        ]
        for frames, *rest in zip(self._frames(parts), *columns, strict=True):
            yield Batch(frames, *rest)

    def _frames(self, parts: list[Samples]) -> Iterator[Tensor]:
        for part in parts:
            codec.decode_windows(part, self._history, frames := self._empty())
            yield torch.from_numpy(frames)


class _Slot:
    def __init__(self, like: Tensor, device: torch.device) -> None:
        self.pinned = torch.empty_like(like, pin_memory=True)
        self.on_device = torch.empty_like(like, device=device)
        self.copied, self.used = torch.cuda.Event(blocking=True), torch.cuda.Event()
        self.decoding: list[Future[None]] = []


class CudaFeed(Feed):
    """Threads decode ahead into pinned memory, and a stream of its own copies to the GPU.

    A batch's frames are valid until the next batch is asked for.
    """

    _SLOTS = 6
    _PIECE_BYTES = 16_000_000  # decoded at a time; with smaller ones, threads queue for the GIL

    def __init__(
        self, tasks: TaskSpec, n_step: int, batch_size: int, device: torch.device, threads: int
    ) -> None:
        super().__init__(tasks, n_step, batch_size, device)
        like = torch.from_numpy(self._empty())
        self._slots = deque(_Slot(like, device) for _ in range(self._SLOTS))
        self._stream = torch.cuda.Stream()
        self._pool = ThreadPoolExecutor(threads, "decode")
        # Pieces of a batch go to different threads, so that a call's first batch is ready soon.
        pieces = min(threads, -(-like.nbytes // 4_000_000))
        edges = np.linspace(0, batch_size, pieces + 1).astype(int)
        self._pieces = list(map(slice, edges[:-1], edges[1:]))

    def _frames(self, parts: list[Samples]) -> Iterator[Tensor]:
        ahead = self._SLOTS - 1
        for slot, part in zip(self._slots, parts[:ahead], strict=False):
            self._decode(part, slot)
        for index in range(len(parts)):
            slot = self._slots[0]
            for piece in slot.decoding:
                piece.result()
            with torch.cuda.stream(self._stream):
                self._stream.wait_event(slot.used)
                slot.on_device.copy_(slot.pinned, non_blocking=True)
                slot.copied.record()
            torch.cuda.current_stream().wait_event(slot.copied)
            yield slot.on_device
            slot.used.record()
            if index + ahead < len(parts):
                self._decode(parts[index + ahead], self._slots[ahead])
            self._slots.rotate(-1)

    def _decode(self, part: Samples, slot: _Slot) -> None:
        slot.copied.synchronize()
        out = slot.pinned.numpy()
        slot.decoding = [
            self._pool.submit(
                codec.decode_windows, part[rows], self._history, out[rows], self._PIECE_BYTES
            )
            for rows in self._pieces
        ]
