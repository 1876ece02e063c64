"""Settings for the whole process that spare a CPU its page faults, which would cost a tenth of the time."""

import ctypes
import os
import platform

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def ask_for_huge_pages() -> None:
    """PyTorch reads this once, when it first allocates."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def keep_freed_memory() -> None:
    """Otherwise glibc hands each pass's activations back to the system, and the next pass faults them in again."""
    # Weights loaded on other threads sit in heaps that packing cannot reuse, which doubles their memory.
    os.environ.setdefault("HF_DEACTIVATE_ASYNC_LOAD", "1")
    if _GLIBC:
        _GLIBC.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, 128 * 2**20)


def return_freed_memory() -> None:
    """Between batches. glibc seldom fits an aligned block into the hole that its twin left, so the heap would grow."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
