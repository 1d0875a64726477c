"""Arrays as callers give them: conversion, checks of `out`, overlap and addresses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir.dtypes import BY_NUMPY, DType, NDArray, as_dtype
from ..ir.nodes import Shape

_OVERLAP_EFFORT = 10_000


def as_array(value: Any) -> NDArray:
    """A plain array of a supported type in native byte order. It is a view where it can be."""
    if type(value) is not np.ndarray:
        if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
            raise TypeError("a masked array would lose its mask; pass x.filled(value) instead")
        value = np.asarray(value)
    array: NDArray = value
    return array if array.dtype in BY_NUMPY else array.astype(as_dtype(array.dtype).numpy)


def address(array: NDArray) -> int:
    return int(array.ctypes.data)


def check_writable(array: Any, what: str) -> None:
    """Raises unless every element of `array` can be written, each at a place of its own."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"{what} must be a NumPy array, not {type(array).__name__}")
    if not array.dtype.isnative:
        raise TypeError(f"{what} has the byte order {array.dtype.str}; it must be native")
    flags = array.flags
    if not flags.forc and array.size and not _distinct_elements(array):
        raise ValueError(f"{what} has elements that share memory (strides {array.strides})")
    if not flags.writeable:
        raise ValueError(f"{what} is read-only")


def _distinct_elements(array: NDArray) -> bool:
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            # Axes that interleave may still never meet. Such views are rare, so list the places.
            steps = [np.arange(n) * s for n, s in zip(array.shape, array.strides, strict=True)]
            places = np.sort(sum(np.ix_(*steps)), axis=None) if stride else np.zeros(2)
            return bool(np.diff(places).min() >= array.itemsize)
        reach += stride * (length - 1)
    return True


def check_out(out: Any, dtype: DType, shape: Shape | None = None) -> NDArray:
    """`out` as a plain array, if it can take a result of this type, and of this shape if given."""
    check_writable(out, "out")
    if out.dtype != dtype.numpy:
        raise TypeError(
            f"out holds {out.dtype} but the result is {dtype}; nothing is cast unless asked "
            "for with astype"
        )
    if shape is not None and out.shape != shape:
        raise ValueError(f"out has shape {out.shape} but the result has shape {shape}")
    return as_array(out)


def overlap(first: NDArray, second: NDArray) -> bool:
    """Whether two arrays share a byte. A case too hard to settle counts as yes."""
    try:
        return np.shares_memory(first, second, _OVERLAP_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def apart_from(array: NDArray, outs: Sequence[NDArray]) -> NDArray:
    """`array`, or a copy if writing `outs` lane by lane could change it before it is read."""
    for out in outs:
        if array is not out and overlap(array, out) and not _same_elements(array, out):
            return array.copy(order="K")
    return array


def _same_elements(first: NDArray, second: NDArray) -> bool:
    layouts = [(address(a), a.shape, a.strides, a.itemsize) for a in (first, second)]
    return layouts[0] == layouts[1]
