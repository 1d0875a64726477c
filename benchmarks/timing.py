"""Timing that favours no contender, and memory."""

from __future__ import annotations

import platform
import re
import time
import tracemalloc
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import simdfrag as sf


def race(calls: Mapping[str, Callable[[], Any]], seconds: float = 2.0) -> dict[str, float]:
    """Each call's best time. They take turns, so that a noisy moment falls on all of them."""
    repeats = {}
    for name, call in calls.items():
        call()
        repeats[name] = max(1, int(0.005 / _time(call, 1)))
    best = dict.fromkeys(calls, float("inf"))
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < 3 or time.perf_counter() < deadline:
        rounds += 1
        for name, call in calls.items():
            best[name] = min(best[name], _time(call, repeats[name]))
    return best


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


def machine() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cpu = found[1] if found else platform.machine()
    return f"{cpu}, target {sf.current_target()}, threads {sf.get_num_threads()}"
