"""Finds the GPUs that torch can use, which may be fewer than it counts."""

import re
import warnings


def usable_gpus() -> tuple[int, str]:
    """How many GPUs work, counting from the first as Ray does, and what is wrong with the next."""
    import torch

    if not (count := torch.cuda.device_count()):
        return 0, ""
    # These calls only ask the driver. A tensor would leave this process with a CUDA context.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            if not torch.cuda.is_available():  # it gives its reason as a warning
                reason = caught[0].message if caught else "the NVIDIA driver may be too old"
                return 0, _cannot_start(reason, torch.version.cuda)
            built = torch.cuda.get_arch_list()
            capabilities = [torch.cuda.get_device_capability(index) for index in range(count)]
        except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
            return 0, _cannot_start(error, torch.version.cuda)
    for index, (major, minor) in enumerate(capabilities):
        if not _has_kernels(built, major, minor):
            return index, (
                f"GPU {index} has compute capability {major}.{minor}, and this build of torch has "
                f"kernels only for {', '.join(built)}. Install a build for this card, or name "
                "other cards in CUDA_VISIBLE_DEVICES"
            )
    return count, ""


def _cannot_start(reason: object, cuda_version: str | None) -> str:
    text = " ".join(str(reason).partition("(Triggered internally")[0].split()).rstrip(".")
    return f"torch counts a GPU, but cannot start CUDA {cuda_version} on it: {text}"


def _has_kernels(built: list[str], major: int, minor: int) -> bool:
    """Binaries (sm) run on later cards of one major version, and PTX (compute) on any later."""
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built))
    if not targets:  # a build for other cards than NVIDIA's
        return True
    return any(
        (int(first), int(second)) <= (major, minor) and (kind == "compute" or int(first) == major)
        for kind, first, second in targets
    )
