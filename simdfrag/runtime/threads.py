"""How many threads a call may use, and what a fork must not catch another thread doing."""

from __future__ import annotations

import operator
import os
import threading

MAX_THREADS = 1024

limit = [0]
"""The count, or 0 until it is first needed. It is in a list so that C can watch it."""

unforked = threading.RLock()
"""Held while importing, or loading a library. The child of a fork could not finish either."""

os.register_at_fork(
    before=unforked.acquire, after_in_parent=unforked.release, after_in_child=unforked.release
)


def set_num_threads(count: int) -> None:
    """Limits each call to `count` threads, in the whole process. Results do not depend on it."""
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    limit[0] = int(count)


def get_num_threads() -> int:
    """The most threads a call uses: `SIMDFRAG_NUM_THREADS`, or the cores open to the process."""
    if not limit[0]:
        set_num_threads(_initial())
    return limit[0]


def _initial() -> int:
    if text := os.environ.get("SIMDFRAG_NUM_THREADS"):
        if not (text.strip().isdecimal() and 1 <= int(text) <= MAX_THREADS):
            raise ValueError(f"SIMDFRAG_NUM_THREADS must be from 1 to {MAX_THREADS}, not {text!r}")
        return int(text)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_THREADS)
