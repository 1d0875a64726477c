"""The order of a long sum, which is part of its result.

Elements are cut into blocks of BLOCK. In a block, element i goes to lane i mod LANES, and the lanes
fold by halves. Neighbouring blocks then combine in pairs, round after round.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..lang.arrays import empty
from ..lang.control import program_id
from ..lang.program import program

LANES = 64  # one warp of half2 pairs, and enough chains to hide the latency of a CPU's adder
BLOCK = 4096  # long enough that the fold costs little, short enough to keep the error small
FAN_IN = 256  # partial sums for each instance; any power of two gives the same tree


def zero(dtype: np.dtype[Any]) -> Any:
    """The identity of addition. For floats that is -0, since +0 would turn a -0 into +0."""
    return dtype.type(0 if dtype.kind in "iub" else -0.0)


@program
def add_pairs(partials: Any, last: Any, out: Any) -> None:
    group = program_id(0)
    sums = partials.load(group * FAN_IN, FAN_IN, fill=zero(out.dtype))
    while len(sums) > 1:
        sums = sums[0::2] + sums[1::2]
    out[group] = sums[0] + last


def combine(partials: Any, accum: Any) -> Any:
    """Sums the blocks' results pairwise and adds `accum` last. Gives an array of one element."""
    while True:
        groups = max(1, -(-len(partials) // FAN_IN))
        sums = empty((groups,), partials.dtype, like=partials)
        add_pairs[groups](partials, accum if groups == 1 else zero(sums.dtype), sums)
        if groups == 1:
            return sums
        partials = sums
