"""The functions that the build compiles into the extension, so that they need no compiler.

A built-in is found by the fingerprint of its trace. Anything missing here still works: it is
compiled on first use.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..ir.dtypes import FLOAT32, HALF
from ..ir.nodes import Function
from ..lang.single import kernel_for
from ..lang.specialize import TracedFunction
from ..tensor import dot, order

TYPES = (HALF, FLOAT32)


def functions() -> Iterator[Function]:
    yield from _lanewise()
    yield from _dots()


def _traced(function: TracedFunction[Any], *args: Any, **constants: Any) -> Function:
    return function._specialize(args, constants)[0].function


def _lanewise() -> Iterator[Function]:
    for first in TYPES:
        for second in TYPES:
            yield kernel_for("cast", (first,), (second, False)).function
            yield kernel_for("mac", (first, first, second)).function
            for op in ("add", "subtract", "multiply"):
                yield kernel_for(op, (first, second)).function


def _dots() -> Iterator[Function]:
    for accumulator in TYPES:
        sums = np.zeros(1, accumulator.numpy)
        yield _traced(order.add_pairs, sums, sums[0], sums)
        for dtype in filter(accumulator.holds, TYPES):
            x = np.zeros(1, dtype.numpy)
            yield _traced(dot.dot_blocks, x, x, sums)
            for lanes in (1, 2):
                yield _traced(dot.dot_lanes, x, x, sums[0], sums, lanes=lanes)
