"""The functions that the build compiles into the extension, so that they need no compiler.

A built-in is found by the fingerprint of its trace. Anything missing here still works: it is
compiled on first use.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..ir.dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, HALF
from ..ir.nodes import Function
from ..ir.ops import OPS
from ..lang.single import kernel_for
from ..lang.specialize import TracedFunction
from ..tensor import dot, indexing, order

TYPES = (HALF, BFLOAT16, FLOAT32)


def functions() -> Iterator[Function]:
    yield from _lanewise()
    yield from _dots()
    for rows in (np.zeros((1, 1), bits) for bits in (np.uint16, np.uint32)):
        for indices in (np.zeros(1, np.int32), np.zeros(1, np.int64)):
            yield _traced(indexing.copy_rows, rows, indices, rows)


def _traced(function: TracedFunction[Any], *args: Any, **constants: Any) -> Function:
    return function._specialize(args, constants)[0].function


def _lanewise() -> Iterator[Function]:
    for op in OPS.values():
        for dtype in (*TYPES, BOOL):
            if dtype.kind in op.kinds and (op.public or op.name == "gelu_tanh"):
                first = BOOL if op.name == "where" else dtype
                yield kernel_for(op.name, (first, *[dtype] * (op.arity - 1)), None).function
    for dtype in TYPES:
        yield kernel_for("cast", (FLOAT64,), (dtype, False)).function
        for other in (FLOAT64, BOOL):
            yield kernel_for("cast", (dtype,), (other, False)).function
    for first in TYPES:
        for second in TYPES:
            yield kernel_for("cast", (first,), (second, False)).function
            yield kernel_for("mac", (first, first, second)).function
            for name in ("add", "subtract", "multiply"):
                yield kernel_for(name, (first, second)).function


def _dots() -> Iterator[Function]:
    for accumulator in (HALF, FLOAT32):
        sums = np.zeros(1, accumulator.numpy)
        yield _traced(order.add_pairs, sums, sums[0], sums)
        for dtype in filter(accumulator.holds, TYPES):
            x = np.zeros(1, dtype.numpy)
            yield _traced(dot.dot_blocks, x, x, sums)
            for lanes in (1, 2):
                yield _traced(dot.dot_lanes, x, x, sums[0], sums, lanes=lanes)
