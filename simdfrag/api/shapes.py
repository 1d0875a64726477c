"""The shape ops that have one form for fragments and another for arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

from ..backends.base import Proxy, Tensor
from ..backends.choice import current
from ..interop.arrays import adopt
from ..lang import arrange
from ..lang.value import Value, check_shape, family
from ..replay.cache import replayed, unreplayed
from ..tensor import devices, shapes


def _view(take: Callable[[Tensor, Any], Tensor], x: Any, how: object) -> Tensor:
    """`take(x, how)`, which launches nothing. Such a view is so quick that it is not an op."""
    if isinstance(x, Proxy):  # which has to see what is made of it
        return take(cast(Tensor, x), how)
    return current().expose(take(adopt(x), how))


_view_of_any = unreplayed(_view)


def _reshaped(x: Tensor, shape: int | Sequence[int]) -> Tensor:
    return x.reshape(shape)


def _transposed(x: Tensor, axes: Sequence[int] | None) -> Tensor:
    return x.transpose(axes)


def reshape(x: Any, shape: Any) -> Any:
    """The same elements, in C order, in another shape, where one length may be -1.

    An array gives a view if its strides allow one, and else a copy.
    """
    if isinstance(x, Value):
        return x.reshape(shape)
    return (_view if type(x) is np.ndarray else _view_of_any)(_reshaped, x, shape)


def transpose(x: Any, axes: Sequence[int] | None = None) -> Any:
    """`x` with its axes in the order `axes`, or reversed. An array gives a view."""
    if isinstance(x, Value):
        return x._take(x._places().transpose(axes))
    return (_view if type(x) is np.ndarray else _view_of_any)(_transposed, x, axes)


def broadcast_to(x: Any, shape: Any) -> Any:
    """`x` repeated along new first axes and those of length 1. An array gives a read-only view.

    A tensor gives an expanded one.
    """
    if isinstance(x, Value):
        sizes = check_shape(shape if isinstance(shape, Sequence) else (shape,))
        return x._take(np.broadcast_to(x._places(), sizes))
    return (_view if type(x) is np.ndarray else _view_of_any)(devices.broadcast_to, x, shape)


@replayed
def concat(
    parts: Iterable[Any], axis: int | None = 0, out: Any = None, *, dtype: Any = None
) -> Any:
    """Arrays or tiles joined along `axis`, or fragments and scalars end to end. Types promote.

    With `axis=None` each part is flattened first. `out` and `dtype` are for arrays.
    """
    if getattr(axis, "ndim", 0):
        raise TypeError("concat takes its parts in one list, as in concat([a, b])")
    parts = list(parts if isinstance(parts, Iterable) else adopt(parts))
    if not family(parts):
        return shapes.concat(parts, axis, out, dtype)
    if out is not None or dtype is not None:
        raise TypeError("out= and dtype= are for arrays; convert a fragment with astype")
    if axis is None:
        parts, axis = [x.reshape(-1) if isinstance(x, Value) else x for x in parts], 0
    return arrange.concat(parts, axis)
