"""The shape ops that have one form for fragments and another for arrays."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..interop.boundary import crossing
from ..lang import arrange
from ..lang.arrays import as_array
from ..lang.value import Value, check_shape, family
from ..tensor import indexing, shapes
from .lanes import on_arrays

# A view of a NumPy array is so quick that it goes around these.
_reshape, _transpose = crossing(shapes.reshape), crossing(shapes.transpose)
_broadcast_to = crossing(shapes.broadcast_to)
_concat = crossing(shapes.concat)  # an iterator shows its tensors only once it is listed

take, repeat = on_arrays(indexing.take), on_arrays(indexing.repeat)
take.__module__ = repeat.__module__ = "simdfrag"  # where pickle finds them


def reshape(x: Any, shape: Any) -> Any:
    """The same elements, in C order, in another shape, where one length may be -1.

    An array gives a view if its strides allow one, and else a copy.
    """
    if isinstance(x, Value):
        return x.reshape(shape)
    return (shapes.reshape if type(x) is np.ndarray else _reshape)(x, shape)


def transpose(x: Any, axes: Sequence[int] | None = None) -> Any:
    """`x` with its axes in the order `axes`, or reversed. An array gives a view."""
    if isinstance(x, Value):
        return x._take(x._places().transpose(axes))
    return (shapes.transpose if type(x) is np.ndarray else _transpose)(x, axes)


def broadcast_to(x: Any, shape: Any) -> Any:
    """`x` repeated along new first axes and those of length 1. An array gives a read-only view.

    A tensor gives an expanded one.
    """
    if isinstance(x, Value):
        sizes = check_shape(shape if isinstance(shape, Sequence) else (shape,))
        return x._take(np.broadcast_to(x._places(), sizes))
    return (shapes.broadcast_to if type(x) is np.ndarray else _broadcast_to)(x, shape)


def concat(
    parts: Iterable[Any], axis: int | None = 0, out: Any = None, *, dtype: Any = None
) -> Any:
    """Arrays or tiles joined along `axis`, or fragments and scalars end to end. Types promote.

    With `axis=None` each part is flattened first. `out` and `dtype` are for arrays.
    """
    if getattr(axis, "ndim", 0):
        raise TypeError("concat takes its parts in one list, as in concat([a, b])")
    parts = list(parts if isinstance(parts, Iterable) else as_array(parts))
    if not family(parts):
        return _concat(parts, axis, out, dtype)
    if out is not None or dtype is not None:
        raise TypeError("out= and dtype= are for arrays; convert a fragment with astype")
    if axis is None:
        parts, axis = [x.reshape(-1) if isinstance(x, Value) else x for x in parts], 0
    return arrange.concat(parts, axis)
