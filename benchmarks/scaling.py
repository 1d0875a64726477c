"""Time and memory of each tensor op, at one size and at ten times that size, on one thread.

`extra` is the peak memory beyond the result, as a share of the largest half input: a float32 copy
would show as 2. An arena is the scratch of a program, which is fixed when it is compiled.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from timing import machine, peak_bytes, race

import simdfrag as sf
from simdfrag.backends.cpu import loader

ROWS, COLUMNS = 2000, 1024


class Case(NamedTuple):
    """An op on a matrix with ROWS or ten times ROWS rows, and the growth of its arithmetic."""

    name: str
    call: Callable[[Any], Any]
    growth: int = 10
    rows: int = ROWS
    columns: int = COLUMNS


def cases() -> list[Case]:
    weights = sf.normal((256, COLUMNS), seed=1)
    reductions = (sf.sum, sf.prod, sf.max, sf.mean, sf.var, sf.norm, sf.argmax, sf.any, sf.cumsum)
    rows = (sf.softmax, sf.log_softmax, sf.layer_norm, sf.rms_norm)
    return [
        *(
            Case(f"{op.__name__}, axis {axis}", functools.partial(op, axis=axis))
            for op in (*reductions, sf.logsumexp)
            for axis in (0, 1)
        ),
        Case("sum of a transpose", lambda x: sf.sum(x.T)),
        *(Case(op.__name__, op) for op in rows),
        Case("softmax, axis 0", lambda x: sf.softmax(x, axis=0)),
        Case("linear", lambda x: sf.linear(x, weights, weights[:, 0])),
        Case("matmul, long k", lambda x: sf.matmul(x.T[:256], x[:, :256])),
        Case("matrix by vector", lambda x: sf.matmul(x, x[0])),
        Case("vector by matrix", lambda x: sf.matmul(x[:, 0], x)),
        Case("attention", lambda x: sf.attention(x, x, x), growth=100, rows=600, columns=64),
        Case("take", lambda x: sf.take(x, np.arange(0, COLUMNS, 2), axis=1)),
        Case("repeat", lambda x: sf.repeat(x, 2, axis=0)),
        Case("concat", lambda x: sf.concat([x, x], axis=1)),
        Case("uniform", lambda x: sf.uniform(x.shape, seed=0)),
        Case("normal", lambda x: sf.normal(x.shape, seed=0)),
        Case("dropout", lambda x: sf.dropout(x, 0.1, seed=0)),
    ]


def main() -> None:
    sf.set_num_threads(1)
    print(machine())
    print(f"{'':<20} {'ms':>8} {'time x':>7} {'work x':>7} {'extra':>7} {'at 10x':>7}")
    data = sf.normal((10 * ROWS, COLUMNS), seed=0)
    for case in cases():
        small, large = (data[: n * case.rows, : case.columns] for n in (1, 10))
        calls = {name: functools.partial(case.call, x) for name, x in (("1", small), ("10", large))}
        times = race(calls, seconds=0.1)
        extra = [
            (peak_bytes(call) - call().nbytes) / x.nbytes
            for call, x in zip(calls.values(), (small, large), strict=True)
        ]
        growth = f"{times['10'] / times['1']:7.1f} {case.growth:7}"
        print(f"{case.name:<20} {times['1'] * 1e3:8.2f} {growth} {extra[0]:7.3f} {extra[1]:7.3f}")
    arena = max(loaded.source.arena for loaded in loader._loaded.values())
    print(f"largest arena: {arena / 2**10:.0f} KiB for each thread")


if __name__ == "__main__":
    main()
