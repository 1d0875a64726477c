"""Timing that favours no contender, and memory."""

from __future__ import annotations

import contextlib
import platform
import re
import time
import tracemalloc
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import simdfrag as sf

BATCH_SECONDS = 0.002
SETTLE_SECONDS = 0.5


def race(
    calls: Mapping[str, Callable[[], Any]],
    seconds: float = 2.0,
    prepare: Callable[[str], None] = lambda name: None,
) -> dict[str, float]:
    """Each call's best time. They take turns, so that a noisy moment falls on all of them.

    `prepare` is given the name before each turn, and is not timed.
    """
    best = dict.fromkeys(calls, float("inf"))
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < 3 or time.perf_counter() < deadline:
        rounds += 1
        for name, call in calls.items():
            prepare(name)
            settle()
            # This call wakes the contender's workers and brings its data back into the cache.
            best[name] = min(best[name], _time(call, 1))
            if best[name] < 10 * BATCH_SECONDS:
                best[name] = min(best[name], _time(call, 1 + int(BATCH_SECONDS / best[name])))
    return best


def settle() -> None:
    """Waits for the other threads to sleep: idle OpenMP and BLAS workers spin for a while first."""
    deadline = time.perf_counter() + SETTLE_SECONDS
    while _running_threads() > 1 and time.perf_counter() < deadline:
        time.sleep(0.0002)


def _running_threads() -> int:
    count = 0
    for status in Path("/proc/self/task").glob("*/stat"):
        with contextlib.suppress(OSError):  # the thread has ended
            count += status.read_bytes().rpartition(b")")[2].startswith(b" R")
    return count


def _time(call: Callable[[], Any], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def peak_bytes(call: Callable[[], Any]) -> int:
    """The most memory that Python and NumPy hold at once during a call."""
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def processor() -> str:
    """With its family and model, since a virtual machine gives little of the name."""
    info = Path("/proc/cpuinfo")
    fields = r"cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)"
    found = re.search(fields, info.read_text()) if info.exists() else None
    return f"{found[3]}, family {found[1]} model {found[2]}" if found else platform.machine()


def machine() -> str:
    return f"{processor()}, target {sf.current_target()}, threads {sf.get_num_threads()}"
