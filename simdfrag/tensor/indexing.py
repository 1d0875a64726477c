"""Picking elements out of arrays by index."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .. import core as sf
from .devices import check_together, to_host
from .packing import packed_batches
from .schedules import GRAIN_SIZE, LANES, SHORT_AXIS
from .shapes import as_lengths, bits, copy, move, stretch
from .views import axis_last, joined

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Schedule(NamedTuple):
    short: int  # lanes for a row that is shorter than `long`
    long: int  # lanes for the other rows
    gathers: bool  # whether elements that make no rows are moved a fragment at a time


@functools.cache
def schedule_for(target: sf.Target) -> Schedule:
    if target.is_gpu:  # fewer lanes, or single elements, would idle the warp
        return Schedule(short=LANES, long=LANES, gathers=True)
    # A fragment that is longer than its row crosses the edge, which is slow.
    return Schedule(short=SHORT_AXIS, long=LANES, gathers=False)


def _span(axis: int, size: sf.Scalar | int, length: sf.Scalar) -> tuple[sf.Scalar, sf.Scalar]:
    """This instance's part of `length`, when an axis of the grid cuts it into parts of `size`."""
    first = sf.program_id(axis) * size
    return first, sf.minimum(first + size, length)


def _span_range(axis: int, size: sf.Scalar | int, length: sf.Scalar) -> Iterable[sf.Scalar]:
    """A loop over that part."""
    return sf.range(*_span(axis, size, length))


def _place(indices: sf.Memory, i: sf.Scalar, length: sf.Scalar) -> sf.Scalar:
    index = indices[i].astype(np.int64)
    return sf.where(index < 0, index + length, index)


@sf.program
def take_rows(
    x: sf.Memory, indices: sf.Memory, out: sf.Memory, rows: sf.Scalar, *, lanes: int
) -> None:
    """`out[outer, i, :] = x[outer, indices[i], :]`, with `rows` of them for each instance."""
    outer, (left, right) = sf.program_id(2), _span(0, GRAIN_SIZE, out.shape[2])
    for i in _span_range(1, rows, out.shape[1]):
        place, upcoming = (_place(indices, i + ahead, x.shape[1]) for ahead in (0, 1))
        last = sf.maximum(left, right - lanes)
        for column in sf.range(left, last, lanes):
            x.prefetch((outer, upcoming, column), lanes)
            out.store((outer, i, column), x.load((outer, place, column), lanes))
        # It overlaps the one before it, which is faster than crossing the edge.
        out.store((outer, i, last), x.load((outer, place, last), lanes))


@sf.program(bounds_check=False)
def take_elements(
    x: sf.Memory, indices: sf.Memory, out: sf.Memory, planes: sf.Scalar, rows: sf.Scalar
) -> None:
    """`out[outer, inner, i] = x[outer, inner, indices[i]]`"""
    for outer in _span_range(2, planes, out.shape[0]):
        for inner in _span_range(1, rows, out.shape[1]):
            for i in _span_range(0, GRAIN_SIZE, out.shape[2]):
                out[outer, inner, i] = x[outer, inner, _place(indices, i, x.shape[2])]


@sf.program
def take_lanes(x: sf.Memory, indices: sf.Memory, out: sf.Memory, *, lanes: int) -> None:
    """`out[i, column] = x[indices[i], column]`"""
    first, column = sf.program_id(0) * lanes, sf.program_id(1)
    index = indices.load(first, lanes).astype(np.int64)
    # Unlike a gather, this load reports no bad index, so a GPU need not be waited for.
    taken = x.load((sf.where(index < 0, index + x.shape[0], index), column))
    out.store((first, column), taken.reshape(lanes, 1))


def _take_batch(x: sf.Tensor, indices: sf.Tensor, out: sf.Tensor, schedule: Schedule) -> None:
    """Along the last of three axes."""
    outer, inner, count = out.shape
    if inner >= SHORT_AXIS and (count == 1 or abs(out.strides[1]) < abs(out.strides[2])):
        rows = sf.cdiv(GRAIN_SIZE, inner)
        lanes = schedule.long if inner >= schedule.long else schedule.short
        grid = sf.cdiv(inner, GRAIN_SIZE), sf.cdiv(count, rows), outer
        take_rows[grid](x.transpose(0, 2, 1), indices, out.transpose(0, 2, 1), rows, lanes=lanes)
    elif schedule.gathers:
        order = (0, 2, 1) if outer <= inner else (1, 2, 0)  # Python loops over the shorter axis
        x, out = x.transpose(order), out.transpose(order)
        launch = take_lanes[sf.cdiv(count, schedule.long), out.shape[2]]
        for i in range(len(out)):
            launch(x[i], indices, out[i], lanes=schedule.long)
    else:
        rows, planes = sf.cdiv(GRAIN_SIZE, count), sf.cdiv(GRAIN_SIZE, count * inner)
        grid = sf.cdiv(count, GRAIN_SIZE), sf.cdiv(inner, rows), sf.cdiv(outer, planes)
        take_elements[grid](x, indices, out, planes, rows)


