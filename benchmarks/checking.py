"""Time and memory of `sf.accuracy.check` on a ten-op kernel, from 10^6 to 10^8 elements."""

from __future__ import annotations

import resource
import time
from typing import Any

from timing import machine

import simdfrag as sf


@sf.kernel
def ten_ops(x: Any, y: Any) -> Any:
    u = (x * y + x) * (x - y) + y
    return sf.mac(u, u, x) * 0.5 - abs(y) + 1


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts in KiB


def main() -> None:
    print(machine())
    x, y = (sf.normal(10**8, seed=seed) for seed in (0, 1))
    ten_ops(x[:1], y[:1])
    before = peak_mib()
    for count in (10**6, 10**7, 10**8):
        start = time.process_time()
        report = sf.accuracy.check(ten_ops, x[:count], y[:count])
        each = (time.process_time() - start) / report.count * 1e9
        print(
            f"{count:>11,}: {each:4.0f} ns an element, {peak_mib() - before:4.0f} MiB more",
            flush=True,
        )


if __name__ == "__main__":
    main()
