"""What differs between a CPU and a GPU: precision, memory and CUDA graphs."""

from collections.abc import Callable
from typing import Any

import psutil
import torch
from torch import Tensor

from distrl.config.schema import Network
from distrl.tasks.spec import ObservationSpec


def pick_precision(
    setting: str | None, layout: ObservationSpec, network: Network, device: torch.device
) -> torch.dtype:
    """The torso's number type. Auto is bfloat16 for images and transformers, where it is native."""
    if setting is not None:
        return getattr(torch, setting)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    is_large = layout.is_image or network.kind == "transformer"
    return torch.bfloat16 if native and is_large else torch.float32


def free_memory(device: torch.device) -> int:
    """The bytes that the device has free now."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return psutil.virtual_memory().available


def tune_cuda(precision: torch.dtype) -> None:
    """Lets cuDNN choose its kernels by timing, and allows TF32 beside a bfloat16 torso."""
    torch.backends.cudnn.benchmark = True
    if precision != torch.float32:  # the last layer then multiplies in TF32, and sums in float32
        torch.set_float32_matmul_precision("high")


class Graphed:
    """Runs `function` as a CUDA graph, one per input shape. Each call reuses its output tensors.

    The first calls of a shape run normally: they are real work, and they let PyTorch compile, tune
    and allocate, which cannot be recorded.
    """

    _PLAIN_CALLS = 3

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._stream = torch.cuda.Stream()
        self._calls: dict[torch.Size, int] = {}
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, list[Tensor], Any]] = {}

    def __call__(self, *inputs: Tensor) -> Any:
        shape = inputs[0].shape
        self._calls[shape] = self._calls.get(shape, 0) + 1
        if self._calls[shape] <= self._PLAIN_CALLS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                outputs = self._function(*inputs)
            torch.cuda.synchronize()
            return outputs
        if shape not in self._graphs:
            graph, static = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._graphs[shape] = graph, static, self._function(*static)
        graph, static, outputs = self._graphs[shape]
        for held, tensor in zip(static, inputs, strict=True):
            held.copy_(tensor)
        graph.replay()
        return outputs
