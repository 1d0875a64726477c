"""The speed of exported kernels, as a share of the library's on one thread.

    python benchmarks/export_speed.py

Each header is built with `-O2` and nothing else, by the compiler that the library uses: set `CC`
for another. The exit status is 1 if one is below the floor.
"""

from __future__ import annotations

import argparse
import ctypes
import functools
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timing

import simdfrag as sf
from simdfrag.runtime import compiler

FLOOR = 0.95


@sf.kernel
def fused(x: sf.Value, y: sf.Value) -> sf.Value:
    return sf.mac(x, y, x)


@sf.kernel
def blend(x: sf.Value, y: sf.Value) -> sf.Value:
    return (x * y + 0.5) * (x - y) + y


@sf.kernel
def gated(x: sf.Value, y: sf.Value) -> sf.Value:
    return sf.exp(x) * sf.tanh(y)


def share(
    kernel: sf.Kernel, x: sf.Tensor, y: sf.Tensor, command: list[str], seconds: float
) -> float:
    text = sf.export(kernel, x, y, name="entry") + "void *address = (void *)entry;\n"
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "kernel.so"))
        words = [*command, "-O2", "-shared", "-fPIC", "-xc", "-", "-o", path, "-lm"]
        subprocess.run(words, input=text, text=True, check=True)
        address = ctypes.c_void_p.in_dll(ctypes.CDLL(path), "address").value or 0
    entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * 3)(address)
    expected = kernel(x, y)
    out = np.zeros_like(expected)
    calls: dict[str, Callable[[], object]] = {
        "exported": functools.partial(
            entry, x.size, *(np.asarray(a).ctypes.data for a in (x, y, out))
        ),
        "library": lambda: kernel(x, y, out=out),
    }
    calls["exported"]()
    if out.tobytes() != expected.tobytes():
        raise SystemExit(f"the exported {kernel.__name__} gives other bits")
    best = timing.race(calls, seconds)
    return best["library"] / best["exported"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=1 << 20, help="in elements")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each row")
    options, shares = parser.parse_args(), []
    sf.set_num_threads(1)
    if (command := compiler.find()) is None:
        raise SystemExit("this needs a C compiler")
    print(f"{timing.processor()}, {sf.current_target()}, {compiler.version(command)}")
    for dtype in (sf.half, sf.bfloat16, sf.float32):
        x, y = np.random.default_rng(0).standard_normal((2, options.size)).astype(dtype)
        for kernel in (fused, blend, gated):
            shares.append(share(kernel, x, y, command, options.seconds))
            verdict = " MISSED" * (shares[-1] < FLOOR)
            print(f"{kernel.__name__:8}{dtype.__name__:10}{shares[-1]:6.2f}{verdict}")
    return min(shares) < FLOOR


if __name__ == "__main__":
    raise SystemExit(main())
