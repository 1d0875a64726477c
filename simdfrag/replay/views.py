"""NumPy's views, as arithmetic on lengths and strides that may be symbolic.

Each gives the very strides that NumPy does, those of axes of one element too, since an op may read
them. Whatever NumPy would refuse or copy is a ValueError.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, SupportsIndex

from numpy.lib.array_utils import normalize_axis_tuple

from ..backends import layout
from ..backends.base import Tensor
from ..backends.strides import dense_strides, reshaped_strides
from ..ir.nodes import Shape
from .sizes import index


class View(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int = 0  # in bytes, from the first element of what it is a view of


def is_dense(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """NumPy's `c_contiguous`."""
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if stride != itemsize and length != 1:
            return 0 in shape
        itemsize *= length
    return True


def new(shape: Shape, itemsize: int, model: Tensor | None) -> View:
    """As `HostBackend.empty` lays an array out."""
    if 0 in shape:
        return View(shape, (0,) * len(shape))
    order = [*range(len(shape))]
    if model is not None and not model.flags.c_contiguous:
        steps = [*map(abs, model.strides)]
        order = order[::-1] if model.flags.f_contiguous else sorted(order, key=lambda i: -steps[i])
    strides = dense_strides(tuple(shape[axis] for axis in order), itemsize)
    return View(shape, tuple(strides[order.index(axis)] for axis in range(len(shape))))


def transposed(x: Tensor, axes: Sequence[int]) -> View:
    order = normalize_axis_tuple(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError
    return View(tuple(x.shape[i] for i in order), tuple(x.strides[i] for i in order))


def reshaped(x: Tensor, lengths: Sequence[SupportsIndex]) -> View:
    shape = tuple(map(index, lengths))
    if unknown := [axis for axis, length in enumerate(shape) if length < 0]:
        (axis,) = unknown
        if not (others := math.prod(shape[:axis] + shape[axis + 1 :])) or shape[axis] != -1:
            raise ValueError
        shape = (*shape[:axis], x.size // others, *shape[axis + 1 :])
    if math.prod(shape) != x.size:
        raise ValueError
    if len(shape) == x.ndim and tuple(map(index, lengths)) == x.shape:
        return View(x.shape, x.strides)
    if x.flags.c_contiguous:
        return View(shape, dense_strides(tuple(n or 1 for n in shape), x.itemsize))
    if (strides := reshaped_strides(x, shape)) is None:
        raise ValueError
    return View(shape, strides)


def broadcast(x: Tensor, lengths: Sequence[SupportsIndex]) -> View:
    shape = tuple(map(index, lengths))
    if not (layout.stretches(x.shape, shape) and all(length > 0 for length in shape)):
        raise ValueError  # with no elements, the strides depend on NumPy's version
    return View(shape, tuple(layout.broadcast_strides(x, len(shape))))


def indexed(x: Tensor, parts: Sequence[object]) -> View:
    """For integers, slices, None and an ellipsis, if they do not name one element."""
    ellipses = sum(part is ... for part in parts)
    rest = x.ndim - sum(part is not None for part in parts) + ellipses
    if rest < 0 or ellipses > 1:
        raise ValueError
    axes = zip(x.shape, x.strides, strict=True)
    kept, offset = list[tuple[int, int]](), 0
    for part in parts:
        if part is None:
            kept.append((1, 0))
        elif part is ...:
            kept += [next(axes) for _ in range(rest)]
        elif isinstance(part, slice):
            length, stride = next(axes)
            start, count, step = _run(part, length)
            kept.append((count, stride * step))
            offset += start * stride
        elif isinstance(part, SupportsIndex) and not isinstance(part, bool):
            (length, stride), place = next(axes), index(part)
            if not -length <= place < length:
                raise ValueError
            offset += (place + length if place < 0 else place) * stride
        else:
            raise ValueError
    kept += axes
    if not (kept or ellipses):
        raise ValueError
    return View(tuple(n for n, _ in kept), tuple(stride for _, stride in kept), offset)


def _run(part: slice, length: int) -> tuple[int, int, int]:
    """The first index, the count and the step."""
    step = 1 if part.step is None else index(part.step)
    if not step:
        raise ValueError
    least, most = (0, length) if step > 0 else (-1, length - 1)

    def bound(given: SupportsIndex | None, default: int) -> int:
        if given is None:
            return default
        place = index(given)
        return max(place + length, least) if place < 0 else min(place, most)

    first, last = (least, most) if step > 0 else (most, least)
    start, stop = bound(part.start, first), bound(part.stop, last)
    count = stop - start if step == 1 else -((start - stop) // step)
    return (start, count, step) if count > 0 else (0, 0, 1)
