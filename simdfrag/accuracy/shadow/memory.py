"""The shadows of arrays, found by address, so that every view of an array shares its shadow."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from ...backends.layout import address
from ...ir.dtypes import BY_NUMPY, NDArray
from .blame import Shadow


class _Planes(NamedTuple):
    seen: NDArray  # the bits that the shadow belongs to, to notice a write made by NumPy
    known: NDArray
    exact: NDArray
    tag: NDArray
    share: NDArray


def _root(array: NDArray) -> NDArray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _bits(array: NDArray) -> NDArray:
    return array.view(f"u{array.itemsize}")


class ShadowMemory:
    """An element with no shadow, or changed behind its back, is taken as exact."""

    def __init__(self) -> None:
        self._planes: dict[int, _Planes] = {}

    def read(self, array: NDArray) -> Shadow:
        """A copy of the shadow, with `array` itself as its value."""
        root = _root(array)
        # Ops that only move elements see floats as unsigned integers.
        as_bits = array.dtype.kind == "u" and root.itemsize == array.itemsize
        floats = as_bits and root.dtype in BY_NUMPY and BY_NUMPY[root.dtype].is_float
        planes = self._view(array, create=False)
        if planes is None and not floats:
            return Shadow(array)
        wide = (array.view(root.dtype) if floats else array).astype(float)
        if planes is None:
            return Shadow(array, wide)
        valid = planes.known & (planes.seen == _bits(array))
        blame = (
            np.where(valid, plane, plane.dtype.type(0)) for plane in (planes.tag, planes.share)
        )
        return Shadow(array, np.where(valid, planes.exact, wide), *blame)

    def write(self, array: NDArray, shadow: Shadow) -> None:
        """Gives a shadow to the values that `array` holds now."""
        if planes := self._view(array, create=True):
            contents = (_bits(array), True, *shadow.planes()[1:])
            for plane, content in zip(planes, contents, strict=True):
                plane[...] = content

    def _view(self, array: NDArray, create: bool) -> _Planes | None:
        root, size = _root(array), array.itemsize
        if not array.size or root.itemsize != size or not (create or id(root) in self._planes):
            return None
        low, high = np.lib.array_utils.byte_bounds(root)
        offset = address(array) - low
        if any(step % size for step in (offset, *array.strides)):
            return None
        if id(root) not in self._planes:
            types: tuple[Any, ...] = (f"u{size}", bool, float, np.int32, np.float32)
            self._planes[id(root)] = _Planes(*(np.zeros((high - low) // size, t) for t in types))
            weakref.finalize(root, _forget, weakref.ref(self), id(root))

        def view(plane: NDArray) -> NDArray:
            strides = [step // size * plane.itemsize for step in array.strides]
            start = offset // size * plane.itemsize
            return np.ndarray(array.shape, plane.dtype, plane, start, strides)

        return _Planes(*map(view, self._planes[id(root)]))


def _forget(memory: weakref.ref[ShadowMemory], key: int) -> None:
    if alive := memory():
        del alive._planes[key]
