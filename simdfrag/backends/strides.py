"""Stride arithmetic for arrays that NumPy cannot hold: on a GPU, or with symbolic lengths."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..ir.nodes import Shape
from .base import Tensor
from .layout import reach

Axis = tuple[int, list[int]]  # a length, and its stride in each of several arrays


def dense_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_sparse(array: Tensor) -> bool:
    """Whether gathering the elements beats moving all the bytes between them."""
    low, high = reach(array)
    return bool(high - low > 4 * array.nbytes + (1 << 16))


def is_aligned(address: int, array: Tensor) -> bool:
    """Whether a GPU can load the elements."""
    steps = (stride for n, stride in zip(array.shape, array.strides, strict=True) if n > 1)
    return not array.size or math.gcd(address, *steps) % array.itemsize == 0


def join(axes: Sequence[Axis]) -> list[Axis]:
    """The same walk in the fewest axes. Both lists are innermost first."""
    joined: list[Axis] = []
    for length, strides in axes:
        if joined and strides == [joined[-1][0] * stride for stride in joined[-1][1]]:
            joined[-1] = (joined[-1][0] * length, joined[-1][1])
        elif length != 1:
            joined.append((length, strides))
    return joined


def reshaped_strides(array: Tensor, shape: Shape) -> Shape | None:
    """The strides that show the same elements in C order in another shape, if there are any."""
    if array.size <= 1:
        return dense_strides(shape, array.itemsize)
    runs = join([(n, [s]) for n, s in zip(array.shape[::-1], array.strides[::-1], strict=True)])
    strides, left, stride = list[int](), 1, 0
    for length in reversed(shape):
        if runs and left == 1 and (length != 1 or not strides):  # NumPy's strides for ones
            left, (stride,) = runs.pop(0)
        if left != length and left % length:
            return None
        strides.append(stride)
        left, stride = 1 if left == length else left // length, stride * length
    return tuple(reversed(strides))
