"""Running sums. Each is one chain, in index order, and every partial sum is narrowed on its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.program import program
from ..lang.arrays import as_array, empty
from ..lang.control import Carry, loop, program_id
from ..lang.fragments import Array
from ..lang.math import add
from .accumulators import sum_types
from .order import LANES, identity
from .output import Output, copy_into
from .reducing import SLAB, by_columns
from .views import batches, boxes, joined, pieces, slabs


@program
def scan_row(x: Any, carried: Any, out: Any) -> None:
    """One row, going on from its entry in `carried`, where the last sum is left."""
    b, a = program_id(0), program_id(1)
    total = Carry(carried[a, b])
    for i in loop(x.shape[2]):
        total.value += x[a, b, i].astype(carried.dtype)
        out[a, b, i] = total.value.astype(out.dtype)
    carried[a, b] = total.value


@program
def scan_columns(x: Any, out: Any, *, wide: np.dtype[Any]) -> None:
    """Many sums side by side, down the middle axis."""
    left, a = program_id(0) * LANES, program_id(1)
    total = Carry(Array[wide, LANES].full(identity(add, wide)))
    for i in loop(x.shape[1]):
        total.value += x.load((a, i, left), LANES).astype(wide)
        out.store((a, i, left), total.value.astype(out.dtype))


def _start(x: Any, shape: tuple[int, int], wide: np.dtype[Any]) -> Any:
    carried = empty(shape, wide, like=x)
    copy_into(carried, identity(add, wide))
    return carried


def _scan(x: Any, out: Any, wide: np.dtype[Any]) -> None:
    """Along the last axis."""
    for batch in batches([x, out], x.ndim - 1):
        outer, inner, _ = batch[0].shape
        if by_columns(batch[0]):
            views = (array.transpose(0, 2, 1) for array in batch)
            scan_columns[pieces(inner, LANES), outer](*views, wide=wide)
            continue
        for rows, target in slabs(batch, SLAB):
            scan_row[rows.shape[1], len(rows)](rows, _start(x, rows.shape[:2], wide), target)


def _scan_flat(x: Any, out: Any, wide: np.dtype[Any]) -> None:
    """Over all elements in C order, where they are not one run of memory: a piece at a time."""
    carried, buffer = _start(x, (1, 1), wide), empty((min(SLAB, x.size),), x.dtype, like=x)
    done = 0
    for start in range(0, x.size, SLAB):
        for box in boxes(x.shape, start, min(start + SLAB, x.size)):
            source = x[box]
            piece = buffer[: source.size]
            copy_into(piece.reshape(source.shape), source)
            target = out[done : done + source.size]
            scan_row[1](piece.reshape(1, 1, -1), carried, target.reshape(1, 1, -1))
            done += source.size


def cumsum(
    x: Any, axis: int | None = None, dtype: Any = None, out: Any = None, *, accumulate: Any = None
) -> Any:
    """The running sum along `axis`, or of all elements in C order, accumulated as `sum` is."""
    x = as_array(x)
    wide, result = sum_types(x.dtype, dtype, accumulate)
    if (axis is None or not x.ndim) and len(joined([x], 0, x.ndim)) <= 1:
        x, axis = x.reshape(x.size), axis or 0
    if axis is None:
        output = Output((x.size,), result, out, [x])
        _scan_flat(x, output.array, wide)
    else:
        axis = np.lib.array_utils.normalize_axis_index(axis, x.ndim)
        output = Output(x.shape, result, out, [x])
        order = [*range(axis), *range(axis + 1, x.ndim), axis]
        _scan(x.transpose(order), output.array.transpose(order), wide)
    return output.done()
