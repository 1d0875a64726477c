"""The dot product of two vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.program import program
from ..lang.arrays import as_array, empty, finish, promote_types, to_host
from ..lang.control import Carry, loop, program_id
from ..lang.fragments import Array
from ..lang.math import add, astype, mac, minimum
from ..lang.products import accumulator
from .order import BLOCK, LANES, combine, identity
from .views import pieces


def _chains(x: Any, y: Any, start: Any, stop: Any, initial: Any) -> Any:
    """One chain of multiply-adds for each lane of `initial`, folded by halves."""
    lanes = len(initial)
    total = Carry(initial)
    for i in loop(start, stop, lanes):
        # Past the end, -0 times +0 adds the identity.
        total.value = mac(
            x.load(i, lanes, fill=identity(add, x.dtype)), y.load(i, lanes), total.value
        )
    return total.value.sum()


@program
def dot_blocks(x: Any, y: Any, partials: Any) -> None:
    block = program_id(0)
    start = block * BLOCK
    initial = Array[partials.dtype, LANES].full(identity(add, partials.dtype))
    partials[block] = _chains(x, y, start, minimum(start + BLOCK, x.shape[0]), initial)


@program
def dot_lanes(x: Any, y: Any, accum: Any, out: Any, *, lanes: int) -> None:
    initial = Array[out.dtype, lanes].full(identity(add, out.dtype)).replace(0, accum)
    out[0] = _chains(x, y, 0, x.shape[0], initial)


def dot(x: Any, y: Any, accum: Any = 0, lanes: int | None = None) -> Any:
    """The sum of products of two vectors, in the type of `accum`."""
    x, y = as_array(x), as_array(y)
    if x.ndim != 1 or x.shape != y.shape:
        raise ValueError(f"dot takes two vectors of one length, not shapes {x.shape} and {y.shape}")
    common = promote_types(x.dtype, y.dtype)
    if type(accum) is int and common.kind in "iub":  # NumPy's result: sums wrap, or are logical
        total = dot(x, y, (np.uint64 if common.kind == "u" else np.int64)(accum), lanes)
        return astype(total, common)
    accum = accumulator("dot", x, y, to_host(accum))[()]
    if x.dtype.kind in "iub":
        x, y = y, x  # only a float can be filled with -0
    if lanes is not None:
        out = empty((1,), accum.dtype, like=x)
        dot_lanes[1](x, y, accum, out, lanes=lanes)
        return finish(out[0, ...])
    partials = empty((pieces(len(x), BLOCK),), accum.dtype, like=x)
    dot_blocks[len(partials)](x, y, partials)
    return finish(combine(partials.reshape(1, 1, len(partials)), add, accum)[0, 0, ...])
