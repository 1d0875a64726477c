"""`(x*y + z)*(x - y) + z` on 2^20 halves and one thread: time, bits and memory beside NumPy."""

from __future__ import annotations

import numpy as np
from timing import machine, peak_bytes, race

import simdfrag as sf
from simdfrag.demo import blend


def main() -> None:
    sf.set_num_threads(1)
    x, y, z = np.random.default_rng(0).standard_normal((3, 1 << 20)).astype(sf.half)
    fused = sf.kernel(blend)
    calls = {"simdfrag": lambda: fused(x, y, z), "NumPy": lambda: blend(x, y, z)}
    times = race(calls)
    print(machine())
    for name, call in calls.items():
        memory = peak_bytes(call) / x.nbytes
        print(f"{name:<9} {times[name] * 1e3:8.3f} ms, peak memory {memory:.3f} x the result")
    same = fused(x, y, z).tobytes() == blend(x, y, z).tobytes()
    print(f"{times['NumPy'] / times['simdfrag']:.0f} times as fast; same bits: {same}")


if __name__ == "__main__":
    main()
