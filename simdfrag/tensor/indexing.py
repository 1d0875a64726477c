"""Picking elements out of arrays by index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..interop.boundary import crossing
from ..jit.program import program
from ..lang import arrange
from ..lang.arrays import (
    as_array,
    beside,
    check_together,
    empty,
    finish,
    on_device,
    to_host,
    whole,
)
from ..lang.control import loop, program_id
from ..lang.math import maximum, minimum, where
from .order import LANES
from .output import Output
from .shapes import as_lengths, bits, move, stretch
from .views import batches, joined, pieces

SHARE = 4096  # about this many elements go to one instance
NARROW = 16  # shorter rows move faster one element at a time


def _span(axis: int, size: Any, length: Any) -> tuple[Any, Any]:
    """This instance's part of `length`, when an axis of the grid cuts it into pieces of `size`."""
    first = program_id(axis) * size
    return first, minimum(first + size, length)


def _place(indices: Any, i: Any, length: Any) -> Any:
    index = indices[i].astype("int64")
    return where(index < 0, index + length, index)


@program
def take_rows(x: Any, indices: Any, out: Any, rows: Any, *, lanes: int) -> None:
    """`out[a, i, :] = x[a, indices[i], :]`"""
    a, (left, right) = program_id(2), _span(0, SHARE, out.shape[2])
    for i in loop(*_span(1, rows, out.shape[1])):
        place = _place(indices, i, x.shape[1])
        for start in loop(left, right, lanes):
            # The last fragment overlaps the one before it, which is faster than crossing the edge.
            column = maximum(left, minimum(start, right - lanes))
            out.store((a, i, column), x.load((a, place, column), lanes))


@program(bounds_check=False)
def take_elements(x: Any, indices: Any, out: Any, planes: Any, rows: Any) -> None:
    """`out[a, b, i] = x[a, b, indices[i]]`"""
    for a in loop(*_span(2, planes, out.shape[0])):
        for b in loop(*_span(1, rows, out.shape[1])):
            for i in loop(*_span(0, SHARE, out.shape[2])):
                out[a, b, i] = x[a, b, _place(indices, i, x.shape[2])]


@program
def take_lanes(x: Any, indices: Any, out: Any) -> None:
    """`out[i, b] = x[indices[i], b]`, for a GPU, where single elements would idle the warp."""
    first, b = program_id(0) * LANES, program_id(1)
    out.store((first, b), arrange.gather(x, indices.load(first, LANES), 1, b))


def _take_batch(x: Any, indices: Any, out: Any) -> None:
    """Along the last of three axes."""
    outer, inner, count = out.shape
    if inner >= NARROW and (count == 1 or abs(out.strides[1]) < abs(out.strides[2])):
        rows, lanes = pieces(SHARE, inner), LANES if inner >= LANES or on_device(x) else NARROW
        grid = pieces(inner, SHARE), pieces(count, rows), outer
        take_rows[grid](x.transpose(0, 2, 1), indices, out.transpose(0, 2, 1), rows, lanes=lanes)
    elif on_device(x):
        order = (0, 2, 1) if outer <= inner else (1, 2, 0)
        x, out = x.transpose(order), out.transpose(order)
        for a in range(len(out)):
            take_lanes[pieces(count, LANES), out.shape[2]](x[a], indices, out[a])
    else:
        rows, planes = pieces(SHARE, count), pieces(SHARE, count * inner)
        grid = pieces(count, SHARE), pieces(inner, rows), pieces(outer, planes)
        take_elements[grid](x, indices, out, planes, rows)


def _take(x: Any, indices: Any, axis: int, out: Any = None) -> Any:
    """The indices are known to be in range."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    indices = beside(indices, x)
    output = Output((*before, *indices.shape, *after), x.dtype, out, [x, indices])
    target = output.array
    check_together("take", x, indices, target)
    if len(joined([target], axis, axis + indices.ndim)) > 1:
        target = empty(target.shape, x.dtype, like=x)
    if target.size:
        order = [*range(axis), *range(axis + 1, x.ndim), axis]
        flat, indices = target.reshape(*before, indices.size, *after), indices.reshape(-1)
        for to, source in batches([bits(a).transpose(order) for a in (flat, x)], x.ndim - 1):
            _take_batch(source, indices, to)
    if target is not output.array:
        move(output.array, target)
    return output.done()


def _integers(values: Any, what: str) -> Any:
    array = as_array(values)
    if isinstance(values, Sequence) and not array.size:
        return array.astype(np.int64)  # NumPy makes floats of an empty list
    if array.dtype.kind not in "iu":
        raise TypeError(f"{what} must be integers, not {array.dtype}")
    return array


def _along(x: Any, axis: int | None) -> tuple[Any, int]:
    if axis is None or not x.ndim:
        x = x.reshape(x.size)
    return x, normalize_axis_index(0 if axis is None else axis, x.ndim)


@crossing
def take(x: Any, indices: Any, axis: int | None = None, out: Any = None) -> Any:
    """The slices at `indices` along `axis`, or with no axis the elements, counted in C order.

    The axes of `indices` replace that axis. A negative index counts from the end, and one out of
    range is an IndexError, before anything is written. A device array takes host indices too.
    """
    (x, axis), indices = _along(as_array(x), axis), _integers(indices, "the indices of take")
    known, length = to_host(indices), x.shape[axis]
    for index in (int(known.min()), int(known.max())) if known.size else ():
        if not -length <= index < length:
            raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
    return (_take if out is None else whole(_take))(x, indices, axis, out)


def gather(table: Any, indices: Any) -> Any:
    """The rows of `table` at an array of indices, shaped `indices.shape + (C,)`."""
    table, indices = as_array(table), as_array(indices)
    if table.ndim != 2:
        raise ValueError(f"gather takes a table with two axes, not one of shape {table.shape}")
    arrange.check_indices(to_host(indices), len(table))
    return _take(table, indices, 0)


@crossing
def repeat(x: Any, repeats: Any, axis: int | Sequence[int] | None = None) -> Any:
    """Each element `repeats` times along `axis`: one count for all, or one for each element.

    With no axis the result is flat. A tuple of axes takes one count for each axis, or one for all.
    """
    x, counts = as_array(x), to_host(_integers(repeats, "the counts of repeat"))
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
            return _take(x, np.repeat(np.arange(length), counts.astype(np.int64)), axis)
    factors = dict(zip(axes, np.broadcast_to(counts, len(axes)).tolist(), strict=True))
    return finish(stretch(x, [factors.get(i, 1) for i in range(x.ndim)], whole=False))
