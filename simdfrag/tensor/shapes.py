"""The same elements in another arrangement. What is copied is copied as bits, NaN payloads too."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from .. import core as sf
from .devices import check_together
from .views import joined, spread

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

NARROW_ROW = 8  # last axes with fewer elements than this are copied faster a column at a time
MIN_SIZE_TO_SPLIT = 1 << 13  # in a smaller array, the extra calls would cost more than that saves


def bits(x: sf.Tensor) -> sf.Tensor:
    """A view as unsigned integers, so that one program serves every type of a size."""
    return x.view(f"u{x.itemsize}")


def move(destination: sf.Tensor, source: sf.Tensor) -> None:
    """Copies `source`, which broadcasts, or casts it if its type is another."""
    if source.dtype == destination.dtype:
        destination, source = bits(destination), bits(source)
    if destination.size < MIN_SIZE_TO_SPLIT or sf.target_of(destination).is_gpu:
        sf.copyto(destination, source)
        return
    pair = destination, spread(source, destination.shape)
    lengths = joined(pair, 0, destination.ndim)
    destination, source = (x.reshape(lengths) for x in pair)
    short = next(i for i in range(len(lengths) + 1) if math.prod(lengths[i:]) < NARROW_ROW)
    for index in np.ndindex(*lengths[short:]):
        sf.copyto(destination[(..., *index)], source[(..., *index)])


def as_index(value: SupportsIndex) -> int:
    """`operator.index`, which would pin an int."""
    return +value if isinstance(value, int) else operator.index(value)


def as_lengths(lengths: int | Sequence[int], what: str) -> tuple[int, ...]:
    """One integer or several as a tuple, if none is negative."""
    several: Any = lengths if np.iterable(lengths) else (lengths,)
    sizes = tuple(map(as_index, several))
    if any(n < 0 for n in sizes):
        raise ValueError(f"{what} must not be negative, but got {lengths}")
    return sizes


@sf.op(arrays=("x",), keep_0d=True)
def copy(x: sf.Tensor, *, out: sf.Tensor | None = None) -> sf.Tensor:
    """A new array in C order with the same bits, or those bits written to `out`."""
    y = sf.empty(x.shape, x.dtype, like=x, out=out)
    check_together("copy", x, y)
    move(y, x)
    return y


@sf.op
def concat(
    parts: Sequence[sf.Tensor | ArrayLike],
    axis: int | None = 0,
    out: sf.Tensor | None = None,
    dtype: DTypeLike | None = None,
) -> sf.Tensor:
    """Arrays joined along `axis`, or with None flattened first."""
    sources = [sf.asarray(part) for part in parts]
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
    dtype = sf.result_type(*(x.dtype for x in sources)) if dtype is None else dtype
    shape = (*before, sum(x.shape[axis] for x in sources), *after)
    y = sf.empty(shape, dtype, like=first, out=out)
    check_together("concat", y, *sources)
    start = 0
    for x in sources:
        stop = start + x.shape[axis]
        move(y[(*[slice(None)] * axis, slice(start, stop))], x)
        start = stop
    return y


def stretch(x: sf.Tensor, counts: Sequence[int], *, tiled: bool) -> sf.Tensor:
    """`x`, longer by a factor for each axis. Each element is repeated, or if `tiled` the axis."""
    y = sf.empty(
        tuple(n * count for n, count in zip(x.shape, counts, strict=True)), x.dtype, like=x
    )
    if not y.size:
        return y
    # Each axis becomes two, along one of which the source stands still. An entry here is the
    # length of such an axis in `x`, and in `y`.
    pairs = [[(n, n), (1, count)] for n, count in zip(x.shape, counts, strict=True)]
    axes = [axis for pair in pairs for axis in (pair[::-1] if tiled else pair) if axis[1] > 1]
    move(y.reshape([n for _, n in axes]), x.reshape([n for n, _ in axes]))
    return y


@sf.op(arrays=("x",), keep_0d=True)
def tile(x: sf.Tensor, reps: int | Sequence[int]) -> sf.Tensor:
    """`x` laid end to end `reps` times, with one count for each of the last axes."""
    counts = as_lengths(reps, "the counts of tile")
    x = x.reshape((1,) * (len(counts) - x.ndim) + x.shape)
    return stretch(x, (1,) * (x.ndim - len(counts)) + counts, tiled=True)
