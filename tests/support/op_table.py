"""Kernels that hold every exact op, and every cast, of a type."""

import itertools

import numpy as np
from oracles import exact as oracle
from oracles.exact import TYPES

import simdfrag as sf
from simdfrag.ir.ops import OPS
from support import is_float

ROWS = [op for op in OPS.values() if op.public and not op.tabulated]
CASTS = list(itertools.product(TYPES, (False, True)))


def rows_for(dtype):
    return [op for op in ROWS if ("f" if is_float(dtype) else dtype.kind) in op.kinds]


def arguments(op, mask, *values):
    return (mask, *values[:2]) if op.name == "where" else values[: op.arity]


def every_op(mask, a, b, c):
    return [getattr(sf, op.name)(*arguments(op, mask, a, b, c)) for op in rows_for(a.dtype)]


fused = sf.kernel(every_op)


def inputs(dtype):
    a, b, c = oracle.operands(dtype)
    return np.random.default_rng(0).random(len(a)) < 0.5, a, b, c


def alike(dtype):
    """The types that `dtype` can be bitcast to."""
    return [t for t in TYPES if t.itemsize == dtype.itemsize and "b" not in (t.kind, dtype.kind)]


@sf.kernel
def every_cast(x):
    converted = [x.astype(dtype, saturate=saturate) for dtype, saturate in CASTS]
    return converted + [x.bitcast(dtype) for dtype in alike(x.dtype)]
