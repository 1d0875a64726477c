"""The same elements in another arrangement. What is copied is copied as bits, NaN payloads too."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..lang import arrays
from ..lang.arrays import (
    as_array,
    check_together,
    element_dtype,
    empty,
    finish,
    on_device,
)
from ..lang.promotion import common_type
from ..lang.value import typed
from .output import Output, copy_into
from .views import joined

SHORT = 8  # last axes with fewer elements than this are copied faster a column at a time
LARGE = 1 << 13  # in a smaller array, the extra calls would cost more than that saves


def bits(x: Any) -> Any:
    """A view as unsigned integers, so that one program serves every type of a size."""
    return x.view(f"u{x.itemsize}")


def move(target: Any, source: Any) -> None:
    """Copies `source`, which broadcasts, or casts it if its type is another."""
    if source.dtype == target.dtype:
        target, source = bits(target), bits(source)
    if target.size < LARGE or on_device(target):
        copy_into(target, source)
        return
    pair = target, arrays.broadcast_to(source, target.shape)
    lengths = joined(pair, 0, target.ndim)
    target, source = (x.reshape(lengths) for x in pair)
    short = next(i for i in range(len(lengths) + 1) if math.prod(lengths[i:]) < SHORT)
    for index in np.ndindex(*lengths[short:]):
        copy_into(target[(..., *index)], source[(..., *index)])


def finish_array(x: Any) -> Any:
    """As `finish`, but an array without axes stays an array, which can be written to."""
    return x if isinstance(x, np.ndarray) and not x.ndim else finish(x)


def as_lengths(lengths: Any, what: str) -> tuple[int, ...]:
    """One integer or several as a tuple, if none is negative."""
    sizes = tuple(map(operator.index, lengths if np.iterable(lengths) else (lengths,)))
    if min(sizes, default=0) < 0:
        raise ValueError(f"{what} must not be negative, but got {lengths}")
    return sizes


def reshape(x: Any, shape: Any) -> Any:
    return finish_array(as_array(x).reshape(shape))


def transpose(x: Any, axes: Sequence[int] | None = None) -> Any:
    return finish_array(as_array(x).transpose(axes))


def broadcast_to(x: Any, shape: Any) -> Any:
    return finish_array(arrays.broadcast_to(as_array(x), shape))


def copy(x: Any, *, out: Any = None) -> Any:
    """A new array in C order with the same bits, or those bits written to `out`."""
    x = as_array(x)
    output = Output(x.shape, x.dtype, out, [x])
    check_together("copy", x, output.array)
    move(output.array, x)
    return finish_array(output.array) if out is None else output.done()


def concat(parts: Iterable[Any], axis: int | None = 0, out: Any = None, dtype: Any = None) -> Any:
    sources = [as_array(part) for part in parts]
    if not sources:
        raise ValueError("concat needs at least one array")
    if axis is None:
        sources, axis = [x.reshape(x.size) for x in sources], 0
    first = sources[0]
    if not all(x.ndim for x in sources):
        raise ValueError("arrays without axes can be joined only with axis=None")
    axis = np.lib.array_utils.normalize_axis_index(axis, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for number, x in enumerate(sources):
        if x.ndim != first.ndim or (x.shape[:axis], x.shape[axis + 1 :]) != (before, after):
            raise ValueError(
                f"concat along axis {axis} needs the other axes to match, but array 0 has shape "
                f"{first.shape} and array {number} has shape {x.shape}"
            )
    if dtype is None:
        dtype = common_type([typed(x) for x in sources]).numpy
    shape = (*before, sum(x.shape[axis] for x in sources), *after)
    output = Output(shape, element_dtype(dtype), out, sources)
    check_together("concat", output.array, *sources)
    start = 0
    for x in sources:
        stop = start + x.shape[axis]
        move(output.array[(*[slice(None)] * axis, slice(start, stop))], x)
        start = stop
    return output.done()


def stretch(x: Any, counts: Sequence[int], *, whole: bool) -> Any:
    """`x`, longer by a factor for each axis: it repeats the `whole` axis, or else each element."""
    out = empty(tuple(n * count for n, count in zip(x.shape, counts, strict=True)), x.dtype, like=x)
    if not out.size:
        return out
    # Each axis becomes two, along one of which the source stands still.
    pairs = [[(n, n), (1, count)] for n, count in zip(x.shape, counts, strict=True)]
    axes = [axis for pair in pairs for axis in (pair[::-1] if whole else pair) if axis[1] > 1]
    target = out.reshape([n for _, n in axes])
    move(target, x.reshape([n for n, _ in axes]))
    return out


def tile(x: Any, reps: Any) -> Any:
    """`x` laid end to end `reps` times, with one count for each of the last axes."""
    x, counts = as_array(x), as_lengths(reps, "the counts of tile")
    x = x.reshape((1,) * (len(counts) - x.ndim) + x.shape)
    return finish_array(stretch(x, (1,) * (x.ndim - len(counts)) + counts, whole=True))
