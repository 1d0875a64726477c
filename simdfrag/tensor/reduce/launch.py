"""Runs the programs of a reduction over any axes of any layout, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ... import core as sf
from ..accumulators import is_float
from ..order import BLOCK, CHAINS, Combine, identity
from ..packing import packed_batches
from ..schedules import SLAB_SIZE, by_columns, tiles_for
from ..views import boxes, joined, slabs, starts
from .programs import Reducer, along_columns, along_rows, along_tiles, combine_pairs, down_narrow
from .schedules import FAN_IN, column_schedule, schedule_for

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Axes: TypeAlias = int | Sequence[int] | None


def lenient_axis(ndim: int, axis: Axes) -> Axes:
    """NumPy's sums and extremes, unlike its means, take the axis 0 or -1 of an array with none."""
    return None if not ndim and isinstance(axis, int | np.integer) and axis in (0, -1) else axis


class Reduction:
    """One call's axes. `run` hands `work` the input as slabs of (outer, inner, *reduced axes)."""

    def __init__(self, x: sf.Tensor, axis: Axes, keepdims: bool) -> None:
        if isinstance(axis, float | np.generic | np.ndarray) and is_float(np.asarray(axis).dtype):
            raise TypeError(
                "the axis of a reduction is an int, a tuple of ints or None, not a float. To "
                "compare two operands, use sf.maximum or sf.minimum"
            )
        every = range(x.ndim)
        reduced = every if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
        remaining = [i for i in every if i not in reduced]
        self._moved = x.transpose([*remaining, *sorted(reduced)])
        self._rank = len(remaining)
        self._shape = tuple(
            1 if i in reduced else x.shape[i] for i in (every if keepdims else remaining)
        )
        self.count = math.prod(self._moved.shape[self._rank :])

    def run(
        self, dtype: DTypeLike, out: sf.Tensor | None, work: Callable[[sf.Tensor], sf.Tensor]
    ) -> sf.Tensor:
        """`work` gives a slab's results, which are then cast to `dtype`."""
        y = sf.empty(self._shape, dtype, like=self._moved, out=out)
        results = y.reshape(self._moved.shape[: self._rank])
        direct = len(joined([self._moved], self._rank, self._moved.ndim)) <= 1
        limit = SLAB_SIZE if direct else max(1, SLAB_SIZE // min(self.count, BLOCK))
        for batch in packed_batches([self._moved, results], self._rank, written=[1]):
            for slab, destination in slabs(batch, limit):
                sf.copyto(destination, work(slab))
        return y


def reduce(
    x: sf.Tensor, reducer: Reducer, dtype: DTypeLike, given: sf.Tensor | None = None
) -> sf.Tensor:
    """Reduces a slab over all but its first two axes, accumulating in `dtype`."""
    outer, inner, *reduced = x.shape
    blocks = max(1, sf.cdiv(math.prod(reduced), BLOCK))
    partials = sf.empty((outer, blocks, inner), dtype, like=x).transpose(0, 2, 1)
    for run, start, these in runs(x):
        _launch(run, given, start, partials[:, :, these], reducer)
    return combine(partials, reducer.op)


def runs(x: sf.Tensor) -> Iterator[tuple[sf.Tensor, int, slice]]:
    """A slab in parts of (outer, inner, length), each with its first position and its blocks."""
    outer, inner, *reduced = x.shape
    count = math.prod(reduced)
    if len(joined([x], 2, x.ndim)) <= 1:
        yield x.reshape(outer, inner, count), 0, slice(None)
        return
    # The reduced axes are not one run of memory. They are copied into one, some blocks at a time.
    length = min(count, max(1, SLAB_SIZE // (outer * inner * BLOCK)) * BLOCK)
    buffer = sf.empty((outer, inner, length), x.dtype, like=x)
    for start in starts(count, length):
        filled = 0
        for box in boxes(reduced, start, min(start + length, count)):
            source = x[(slice(None), slice(None), *box)]
            size = math.prod(source.shape[2:])
            sf.copyto(buffer[:, :, filled : filled + size].reshape(source.shape), source)
            filled += size
        yield buffer[:, :, :filled], start, slice(start // BLOCK, sf.cdiv(start + filled, BLOCK))


def _launch(
    x: sf.Tensor, given: sf.Tensor | None, offset: int, partials: sf.Tensor, reducer: Reducer
) -> None:
    outer, inner, blocks = partials.shape
    target, length = sf.target_of(x), x.shape[2]
    schedule, tiles = schedule_for(target), tiles_for(target)
    adjoin = x.strides[2] == inner * x.strides[1] == inner * x.dtype.itemsize
    if not reducer.step and adjoin and 1 < inner <= schedule.narrow and length > CHAINS:
        runs = x.transpose(0, 2, 1).reshape(outer, length * inner)
        launch = down_narrow[blocks, outer]
        launch(runs, partials.transpose(0, 2, 1), op=reducer.op, schedule=schedule)
    elif tiles.suit(x) and not reducer.locates:
        given = None if given is None else given[:, :, None]
        launch = along_tiles[sf.cdiv(inner, tiles.height), outer]
        launch(x, given, partials, reducer=reducer, tiles=tiles)
    elif by_columns(x):
        schedule = column_schedule(target, x)
        x, partials = x.transpose(0, 2, 1), partials.transpose(0, 2, 1)
        launch = along_columns[sf.cdiv(inner, schedule.columns), blocks, outer]
        launch(x, given, offset, partials, reducer=reducer, schedule=schedule)
    else:
        along_rows[blocks, inner, outer](x, given, offset, partials, reducer=reducer)


def combine(partials: sf.Tensor, op: Combine, last: np.generic | None = None) -> sf.Tensor:
    """Reduces the blocks' results, on the last of three axes, and then takes in `last`."""
    while last is not None or partials.shape[2] > 1:
        outer, inner, blocks = partials.shape
        groups = max(1, sf.cdiv(blocks, FAN_IN))
        extra = identity(op, partials.dtype)
        if groups == 1 and last is not None:
            extra, last = last, None
        results = sf.empty((outer, inner, groups), partials.dtype, like=partials)
        combine_pairs[groups, inner, outer](partials, extra, results, op=op)
        partials = results
    return partials[:, :, 0]
