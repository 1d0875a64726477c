"""Runs a program over its grid."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Protocol, TypeAlias

from ..backends.cpu import loader
from ..ir.dtypes import NDArray
from ..ir.eval.interpreter import bad_index, run_program
from ..ir.nodes import Function
from . import arrays, interrupts, native
from .observer import observing
from .reference import running
from .tape import LAUNCH, Tape, Word, refuse, taping
from .targets import CUDA, REFERENCE, current_target
from .threads import get_num_threads

Grid: TypeAlias = tuple[int, int, int]

LARGE_BYTES = 1 << 19
"""Arrays of this size in all start the threads at once. For less, the first instances are timed."""


class Runner(Protocol):
    """A program on one target."""

    def run(self, grid: Grid, args: Sequence[NDArray]) -> None:
        """Scalars come as arrays without axes."""


class Launcher:
    """A program, with its machine code for each target that has run it."""

    def __init__(self, function: Function) -> None:
        self.function = function
        stored = {node.args[0] for node in function.nodes() if node.op == "store"}
        self.written = [i for i, param in enumerate(function.params) if param in stored]
        self._runners: dict[str, Runner] = {}

    def runner(self, target: str) -> Runner:
        if target == CUDA and target not in self._runners:
            from ..backends.cuda.runners import ProgramRunner

            self._runners[target] = ProgramRunner(self.function, self.written)
        if target not in self._runners:
            loaded = None if target == REFERENCE else loader.load(self.function, target)
            self._runners[target] = (
                NativeRunner(self.function, loaded) if loaded else ReferenceRunner(self.function)
            )
        return self._runners[target]

    def __call__(self, grid: Grid, args: Sequence[NDArray]) -> None:
        if observer := observing.get():
            observer.launch(self.function, grid, args)
            return
        target = CUDA if any(map(arrays.is_device, args)) else current_target()
        runner = self.runner(target)
        if type(runner) is not NativeRunner:
            refuse()
        interrupts.launching()
        runner.run(grid, args)


class NativeRunner:
    """Packs the arguments as csrc/abi.h has them, for csrc/runtime/launch.c."""

    def __init__(self, function: Function, loaded: loader.Loaded) -> None:
        self._ffi, self._lib = native.extension().ffi, native.extension().lib
        self._loaded, self._address = loaded, native.calls().address
        self._arrays = [param.op == "array" for param in function.params]
        self._tables = [*map(native.address, loaded.tables)]
        fields = (f"{1 + 2 * p.attr}q" if p.op == "array" else "8s" for p in function.params)
        self._pack = struct.Struct(f"=3q{''.join(fields)}{len(self._tables)}q").pack

    def run(self, grid: Grid, args: Sequence[NDArray]) -> None:
        if tape := taping.get():
            self._note(tape, grid, args)
        words: list[int | bytes] = list(grid)
        size = 0
        for arg, is_array in zip(args, self._arrays, strict=True):
            if is_array:
                words += (self._address(arg), *arg.shape, *arg.strides)
                size += arg.nbytes
            else:
                words.append(arg.tobytes())
        entry, source, _ = self._loaded
        fault = self._ffi.new("int64_t[3]") if source.gathers else self._ffi.NULL
        packed = self._pack(*words, *self._tables)
        threads, large = get_num_threads(), size >= LARGE_BYTES
        watch = interrupts.watch()
        status = self._lib.sf_launch(entry, packed, source.arena, threads, large, fault, watch)
        interrupts.check(watch)
        if status < 0:
            raise MemoryError(f"cannot allocate the {source.arena} bytes that an instance needs")
        if status:
            site, index, rows = fault
            raise bad_index(index, rows, source.gathers[site - 1])

    def _note(self, tape: Tape, grid: Grid, args: Sequence[NDArray]) -> None:
        entry, source, _ = self._loaded
        if source.gathers:  # a replay has no way to report a bad index
            tape.refuse()
        words: list[Word] = list(grid)
        for arg, is_array in zip(args, self._arrays, strict=True):
            words += (arg, *arg.shape, *arg.strides) if is_array else [(arg,)]
        head = LAUNCH, native.address(entry), source.arena, math.prod(grid) > 1
        tape.step(head, [*words, *self._tables], self, math.inf)


class ReferenceRunner:
    """Interprets the program in NumPy."""

    def __init__(self, function: Function) -> None:
        self._function = function

    def run(self, grid: Grid, args: Sequence[NDArray]) -> None:
        with running(self._function):
            run_program(self._function, grid, args)
