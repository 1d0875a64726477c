"""The dot product of two vectors."""

from __future__ import annotations

import numpy as np

from .. import core as sf
from .accumulators import DType, is_float
from .order import BLOCK, CHAINS, identity
from .reduce.launch import combine


def _chains(
    x: sf.Memory, y: sf.Memory, start: sf.Scalar | int, stop: sf.Scalar, initial: sf.Array
) -> sf.Scalar:
    """One chain of multiply-adds for each lane of `initial`, folded by halves."""
    lanes = len(initial)
    total = initial
    for i in sf.range(start, stop, lanes):
        # Past the end, -0 times +0 adds the identity.
        factors = x.load(i, lanes, fill=identity(sf.add, x.dtype)), y.load(i, lanes)
        total = sf.mac(*factors, total)
    return total.sum()


@sf.program
def dot_blocks(x: sf.Memory, y: sf.Memory, partials: sf.Memory) -> None:
    block = sf.program_id(0)
    start = block * BLOCK
    initial = sf.Array[partials.dtype, CHAINS].full(identity(sf.add, partials.dtype))
    partials[block] = _chains(x, y, start, sf.minimum(start + BLOCK, x.shape[0]), initial)


@sf.program
def dot_lanes(
    x: sf.Memory, y: sf.Memory, accum: sf.Scalar | sf.Memory, out: sf.Memory, *, lanes: int
) -> None:
    if isinstance(accum, sf.Memory):
        accum = accum[()]
    initial = sf.Array[out.dtype, lanes].full(identity(sf.add, out.dtype)).replace(0, accum)
    out[0] = _chains(x, y, 0, x.shape[0], initial)


@sf.op(arrays=("x", "y"))
def dot(
    x: sf.Tensor,
    y: sf.Tensor,
    accum: np.generic | sf.Tensor,
    dtype: DType,
    lanes: int | None = None,
) -> sf.Tensor:
    """`accum` and the products of two vectors, summed in the type of `accum`, as a `dtype`.

    An `accum` that is an array has no axes, and is on the GPU of the vectors.
    """
    if x.ndim != 1 or x.shape != y.shape:
        raise ValueError(f"dot takes two vectors of one length, not shapes {x.shape} and {y.shape}")
    if not is_float(x.dtype):
        x, y = y, x  # only a float can be filled with -0
    if lanes is None:
        blocks = sf.cdiv(x.size, BLOCK)
        partials = sf.empty((blocks,), accum.dtype, like=x)
        dot_blocks[blocks](x, y, partials)
        last = accum if isinstance(accum, np.generic) else identity(sf.add, accum.dtype)
        total = combine(partials.reshape(1, 1, blocks), sf.add, last)
        if last is not accum:
            sf.add(total, accum, out=total)
    else:
        total = sf.empty((1,), accum.dtype, like=x)
        dot_lanes[1](x, y, accum, total, lanes=lanes)
    return sf.asarray(total.reshape(()), dtype)
