"""Masks for the end of an array."""

from __future__ import annotations

from typing import cast

import numpy as np

from ..ir.dtypes import BOOL, INT64, UINT64
from .fragments import Array, from_array
from .traced import Traced, node_of, trace_of
from .value import Value, check_shape, is_scalar, lanes_or_scalars, shape_of, typed


def tail_mask(count: int | np.integer | Value, lanes: int) -> Array:
    """A fragment of `lanes` bools, true for the lanes before `count`, which is any integer scalar.

    In a loop over `i`, `tail_mask(n - i, lanes)` marks the lanes that a load at `i` finds before
    `n`. It costs nothing on the trips where they all are.
    """
    shape = check_shape((lanes,))
    count = _integer_scalar(count)
    if not isinstance(count, Traced):
        return cast(Array, from_array(np.arange(shape[0]) < min(max(int(count), 0), shape[0])))
    trace, node = trace_of([count]), node_of(count)
    if node.dtype is UINT64:  # or a huge count would wrap to a negative one
        node = trace.lanewise("minimum", [node, trace.number(shape[0], UINT64)], UINT64)
    mask = trace.emit("tail_mask", [trace.cast(node, INT64)], BOOL, shape)
    return cast(Array, Traced(trace, mask))


def _integer_scalar(count: int | np.integer | Value) -> int | Traced:
    problem = "the count of sf.tail_mask must be an integer scalar, not {}"
    if shape := shape_of(count):
        raise TypeError(problem.format(f"a value of shape {shape}"))
    if not (isinstance(count, int | float | Value) or is_scalar(count) or hasattr(count, "shape")):
        raise TypeError(problem.format(type(count).__name__))
    (scalar,) = lanes_or_scalars([count])
    if not typed(scalar).dtype.is_integer:
        raise TypeError(problem.format(typed(scalar).dtype) + "; convert it with astype or int()")
    return scalar if isinstance(scalar, Traced) else int(scalar)
