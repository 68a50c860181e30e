"""Decides when freed memory returns to the operating system, and leaves the budget.

glibc keeps what a thread has freed in an arena for that thread. The plan counts only live arrays,
so without trimming, a stage would start on top of what the last one left behind.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import psutil

T = TypeVar("T")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # The options of mallopt, as in malloc.h.
_LEAST_THRESHOLD, _MOST_THRESHOLD = 128 * 2**10, 32 * 2**20
"""The range within which glibc adapts the size from which an array gets pages of its own."""

_glibc: Any
try:
    _glibc = ctypes.CDLL(None)
    _glibc.malloc_trim  # noqa: B018
except (AttributeError, OSError, TypeError):  # The C library is another.
    _glibc = None


def trim_heap() -> None:
    """Hand back the memory that this process has freed, where the C library allows it."""
    if _glibc is not None:
        _glibc.malloc_trim(0)


def reuse_freed_memory() -> None:
    """Let a worker's next arrays take the place of freed ones, as those of other processes do.

    Dask sets ``MALLOC_TRIM_THRESHOLD_`` for its workers, which stops glibc from adapting. Each
    large array then gets new pages, whose faults make a sweep half again as slow.
    """
    if _dasks_trim_threshold() is not None:
        _glibc.mallopt(_M_MMAP_THRESHOLD, _MOST_THRESHOLD)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 2 * _MOST_THRESHOLD)


def stop_reusing_memory() -> None:
    """Return to the thresholds with which this process began."""
    if (threshold := _dasks_trim_threshold()) is not None:
        _glibc.mallopt(_M_MMAP_THRESHOLD, _LEAST_THRESHOLD)
        _glibc.mallopt(_M_TRIM_THRESHOLD, threshold)


@cache
def _dasks_trim_threshold() -> int | None:
    """Return the threshold if this process began with it, and with no other of the user's own.

    Dask also sets the variable in the process that starts the workers, where it has no effect.
    """
    if _glibc is None:
        return None
    at_start = psutil.Process().environ()
    threshold = at_start.get("MALLOC_TRIM_THRESHOLD_", "")
    is_dasks = threshold.isdigit() and "MALLOC_MMAP_THRESHOLD_" not in at_start
    return int(threshold) if is_dasks else None


def call_and_trim(harmless_bytes: int, function: Callable[..., T], *args: Any) -> T:
    """Return ``function(*args)``, and hand back the memory that the call freed.

    A process of under `harmless_bytes` keeps it, which spares the next call its page faults.
    """
    try:
        return function(*args)
    finally:
        if psutil.Process().memory_info().rss >= harmless_bytes:
            trim_heap()
