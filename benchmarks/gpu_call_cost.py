"""The host's time for a repeated call on DeviceArrays, over that of a small PyTorch CPU `add`.

    python benchmarks/gpu_call_cost.py

The driver is idle_driver.c, which does nothing. So this needs NVRTC but no GPU, and the times lack
what a real driver takes for each launch. The exit status is 1 if a call is over the ceiling.
"""

from __future__ import annotations

import argparse
import ctypes
import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import timing
import torch

import simdfrag as sf
from simdfrag.backends.cuda import driver
from simdfrag.runtime import compiler

CEILING = 5.0
WARM = 6  # calls that are enough for any plan to be made
PEER = "PyTorch's CPU add of 64 halves"


@sf.kernel
def blend(x: sf.Value, y: sf.Value, weight: sf.Value) -> sf.Value:
    return x + (y - x) * weight


@sf.program
def doubling(x: sf.Memory, y: sf.Memory) -> None:
    i = sf.program_id() * 64
    y.store(i, x.load(i, 64) * 2)


def cases() -> dict[str, Callable[[], object]]:
    def new(*shape: int) -> sf.cuda.DeviceArray:
        return sf.cuda.to_device(np.empty(shape, sf.half))

    x, y, out, row = new(1 << 20), new(1 << 20), new(1 << 20), new(1024)
    a, b, q = new(1024, 1024), new(1024, 1024), new(4, 16, 512, 64)
    return {
        "add": lambda: sf.add(x, y),
        "add with out=": lambda: sf.add(x, y, out=out),
        "multiply by a float": lambda: sf.multiply(x, 0.3),
        "exp": lambda: sf.exp(x),
        "dot": lambda: sf.dot(x, y),
        "sum": lambda: sf.sum(x),
        "softmax": lambda: sf.softmax(a),
        "layer_norm": lambda: sf.layer_norm(a, weight=row, bias=row),
        "matmul": lambda: sf.matmul(a, b),
        "linear": lambda: sf.linear(a, b, row),
        "attention": lambda: sf.attention(q, q, q, causal=True),
        "a kernel": lambda: blend(x, y, 0.3),
        "a program": lambda: doubling[1 << 14](x, out),
    }


def report(library: Path, seconds: float) -> bool:
    """Whether every call is within the ceiling."""
    calls, counts = cases(), {}
    launches = ctypes.c_long.in_dll(ctypes.CDLL(str(library)), "launches")
    for name, call in calls.items():
        for _ in range(WARM):
            launches.value = 0
            call()
        counts[name] = launches.value
    small = torch.ones(64, dtype=torch.half)
    best = timing.race({PEER: lambda: torch.add(small, small), **calls}, seconds)
    print(f"{'':32}{'launches':>9}{'us':>7}{'ratio':>7}\n{PEER:41}{1e6 * best[PEER]:7.2f}")
    ratios = {name: best[name] / best[PEER] for name in calls}
    for name, ratio in ratios.items():
        verdict = " MISSED" * (ratio > CEILING)
        print(f"{name:32}{counts[name]:9}{1e6 * best[name]:7.2f}{ratio:7.2f}{verdict}")
    return max(ratios.values()) <= CEILING


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=3.0, help="for all rows together")
    seconds = parser.parse_args().seconds
    torch.set_num_threads(1)
    print(f"{timing.processor()}, PyTorch {torch.__version__}")
    if (command := compiler.find()) is None:
        raise SystemExit("the idle driver needs a C compiler")
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "idle.so"), Path(__file__).with_name("idle_driver.c")
        compiler.run(command, source.read_text(), library, ["-O2", "-shared", "-fPIC"])
        with mock.patch.object(driver, "library_path", return_value=str(library)):
            return not report(library, seconds)


if __name__ == "__main__":
    raise SystemExit(main())
