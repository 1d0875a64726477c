"""Where the elements of an array lie, on the host or a GPU: addresses, overlap, and `out`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..ir.dtypes import DType, NDArray
from ..ir.nodes import Shape
from .base import Symbolic, Tensor

_OVERLAP_EFFORT = 10_000


class Outline(np.ndarray[Any, Any]):
    """An array over a device address, for NumPy to take views of. Reading it would crash."""

    def __repr__(self) -> str:
        return f"<outline of shape {self.shape}>"

    __str__ = __repr__


def is_device(array: Tensor) -> bool:
    return not isinstance(array, np.ndarray)


def address(array: Any) -> int:
    """Of the first element of a NumPy array or a DeviceArray."""
    return int(array._address if is_device(array) else array.ctypes.data)


def outline(array: Tensor, writable: bool = False) -> NDArray:
    """A NumPy array that lies where `array` does, and keeps it alive."""
    if isinstance(array, np.ndarray):
        return array
    return outline_at(address(array), array.shape, array.strides, array.dtype, writable, array)


def outline_at(
    start: int,
    shape: Shape,
    strides: Shape,
    dtype: np.dtype[Any],
    writable: bool = False,
    owner: object = None,
) -> NDArray:
    interface = {
        "version": 3,
        "data": (start or dtype.itemsize, not writable),  # NumPy refuses a null pointer
        "shape": shape,
        "strides": strides,
        "typestr": f"u{dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(
        dtype, Outline
    )


def reach(array: Tensor) -> tuple[int, int]:
    """The first byte and the one past the last, counted from the address of the array."""
    if not array.size:
        return 0, 0
    axes = zip(array.shape, array.strides, strict=True)
    return span([(n - 1) * stride for n, stride in axes], array.itemsize)


def span(moves: Sequence[int], itemsize: int) -> tuple[int, int]:
    """`reach`, from how far each axis takes an element."""
    low, high = 0, itemsize
    for move in moves:
        if move < 0:
            low += move
        else:
            high += move
    return low, high


def lies_in(part: Tensor, whole: Tensor) -> bool:
    """Whether all bytes of one array are between the first and the last of another."""
    distance = address(part) - address(whole)
    (low, high), (first, last) = reach(part), reach(whole)
    return first <= distance + low and distance + high <= last


def stretches(shape: Shape, wider: Shape) -> bool:
    """Whether one shape broadcasts to another."""
    pairs = zip(reversed(shape), reversed(wider), strict=False)
    return len(shape) <= len(wider) and all(n in (m, 1) for n, m in pairs)


def broadcast_strides(array: Tensor, rank: int) -> list[int]:
    """The strides of `array` once it is broadcast to `rank` axes."""
    own = (0 if n == 1 else stride for n, stride in zip(array.shape, array.strides, strict=True))
    return [*[0] * (rank - array.ndim), *own]


def as_word(scalar: Tensor) -> int:
    """The bits of a host array without axes, as a launch takes them."""
    return int.from_bytes(np.asarray(scalar).tobytes().ljust(8, b"\0"), "little", signed=True)


def overlap(first: Tensor, second: Tensor) -> bool:
    """Whether two arrays share a byte. A case too hard to settle counts as yes."""
    if type(first) is not np.ndarray or type(second) is not np.ndarray:
        if isinstance(first, Symbolic):
            return first._overlaps(second)
        if isinstance(second, Symbolic) or is_device(first) != is_device(second):
            return False
    try:  # all devices share one range of addresses
        return np.shares_memory(outline(first), outline(second), _OVERLAP_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def same_elements(first: Tensor, second: Tensor) -> bool:
    if isinstance(first, Symbolic):
        together = first._distance(second) == 0
    else:
        together = not isinstance(second, Symbolic) and address(first) == address(second)
    layouts = [(a.shape, a.strides, a.itemsize) for a in (first, second)]
    return together and layouts[0] == layouts[1]


def check_together(arrays: Sequence[Tensor]) -> None:
    if 0 < sum(map(is_device, arrays)) < len(arrays):
        raise TypeError(
            "one call was given both host and device arrays; move the host arrays to the GPU "
            "with sf.cuda.to_device, or bring the others back"
        )


def check_writable(array: Tensor, what: str) -> None:
    """Raises unless every element can be written, each at a place of its own."""
    flags = array.flags
    if not flags.forc and array.size and not _distinct_elements(array):
        raise ValueError(f"{what} has elements that share memory (strides {array.strides})")
    if not flags.writeable:
        raise ValueError(f"{what} is read-only")


def _distinct_elements(array: Tensor) -> bool:
    span = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < span:
            # Axes that interleave may still never meet. Such views are rare, so list the places.
            steps = [np.arange(n) * s for n, s in zip(array.shape, array.strides, strict=True)]
            places = np.sort(sum(np.ix_(*steps)), axis=None) if stride else np.zeros(2)
            return bool(np.diff(places).min() >= array.itemsize)
        span += stride * (length - 1)
    return True


def check_out(out: Tensor, dtype: DType, shape: Shape) -> None:
    """Raises unless `out` has the type and the shape of a result."""
    if out.dtype != dtype.numpy:
        raise TypeError(
            f"out holds {out.dtype} but the result is {dtype}; nothing is cast unless asked "
            "for with astype"
        )
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape} but the result has shape {shape}")


def check_apart(outs: Sequence[Tensor]) -> None:
    if any(itertools.starmap(overlap, itertools.combinations(outs, 2))):
        raise ValueError("two arrays in out share memory")


def blocks(shape: Shape, limit: int) -> list[tuple[Any, ...]]:
    """Indices that cut an array into blocks of at most `limit` elements, in C order."""
    if math.prod(shape) <= limit:
        return [(...,)]
    axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= limit)
    step = limit // math.prod(shape[axis + 1 :])
    outer = itertools.product(*map(range, shape[:axis]))
    return [(*head, slice(i, i + step)) for head in outer for i in range(0, shape[axis], step)]
