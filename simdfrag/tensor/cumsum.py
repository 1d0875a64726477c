"""Running sums. Every partial sum is narrowed on its own. The chain is here, and the tree apart."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .. import core as sf
from .accumulators import DType, sum_types
from .order import identity
from .packing import packed_batches
from .schedules import LANES, SLAB_SIZE, by_columns
from .shapes import copy
from .tree_scan import scan_tree
from .views import axis_last, boxes, joined, slabs, starts

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


@sf.program
def scan_row(x: sf.Memory, carried: sf.Memory, out: sf.Memory) -> None:
    """One row, going on from its entry in `carried`, where the last sum is left."""
    inner, outer = sf.program_id(0), sf.program_id(1)
    total = carried[outer, inner]
    for i in sf.range(x.shape[2]):
        total += x[outer, inner, i].astype(carried.dtype)
        out[outer, inner, i] = total.astype(out.dtype)
    carried[outer, inner] = total


@sf.program
def scan_columns(x: sf.Memory, out: sf.Memory, *, wide: DType) -> None:
    """Many sums side by side, down the middle axis."""
    left, outer = sf.program_id(0) * LANES, sf.program_id(1)
    total = sf.Array[wide, LANES].full(identity(sf.add, wide))
    for i in sf.range(x.shape[1]):
        total += x.load((outer, i, left), LANES).astype(wide)
        out.store((outer, i, left), total.astype(out.dtype))


def _start(x: sf.Tensor, shape: tuple[int, ...], wide: DType) -> sf.Tensor:
    carried = sf.empty(shape, wide, like=x)
    sf.copyto(carried, identity(sf.add, wide))
    return carried


def _scan_chain(x: sf.Tensor, out: sf.Tensor, wide: DType) -> None:
    """Along the last axis of (outer, inner, length)."""
    outer, inner, _ = x.shape
    if by_columns(x):
        views = (array.transpose(0, 2, 1) for array in (x, out))
        scan_columns[sf.cdiv(inner, LANES), outer](*views, wide=wide)
        return
    for rows, sums in slabs([x, out], SLAB_SIZE):
        scan_row[rows.shape[1], rows.shape[0]](rows, _start(x, rows.shape[:2], wide), sums)


_SCANS = {"chain": _scan_chain, "tree": scan_tree}


def _scan_flat(x: sf.Tensor, out: sf.Tensor, wide: DType) -> None:
    """Over all elements in C order, where they are not one run of memory: a slab at a time."""
    carried, buffer = _start(x, (1, 1), wide), sf.empty((min(SLAB_SIZE, x.size),), x.dtype, like=x)
    done = 0
    for start in starts(x.size, SLAB_SIZE):
        for box in boxes(x.shape, start, min(start + SLAB_SIZE, x.size)):
            source = x[box]
            row, sums = buffer[: source.size], out[done : done + source.size]
            sf.copyto(row.reshape(source.shape), source)
            scan_row[1](row.reshape(1, 1, -1), carried, sums.reshape(1, 1, -1))
            done += source.size


@sf.op(arrays=("x",))
def cumsum(
    x: sf.Tensor,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
    *,
    accumulate: DTypeLike | None = None,
    order: str = "chain",
) -> sf.Tensor:
    """The running sum along `axis`, or of all elements in C order, accumulated as `sum` is.

    With `order="chain"` each sum is the one before plus an element. `order="tree"` adds in pairs:
    its error grows with the logarithm of the length, and a long row is shared among threads.
    """
    if not isinstance(order, str) or order not in _SCANS:
        raise ValueError(f'the order of cumsum must be "chain" or "tree", not {order!r}')
    wide, result = sum_types(x.dtype, dtype, accumulate)
    if axis is None and len(joined([x], 0, x.ndim)) > 1:
        if order == "chain":
            y = sf.empty((x.size,), result, like=x, out=out)
            _scan_flat(x, y, wide)
            return y
        x = copy(x)  # the tree reads it twice
    if axis is None or not x.ndim:
        x, axis = x.reshape(x.size), 0 if axis is None else axis
    axes = axis_last(x.ndim, np.lib.array_utils.normalize_axis_index(axis, x.ndim))
    y = sf.empty(x.shape, result, like=x, out=out)
    arrays = [x.transpose(axes), y.transpose(axes)]
    for rows, sums in packed_batches(arrays, x.ndim - 1, written=[1]):
        _SCANS[order](rows, sums, wide)
    return y