@sf.op
def take_unchecked(
    x: sf.Tensor, indices: sf.Tensor, axis: int, out: sf.Tensor | None = None
) -> sf.Tensor:
    """The indices are known to be in range.

    Checking them reads them, which no replay would do. This is an op of its own so that the rest
    is still replayed.
    """
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    indices = sf.asarray(indices, like=x)
    y = taken = sf.empty((*before, *indices.shape, *after), x.dtype, like=x, out=out)
    check_together("take", x, indices, y)
    if len(joined([y], axis, axis + indices.ndim)) > 1:  # no view makes one axis of the indices'
        taken = sf.empty(y.shape, x.dtype, like=x)
    if y.size:
        order, schedule = axis_last(x.ndim, axis), schedule_for(sf.target_of(x))
        flat, indices = taken.reshape(*before, indices.size, *after), indices.reshape(-1)
        arrays = [bits(a).transpose(order) for a in (flat, x)]
        for results, source in packed_batches(arrays, x.ndim - 1, written=[0]):
            _take_batch(source, indices, results, schedule)
    if taken is not y:
        move(y, taken)
    return y


def _integers(values: sf.Tensor | ArrayLike, what: str) -> sf.Tensor:
    array = sf.asarray(values)
    if isinstance(values, Sequence) and not array.size:
        return sf.empty(array.shape, np.int64)  # NumPy makes floats of an empty list
    if array.dtype.kind not in "iu":
        raise TypeError(f"{what} must be integers, not {array.dtype}")
    return array


def out_of_range(indices: sf.Tensor, length: int) -> int | None:
    """An index that names no element, if there is one. Negative ones count from the end."""
    known = to_host(indices).ravel()
    # These take a third of the time of `min` and `max` to start.
    for index in map(known.item, (known.argmin(), known.argmax())) if known.size else ():
        if not -length <= index < length:
            return int(index)
    return None


def _along(x: sf.Tensor, axis: int | None) -> tuple[sf.Tensor, int]:
    if axis is None or not x.ndim:
        x = x.reshape(x.size)
    return x, normalize_axis_index(0 if axis is None else axis, x.ndim)


@sf.op(arrays=("x",))
def take(
    x: sf.Tensor,
    indices: sf.Tensor | ArrayLike,
    axis: int | None = None,
    out: sf.Tensor | None = None,
) -> sf.Tensor:
    """The slices at `indices` along `axis`, or with no axis the elements, counted in C order.

    The axes of `indices` replace that axis. A negative index counts from the end, and one out of
    range is an IndexError, before anything is written. A device array takes host indices too.
    """
    x, axis = _along(x, axis)
    length = x.shape[axis]
    if isinstance(indices, int) and not isinstance(indices, bool) and -length <= indices < length:
        return copy(x[(*[slice(None)] * axis, indices, ...)], out=out)  # which reads no index
    indices = _integers(indices, "the indices of take")
    if (index := out_of_range(indices, length)) is not None:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
    return take_unchecked(x, indices, axis, out)


@sf.op(arrays=("table", "indices"))
def gather(table: sf.Tensor, indices: sf.Tensor) -> sf.Tensor:
    """The rows of `table` at an array of indices, shaped `indices.shape + (C,)`."""
    if table.ndim != 2:
        raise ValueError(f"gather takes a table with two axes, not one of shape {table.shape}")
    indices, rows = _integers(indices, "gather indices"), len(table)
    if (index := out_of_range(indices, rows)) is not None:
        raise IndexError(f"gather index {index} is out of range for a table of {rows} rows")
    return take_unchecked(table, indices, 0)


@sf.op(arrays=("x",))
def repeat(
    x: sf.Tensor, repeats: sf.Tensor | ArrayLike, axis: int | Sequence[int] | None = None
) -> sf.Tensor:
    """Each element `repeats` times along `axis`: one count for all, or one for each element.

    With no axis the result is flat. A tuple of axes takes one count for each axis, or one for all.
    """
    counts = to_host(_integers(repeats, "the counts of repeat"))
    if counts.ndim > 1:
        raise ValueError(f"the counts of repeat have at most one axis, not shape {counts.shape}")
    if counts.size:
        as_lengths(counts.min(), "the counts of repeat")
    if isinstance(axis, Sequence):
        axes = normalize_axis_tuple(tuple(axis), x.ndim)
        if counts.size not in (1, len(axes)):
            raise ValueError(f"repeat got {counts.size} counts for {len(axes)} axes")
    else:
        x, axis = _along(x, axis)
        axes, length = (axis,), x.shape[axis]
        if counts.size != 1:
            if counts.size != length:
                raise ValueError(f"repeat got {counts.size} counts for an axis of length {length}")
            return take_unchecked(x, np.repeat(np.arange(length), counts.astype(np.int64)), axis)
    factors = dict(zip(axes, np.broadcast_to(counts, len(axes)).tolist(), strict=True))
    return stretch(x, [factors.get(i, 1) for i in range(x.ndim)], tiled=False)
