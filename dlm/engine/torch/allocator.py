"""Settings for the whole process that keep memory flat on a CPU, and spare it page faults."""

import ctypes
import os
import platform

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def ask_for_huge_pages() -> None:
    """PyTorch reads this once, when it first allocates."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def tune_cpu_memory() -> None:
    # Weights loaded on other threads sit in heaps that packing cannot reuse, which doubles their memory.
    os.environ.setdefault("HF_DEACTIVATE_ASYNC_LOAD", "1")
    # oneDNN keeps a compiled kernel for every batch shape: by default a thousand, in hundreds of megabytes.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "64")
    if _GLIBC:
        # Otherwise each pass's activations go back to the system, and the next pass faults them in again.
        _GLIBC.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, 128 * 2**20)


def return_freed_memory() -> None:
    """Between batches. glibc seldom fits an aligned block into the hole that its twin left, so the heap would grow."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
