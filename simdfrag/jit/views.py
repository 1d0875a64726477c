"""`reshape`, `transpose` and `broadcast_to`, for fragments and for arrays. They launch nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

import numpy as np

from ..backends.base import Proxy, Tensor
from ..backends.choice import current
from ..interop.arrays import adopt
from ..lang.value import Value, check_shape
from ..replay.cache import unreplayed


class _DeviceArray(Protocol):
    def broadcast_to(self, shape: int | Sequence[int]) -> Tensor: ...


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


def _broadcast(x: Tensor, shape: int | Sequence[int]) -> Tensor:
    if isinstance(x, np.ndarray):
        return np.broadcast_to(x, shape)
    return cast(_DeviceArray, x).broadcast_to(shape)


def reshape(x: Tensor | Value, shape: int | Sequence[int]) -> Any:
    """The same elements, in C order, in another shape, where one length may be -1.

    An array gives a view if its strides allow one, and else a copy.
    """
    if isinstance(x, Value):
        return x.reshape(shape)
    return (_view if type(x) is np.ndarray else _view_of_any)(_reshaped, x, shape)


def transpose(x: Tensor | Value, axes: Sequence[int] | None = None) -> Any:
    """`x` with its axes in the order `axes`, or reversed. An array gives a view."""
    if isinstance(x, Value):
        return x._take(x._places().transpose(axes))
    return (_view if type(x) is np.ndarray else _view_of_any)(_transposed, x, axes)


def broadcast_to(x: Tensor | Value, shape: int | Sequence[int]) -> Any:
    """`x` repeated along new first axes and those of length 1. An array gives a read-only view.

    A tensor gives an expanded one.
    """
    if isinstance(x, Value):
        sizes = check_shape(shape if isinstance(shape, Sequence) else (shape,))
        return x._take(np.broadcast_to(x._places(), sizes))
    return (_view if type(x) is np.ndarray else _view_of_any)(_broadcast, x, shape)


# A pickle then holds the public name, which outlives any move of the code.
reshape.__module__ = transpose.__module__ = broadcast_to.__module__ = "simdfrag"
