"""The speed of `matmul` in each tensor core's arithmetic, as a share of the plain `matmul`'s.

    python benchmarks/tensor_core_model.py

It is on one thread. The exit status is 1 if a unit is below the floor.
"""

from __future__ import annotations

import argparse
import functools

import numpy as np
import timing

import simdfrag as sf
from simdfrag.ir.tensor_cores import UNITS

FLOOR = 1 / 15
TYPES = {"half": sf.half, "bfloat16": sf.bfloat16, "tf32": sf.float32, "float8": sf.float8_e4m3fn}


def report(side: int, seconds: float) -> bool:
    """Whether every unit is at the floor or above."""
    values = np.random.default_rng(0).standard_normal((2, side, side))
    shares = []
    for inputs, dtype in TYPES.items():
        product = functools.partial(sf.matmul, *values.astype(dtype))
        calls = {
            f"{unit.generation}, {inputs} into {unit.accumulator}": functools.partial(
                product, accumulate=unit.total.numpy, tensor_core=unit.generation
            )
            for unit in UNITS
            if unit.inputs == inputs
        }
        best = timing.race({"plain": product, **calls}, seconds / len(TYPES))
        for name in calls:
            shares.append(share := best["plain"] / best[name])
            verdict = " MISSED" * (share < FLOOR)
            print(f"{name:36}{1e3 * best[name]:8.2f} ms  1/{1 / share:.1f}{verdict}")
    return min(shares) >= FLOOR


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=512, help="of the matrices")
    parser.add_argument("--seconds", type=float, default=8.0, help="for all rows together")
    parser.add_argument("--target", choices=sf.targets(), default=sf.current_target())
    options = parser.parse_args()
    sf.set_num_threads(1)
    print(f"{timing.processor()}, {options.target}")
    with sf.target(options.target):
        return not report(options.side, options.seconds)


if __name__ == "__main__":
    raise SystemExit(main())
