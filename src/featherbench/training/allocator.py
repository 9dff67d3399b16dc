"""Tuning glibc's malloc for training on a CPU.

Left alone, it maps each step's large tensors anew and hands them back afterwards, so that much of
a step goes to page faults.
"""

import ctypes
import mmap
import platform
from functools import cache
from pathlib import Path

import psutil

from featherbench.core.errors import note

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_MOST_HUGE_BYTES = 8 * 2**30
_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def tune_allocator() -> list[str]:
    """Return the names of the fast paths that took effect."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # A preloaded allocator takes over malloc, and would ignore these settings.
        replaced = any(hasattr(libc, name) for name in ("mallctl", "tc_malloc", "mi_malloc"))
        if not replaced and libc.mallopt(_M_MMAP_MAX, 0) and libc.mallopt(_M_TRIM_THRESHOLD, -1):
            return ["kept_pages", "huge_pages"] if _ask_for_huge_pages() else ["kept_pages"]
    note("note: the allocator is not glibc's, so training runs without its page tuning.")
    return []


@cache
def _ask_for_huge_pages() -> bool:
    """Grow the heap ahead of need and mark the new part. It takes no memory until it is used."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    size = min(_MOST_HUGE_BYTES, psutil.virtual_memory().available // 2)
    offered = _HUGE_PAGES.exists() and b"[never]" not in _HUGE_PAGES.read_bytes()
    if not offered or not (block := libc.malloc(ctypes.c_size_t(size))):
        return False
    start = ctypes.c_void_p(block + -block % mmap.PAGESIZE)
    failed = libc.madvise(start, ctypes.c_size_t(size - mmap.PAGESIZE), mmap.MADV_HUGEPAGE)
    libc.free(ctypes.c_void_p(block))
    return not failed
