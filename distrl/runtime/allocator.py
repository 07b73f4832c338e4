"""Settings for glibc's allocator, in processes that are distrl's own."""

import ctypes
import platform

# M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX, set so that freed memory is kept and reused:
# faulting each update's tensors in afresh costs a third of its time.
_MALLOC_OPTIONS = {-1: 1 << 30, -3: 32 << 20, -8: 1}


def keep_freed_memory() -> None:
    """Has this process's allocator keep freed memory for reuse."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
