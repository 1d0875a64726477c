"""Runs the programs of reducers.py over any axes of any layout, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..lang.arrays import empty
from .accumulators import is_float
from .order import BLOCK, combine
from .output import Output, copy_into
from .reducers import PANEL, Reducer, along_columns, along_rows
from .views import batches, boxes, joined, pieces, slabs

SLAB = 1 << 18
"""The most results held in a wide type, and the most elements copied, at a time."""

FEW = 16  # with fewer columns, or shorter rows, most lanes would be idle


def by_columns(x: Any) -> bool:
    """Whether the rows of (outer, inner, length) are best taken one in each lane."""
    _, inner, length = x.shape
    return bool(inner >= FEW and (length <= FEW or abs(x.strides[1]) < abs(x.strides[2])))


class Reduction:
    """One call's axes. `run` hands `work` the input as slabs of (outer, inner, *reduced axes)."""

    def __init__(self, x: Any, axis: int | Sequence[int] | None, keepdims: bool) -> None:
        if isinstance(axis, float | np.generic | np.ndarray) and is_float(np.asarray(axis).dtype):
            raise TypeError(
                "the axis of a reduction is an int, a tuple of ints or None, not a float. To "
                "compare two operands, use sf.maximum or sf.minimum"
            )
        every = range(x.ndim)
        reduced = every if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
        kept = [i for i in every if i not in reduced]
        self._x = x
        self._moved = x.transpose([*kept, *sorted(reduced)])
        self._rank = len(kept)
        self._shape = [1 if i in reduced else x.shape[i] for i in (every if keepdims else kept)]
        self.count = math.prod(self._moved.shape[self._rank :])

    def run(self, dtype: Any, out: Any, work: Callable[[Any], Any]) -> Any:
        """`work` gives a slab's results, which are then cast to `dtype`."""
        output = Output(self._shape, dtype, out, [self._x])
        results = output.array.reshape(self._moved.shape[: self._rank])
        direct = len(joined([self._moved], self._rank, self._moved.ndim)) <= 1
        limit = SLAB if direct else max(1, SLAB // min(self.count, BLOCK))
        for batch in batches([self._moved, results], self._rank):
            for x, target in slabs(batch, limit):
                copy_into(target, work(x))
        return output.done()


def reduce(x: Any, reducer: Reducer, dtype: Any, given: Any = None) -> Any:
    """Reduces a slab over all but its first two axes, accumulating in `dtype`."""
    outer, inner, *reduced = x.shape
    count = math.prod(reduced)
    blocks = max(1, pieces(count, BLOCK))
    partials = empty((outer, blocks, inner), dtype, like=x).transpose(0, 2, 1)
    if len(joined([x], 2, x.ndim)) <= 1:
        _launch(x.reshape(outer, inner, count), given, 0, partials, reducer)
        return combine(partials, reducer.op)
    # The reduced axes are not one run of memory. Whole blocks of them are laid out as one.
    length = min(count, max(1, SLAB // (outer * inner * BLOCK)) * BLOCK)
    buffer = empty((outer, inner, length), x.dtype, like=x)
    for start in range(0, count, length):
        filled = 0
        for box in boxes(reduced, start, min(start + length, count)):
            source = x[(slice(None), slice(None), *box)]
            size = math.prod(source.shape[2:])
            copy_into(buffer[:, :, filled : filled + size].reshape(source.shape), source)
            filled += size
        these = partials[:, :, start // BLOCK : pieces(start + filled, BLOCK)]
        _launch(buffer[:, :, :filled], given, start, these, reducer)
    return combine(partials, reducer.op)


def _launch(x: Any, given: Any, offset: int, partials: Any, reducer: Reducer) -> None:
    outer, inner, blocks = partials.shape
    if by_columns(x):
        columns = along_columns[pieces(inner, PANEL), blocks, outer]
        columns(x.transpose(0, 2, 1), given, offset, partials.transpose(0, 2, 1), reducer=reducer)
    else:
        along_rows[blocks, inner, outer](x, given, offset, partials, reducer=reducer)
