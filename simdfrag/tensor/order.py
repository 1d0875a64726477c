"""The order of a long reduction, which is part of its result.

Elements are cut into blocks of BLOCK. In a block, element i goes to lane i mod LANES, and the lanes
fold by halves. Neighbouring blocks then combine in pairs, round after round.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..jit.program import program
from ..lang.arrays import empty, limits
from ..lang.control import program_id
from ..lang.fragments import Array
from ..lang.math import add, maximum, minimum, multiply, where
from .views import pieces

LANES = 64  # one warp of half2 pairs, and enough chains to hide the latency of a CPU's adder
BLOCK = 4096  # long enough that the fold costs little, short enough to keep the error small
FAN_IN = 256  # partial results for each instance; any power of two gives the same tree

Combine = Callable[[Any, Any], Any]


def identity(op: Combine, dtype: np.dtype[Any]) -> Any:
    """The value that `op` leaves others alone with. For a sum that is -0: +0 would change a -0."""
    if op is add:
        return dtype.type(0 if dtype.kind in "iub" else -0.0)
    return dtype.type(1) if op is multiply else limits(dtype)[op is minimum]


def first_lanes(count: Any) -> Any:
    """The mask of the lanes before `count`. In this form it costs nothing inside a loop."""
    return Array[np.int32, LANES].iota() < minimum(count, LANES).astype(np.int32)


def greater_of(peak: Any, values: Any) -> Any:
    """A running maximum that passes over NaN in `values`, which makes it one instruction."""
    return where(peak < values, values, peak)


def peak_of(lanes: Any) -> Any:
    """The greatest lane. If there is a NaN, that or the greatest of some other lanes."""
    while (half := len(lanes) // 2) > 0:
        lanes = greater_of(lanes[:half], lanes[half:])
    return lanes[0]


def fold(op: Combine, lanes: Any) -> Any:
    """A fragment folded by halves."""
    method = "sum" if op is add else "max" if op is maximum else "min" if op is minimum else "prod"
    return getattr(lanes, method)()


@program
def combine_pairs(partials: Any, last: Any, out: Any, *, op: Combine) -> None:
    group, b, a = map(program_id, range(3))
    values = partials.load((a, b, group * FAN_IN), FAN_IN, fill=identity(op, out.dtype))
    while len(values) > 1:
        values = op(values[0::2], values[1::2])
    out[a, b, group] = op(values[0], last)


def combine(partials: Any, op: Combine, last: Any = None) -> Any:
    """Reduces the blocks' results, on the last of three axes, and then takes in `last`."""
    while last is not None or partials.shape[2] > 1:
        outer, inner, blocks = partials.shape
        groups = max(1, pieces(blocks, FAN_IN))
        extra = identity(op, partials.dtype)
        if groups == 1 and last is not None:
            extra, last = last, None
        results = empty((outer, inner, groups), partials.dtype, like=partials)
        combine_pairs[groups, inner, outer](partials, extra, results, op=op)
        partials = results
    return partials[:, :, 0]
