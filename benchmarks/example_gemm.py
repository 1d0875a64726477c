"""examples/gemm.py beside NumPy's float32 `@`, at 1024^3 on one thread."""

from __future__ import annotations

import runpy
from pathlib import Path

import numpy as np
import threadpoolctl
from timing import machine, race

import simdfrag as sf

SIZE = 1024


def main() -> None:
    gemm = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "gemm.py"))["gemm"]
    sf.set_num_threads(1)
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE)).astype(sf.half)
    wide_a, wide_b = a.astype(np.float32), b.astype(np.float32)
    with threadpoolctl.threadpool_limits(1):
        times = race({"example": lambda: gemm(a, b), "NumPy": lambda: wide_a @ wide_b})
    print(machine())
    for blas in threadpoolctl.threadpool_info():
        print(f"NumPy uses {blas['internal_api']} for {blas.get('architecture')}")
    for name, seconds in times.items():
        print(f"{name:<8} {seconds * 1e3:7.2f} ms, {2 * SIZE**3 / seconds / 1e9:5.1f} GFLOP/s")
    print(f"the example has {times['NumPy'] / times['example']:.2f} of NumPy's speed")


if __name__ == "__main__":
    main()
