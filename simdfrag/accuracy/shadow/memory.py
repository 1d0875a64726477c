"""The shadows of arrays, found by address, so that every view of an array shares its shadow."""

from __future__ import annotations

import bisect
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ...ir.dtypes import BY_NUMPY, FLOAT64, DType, NDArray, as_dtype
from ...ir.rounding import round_to
from ...lang import single
from .bit_tricks import across
from .machine import Machine


def root_of(array: NDArray) -> NDArray:
    """The array that a view was taken from in the end, through `as_strided` too."""
    base = array.base
    while base is not None:
        array = base if isinstance(base, np.ndarray) else array
        base = getattr(base, "base", None)
    return array


def address_of(array: NDArray) -> int:
    return int(array.__array_interface__["data"][0])


@dataclass(eq=False)
class Storage:
    """A run of memory, seen as elements of one type."""

    root: weakref.ref[NDArray]
    start: int
    stop: int
    dtype: DType
    owned: bool
    """Whether only the check can reach it. Else the function holds it as a plain array."""
    plane: NDArray | None = None
    """The float64 run's elements: float64 for floats. None while they equal the real ones."""
    written: bool = False

    def elements(self) -> NDArray:
        """The real ones, in the order of memory."""
        root = self.root()
        assert root is not None
        lowest = root[tuple(slice(None, None, -1 if s < 0 else 1) for s in root.strides) or ...]
        count, size = (self.stop - self.start) // self.dtype.size, root.itemsize
        run = np.lib.stride_tricks.as_strided(
            lowest.view(f"V{size}"), ((self.stop - self.start) // size,), (size,)
        )
        return run.view(np.uint8)[: count * self.dtype.size].view(self.dtype.numpy)

    def lines_up(self, array: NDArray) -> bool:
        """Whether each element of an array that lies here is one of ours."""
        size = self.dtype.size
        steps = (address_of(array) - self.start, *array.strides)
        return array.itemsize == size and not any(step % size for step in steps)

    def window(self, array: NDArray, flat: NDArray, dtype: np.dtype[np.generic]) -> NDArray:
        """The part of `flat`, which has an item for each element here, that `array` covers."""
        offset, *strides = (
            step * flat.itemsize // self.dtype.size
            for step in (address_of(array) - self.start, *array.strides)
        )
        return np.ndarray(array.shape, dtype, flat, offset, strides)


class ShadowMemory:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._starts: list[int] = []
        self._storages: dict[int, Storage] = {}
        self._dead: list[Storage] = []
        self.shared: dict[Storage, tuple[NDArray, NDArray]] = {}
        """Those that have a shadow and are not owned: each one's elements, and a copy of them."""

    def add(self, array: NDArray, owned: bool) -> Storage:
        """The storage that `array` is a view of, which must be new."""
        self._sweep()
        root, dead = root_of(array), self._dead
        start, stop = byte_bounds(root) if root.size else (0, 0)
        known = BY_NUMPY.get(root.dtype)
        dtype = known if known and known.is_float else as_dtype(array.dtype)
        reference = weakref.ref(root, lambda _: dead.append(storage))
        storage = Storage(reference, start, stop, dtype, owned)
        if root.size:
            if start not in self._storages:
                bisect.insort(self._starts, start)
            self._storages[start] = storage
        return storage

    def _sweep(self) -> None:
        while self._dead:
            storage = self._dead.pop()
            storage.plane = None
            if self._storages.get(storage.start) is storage:
                del self._storages[storage.start]
                del self._starts[bisect.bisect_left(self._starts, storage.start)]

    def find(self, array: NDArray) -> Storage | None:
        """Raises for an array that lies only partly in a storage."""
        self._sweep()
        if not array.size:
            return None
        low, high = byte_bounds(array)
        place = bisect.bisect_left(self._starts, high) - 1
        storage = self._storages[self._starts[place]] if place >= 0 else None
        if storage is None or storage.stop <= low:
            return None
        if low < storage.start or high > storage.stop:
            raise ValueError("two arrays that the function found for itself partly overlap")
        return storage

    def widened(self, array: NDArray) -> NDArray:
        """A copy with the same order of axes, in float64 if it holds floats."""
        dtype = as_dtype(array.dtype)
        if not dtype.is_float or array.size < 1 << 12:
            return np.array(array, float if dtype.is_float else None, order="K")
        wide = np.empty_like(array, float)
        function = single.function_for("cast", (dtype,), (FLOAT64, False))
        self._machine.map(function, [array], [wide])
        return wide

    def plane(self, storage: Storage) -> NDArray:
        if storage.plane is None:
            storage.plane = self.widened(storage.elements())
            if not storage.owned:
                self.shared[storage] = storage.elements(), storage.elements().copy()
        return storage.plane

    def fill(self, storage: Storage, array: NDArray, exact: NDArray) -> None:
        """Gives its shadow to a new array."""
        if storage.plane is None and array.nbytes == storage.stop - storage.start:
            storage.plane = np.empty(array.size, float if storage.dtype.is_float else array.dtype)
        self.view(array, storage)[...] = exact

    def forget_if_exact(self, storage: Storage) -> None:
        """For integers. Indices that are the real ones need no bounds checks of their own."""
        is_kept = storage.dtype.is_float or storage.plane is None
        if not is_kept and np.array_equal(self.plane(storage), storage.elements()):
            storage.plane = None

    def view(self, array: NDArray, storage: Storage) -> NDArray:
        """The shadow of an array that lines up with its storage, to read or to write."""
        plane = self.plane(storage)
        return storage.window(array, plane, plane.dtype if storage.dtype.is_float else array.dtype)

    def reinterpreted(self, array: NDArray, storage: Storage, away: bool) -> Iterator[NDArray]:
        """Yields what an array of another type holds once the shadow is rounded to the storage's.

        Resumed, it takes in what has been written there.
        """
        plane, dtype = self.plane(storage), storage.dtype
        before = (
            round_to(across(plane, dtype) if away else plane, dtype) if dtype.is_float else plane
        )
        after = before.copy()
        lanes = storage.window(array, after, array.dtype)
        shadow = self.widened(lanes)
        yield shadow
        lanes[...] = shadow
        changed = after.view(dtype.bits.numpy) != before.view(dtype.bits.numpy)
        plane[changed] = after[changed]
