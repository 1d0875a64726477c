"""This machine's copy bandwidth and FMA rate, measured by the loops in ceilings.c."""

from __future__ import annotations

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from ctypes import c_double, c_int, c_long, c_size_t, c_void_p
from pathlib import Path

from timing import settle
from workloads import aligned

COPIED_BYTES = 1 << 26
FMA_STEPS = 1 << 21


@functools.cache
def _loops() -> ctypes.CDLL:
    command = shlex.split(os.environ.get("CC") or "cc")
    command += ["-O2", "-march=native", "-ffp-contract=fast", "-pthread", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder) / "ceilings.so"
        subprocess.run([*command, Path(__file__).with_suffix(".c"), "-o", built], check=True)
        loops = ctypes.CDLL(str(built))
    loops.copy_rate.argtypes = [c_void_p, c_void_p, c_size_t, c_long, c_int, c_int]
    loops.fma_rate.argtypes = [c_size_t, c_int]
    loops.copy_rate.restype = loops.fma_rate.restype = c_double
    return loops


@functools.cache
def copy_rate(working_set: int, threads: int) -> float:
    """Bytes read and written in a second, between two buffers that total `working_set` bytes."""
    size = max(working_set // 2, 64 * threads)
    to, source = aligned(size, "u1"), aligned(size, "u1")
    to[:], source[:] = 0, 1
    copy = functools.partial(_loops().copy_rate, to.ctypes.data, source.ctypes.data, size)
    repeats, tries = 1 + COPIED_BYTES // size, 8 if size < COPIED_BYTES else 3
    settle()
    return float(max(copy(repeats, way, threads) for way in (0, 1) * tries))


@functools.cache
def fma_rate(threads: int) -> float:
    """Float32 operations in a second."""
    settle()
    return float(max(_loops().fma_rate(FMA_STEPS, threads) for _ in range(30)))


def least_seconds(working_set: int, flops: int, threads: int) -> float:
    """The time to move the bytes or to do the arithmetic, whichever is longer."""
    return max(working_set / copy_rate(working_set, threads), flops / fma_rate(threads))
