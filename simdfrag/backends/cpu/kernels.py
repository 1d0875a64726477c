"""Hands the arrays of a lane-wise function to csrc/runtime/map.c."""

from __future__ import annotations

from collections.abc import Sequence

from ...codegen.abi import KERNEL_STEP
from ...ir.nodes import Function
from ...runtime import interrupts, native
from ...runtime.threads import get_num_threads
from ..base import Tensor
from ..layout import broadcast_strides
from .loader import Loaded
from .steps import Input, Kind, Step, Word

MAX_OPERANDS = 64  # as in csrc/runtime/runtime.h
TASK_WORK = 1 << 17  # elements times cost: some microseconds
LEAST_GRAIN = 1 << 10  # elements that are not split
MOST_WORK = 1 << 20  # unless they are this much work, which would keep Ctrl-C waiting


def _grain(cost: int) -> int:
    """The elements of one task, a power of two."""
    elements = max(TASK_WORK // cost, min(LEAST_GRAIN, MOST_WORK // cost), KERNEL_STEP)
    return 1 << elements.bit_length() - 1


class NativeKernel:
    def __init__(self, function: Function, loaded: Loaded) -> None:
        self._ffi, self._lib = native.extension().ffi, native.extension().lib
        self._loaded, self._tables = loaded, loaded.tables
        sizes = [param.dtype.size if param.shape else 0 for param in function.params]
        self._arrays = function.arrays
        sizes += [0] * len(self._tables) + [result.dtype.size for result in function.results]
        self._grain = _grain(loaded.source.cost + len(sizes))
        fields = (loaded.address, len(sizes), len(function.results), self._grain, sizes)
        self._map = self._ffi.new("sf_mapping *", fields)
        self.address = native.address(self._map)
        self.table_addresses = tuple(map(native.address, self._tables))

    def run(self, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        size, threads = outs[0].size, get_num_threads()
        watch = interrupts.watch() if size > self._grain else self._ffi.NULL
        dense = self._is_dense(inputs, outs)
        pointer = self._ffi.from_buffer if dense else self._pointer
        pointers = [*map(pointer, inputs), *self._tables, *map(pointer, outs)]
        interrupts.launching()
        if dense:
            status = self._lib.sf_map_dense(self._map, pointers, size, threads, watch)
        else:
            layout = self._layout(inputs, outs)
            status = self._lib.sf_map(self._map, pointers, outs[0].ndim, layout, threads, watch)
        if watch:
            interrupts.check(watch)
        if status:
            raise MemoryError(native.NO_STACK)

    def step(self, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> Step:
        words: list[Word] = [*map(Input, inputs), *self.table_addresses, *outs]
        elements = outs[0].size
        if self._is_dense(inputs, outs):
            kind, size = Kind.MAP_DENSE, elements
        else:
            kind, size = Kind.MAP, outs[0].ndim
            words += self._layout(inputs, outs)
        parts = -(-elements // self._grain)
        return Step(kind, self.address, size, parts, 0, words, elements, self)

    def _is_dense(self, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> bool:
        shape = outs[0].shape
        for array in (*map(inputs.__getitem__, self._arrays), *outs):
            if array.shape != shape or not array.flags.c_contiguous:
                return False
        return True

    def _layout(self, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> list[int]:
        rank = outs[0].ndim
        layout = list(outs[0].shape)
        for array in inputs:
            layout += broadcast_strides(array, rank)
        layout += [0] * rank * len(self._tables)
        for array in outs:
            layout += array.strides
        return layout

    def _pointer(self, array: Tensor) -> native.Pointer:
        if array.flags.c_contiguous:
            return self._ffi.from_buffer(array)
        return self._ffi.cast("char *", native.calls().address(array))
