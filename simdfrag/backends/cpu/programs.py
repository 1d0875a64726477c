"""Packs the arguments of a program as csrc/abi.h has them, for csrc/runtime/launch.c."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Sequence

from ...ir.eval.interpreter import fault_error
from ...ir.nodes import Function
from ...runtime import interrupts, native
from ...runtime.threads import get_num_threads
from ..base import Grid, Tensor
from ..layout import as_word
from .loader import Loaded
from .steps import Input, Kind, Step, Word

LARGE_BYTES = 1 << 19
"""Arrays of this size in all start the threads at once. For less, the first instances are timed."""


class NativeProgram:
    def __init__(self, function: Function, loaded: Loaded) -> None:
        self._ffi, self._lib = native.extension().ffi, native.extension().lib
        self._loaded, self._address = loaded, native.calls().address
        self._is_array = [param.op == "array" for param in function.params]
        self._tables = [*map(native.address, loaded.tables)]
        count = sum(1 + 2 * p.attr if p.op == "array" else 1 for p in function.params)
        self._pack = struct.Struct(f"={3 + count + len(self._tables)}q").pack

    def run(self, grid: Grid, args: Sequence[Tensor]) -> None:
        words, size = list(grid), 0
        for arg, is_array in zip(args, self._is_array, strict=True):
            if is_array:
                words += (self._address(arg), *arg.shape, *arg.strides)
                size += arg.nbytes
            else:
                words.append(as_word(arg))
        entry, source, _ = self._loaded
        fault = self._ffi.new("int64_t[3]") if source.faults else self._ffi.NULL
        packed = self._pack(*words, *self._tables)
        threads, large, watch = get_num_threads(), size >= LARGE_BYTES, interrupts.watch()
        interrupts.launching()
        status = self._lib.sf_launch(entry, packed, source.arena, threads, large, fault, watch)
        interrupts.check(watch)
        if status < 0:
            raise MemoryError(f"cannot allocate the {source.arena} bytes that an instance needs")
        if status:
            site, index, rows = fault
            raise fault_error(index, rows, source.faults[site - 1])

    def step(self, grid: Grid, args: Sequence[Tensor]) -> Step | None:
        """None if the program may fault, which a step has no way to report."""
        entry, source, _ = self._loaded
        if source.faults:
            return None
        words: list[Word] = list(grid)
        for arg, is_array in zip(args, self._is_array, strict=True):
            words += (arg, *arg.shape, *arg.strides) if is_array else [Input(arg)]
        words += self._tables
        size = sum(arg.nbytes for arg in itertools.compress(args, self._is_array))
        code, parts = native.address(entry), math.prod(grid)
        return Step(Kind.LAUNCH, code, source.arena, parts, size // LARGE_BYTES, words, None, self)
