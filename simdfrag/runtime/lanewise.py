"""Runs a lane-wise function over arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..backends.cpu import loader
from ..ir.dtypes import NDArray
from ..ir.eval.reference import evaluate_lanewise
from ..ir.nodes import Function, Shape
from ..ir.ops import OPS
from . import arrays, interrupts, native
from .observer import observing
from .reference import running
from .tape import MAP, MAP_DENSE, Tape, Word, fresh, refuse, taping
from .targets import CUDA, REFERENCE, current_target
from .threads import get_num_threads

if TYPE_CHECKING:
    from ..backends.cuda.array import Place

MAX_OPERANDS = 64  # as in csrc/runtime/runtime.h
REFERENCE_BLOCK = 1 << 14
TASK_WORK = 1 << 17  # elements times cost: some microseconds
TABULATED = frozenset(name for name, op in OPS.items() if op.tabulated)


class Runner(Protocol):
    """A lane-wise function on one target."""

    def run(self, inputs: Sequence[NDArray], outs: Sequence[NDArray], dense: bool) -> None:
        """Fills `outs`. With `dense`, all arrays have one shape and are C-contiguous."""


class Lanewise:
    """A lane-wise function, with its machine code for each target that has run it."""

    def __init__(self, function: Function) -> None:
        operands = len(function.params) + len(function.results)
        operands += len({(n.op, n.dtype) for n in function.body if n.op in TABULATED})
        if operands > MAX_OPERANDS:
            raise ValueError(
                f"{function.name} has {operands} arguments, results and lookup tables; "
                f"the limit is {MAX_OPERANDS}"
            )
        self.function = function
        self._arrays = [bool(param.shape) for param in function.params]
        self._types = [result.dtype.numpy for result in function.results]
        self._runners: dict[str, Runner] = {}

    def runner(self, target: str) -> Runner:
        if target == CUDA and target not in self._runners:
            from ..backends.cuda.runners import LanewiseRunner

            self._runners[target] = LanewiseRunner(self.function)
        if target not in self._runners:
            loaded = None if target == REFERENCE else loader.load(self.function, target)
            self._runners[target] = (
                NativeRunner(self.function, loaded) if loaded else ReferenceRunner(self.function)
            )
        return self._runners[target]

    def __call__(self, inputs: Sequence[NDArray], outs: Sequence[Any] | None) -> list[NDArray]:
        """The results, in `outs` where those are given. All checks come before any write."""
        operands = list(itertools.compress(inputs, self._arrays))
        shape = operands[0].shape if operands else ()
        dense = True
        for operand in operands:
            if (
                type(operand) is not np.ndarray
                or operand.shape != shape
                or not operand.flags.c_contiguous
            ):
                dense = False
                shape = _broadcast([operand.shape for operand in operands])
                break
        if outs is None and dense:
            results = [fresh(np.empty(shape, dtype)) for dtype in self._types]
        else:
            results = self._results(outs or [None] * len(self._types), shape, operands)
            dense = dense and all(r.shape == shape and r.flags.c_contiguous for r in results)
            if outs is not None and not observing.get():
                inputs = [arrays.apart_from(array, results) for array in inputs]
        if observer := observing.get():
            observer.lanewise(self.function, inputs, results)
            return results
        target = current_target() if type(results[0]) is np.ndarray else CUDA
        runner = self.runner(target)
        if type(runner) is NativeRunner:
            interrupts.launching()
            runner.run(inputs, results, dense, patient=outs is not None)
        else:
            refuse()
            # The reference writes a block at a time, from Python.
            in_blocks = outs is not None and type(runner) is ReferenceRunner
            (interrupts.whole(_start) if in_blocks else _start)(runner, inputs, results, dense)
        return results

    def _results(self, outs: Sequence[Any], shape: Shape, operands: list[NDArray]) -> list[Any]:
        pairs = list(zip(outs, self.function.results, strict=True))
        checked = [None if out is None else arrays.check_out(out, r.dtype) for out, r in pairs]
        given = [out for out in checked if out is not None]
        for out in given:
            if out.shape != shape and (out is not given[0] or not _stretches(shape, out.shape)):
                raise ValueError(f"out has shape {out.shape} but the result has shape {shape}")
            shape = out.shape
        if any(arrays.overlap(*pair) for pair in itertools.combinations(given, 2)):
            raise ValueError("two arrays in out share memory")
        # A number on the host may join device arrays.
        place = arrays.place_of([*(a for a in operands if a.ndim or arrays.is_device(a)), *given])
        # A new result takes the memory order of the inputs, so that all are walked in step.
        model = next((a for a in operands if a.shape == shape and 0 not in a.strides), None)
        return [
            _empty(shape, dtype, model, place) if out is None else out
            for out, dtype in zip(checked, self._types, strict=True)
        ]


def _start(runner: Runner, inputs: Sequence[NDArray], outs: Sequence[NDArray], dense: bool) -> None:
    interrupts.launching()
    runner.run(inputs, outs, dense)


def _empty(shape: Shape, dtype: np.dtype[Any], model: NDArray | None, place: Place | None) -> Any:
    if place is None:
        return fresh(np.empty(shape, dtype) if model is None else np.empty_like(model, dtype))
    order = list(range(len(shape)))
    if model is not None:
        order.sort(key=lambda axis: -abs(model.strides[axis]))
    new = place.empty(tuple(shape[axis] for axis in order), dtype)
    return new if order == sorted(order) else new.transpose(np.argsort(order))


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    distinct = set(shapes) - {()}
    try:
        return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)
    except ValueError:
        raise ValueError(f"shapes {', '.join(map(str, shapes))} do not broadcast") from None


def _stretches(shape: Shape, wider: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(wider), strict=False)
    return len(shape) <= len(wider) and all(n in (1, m) for n, m in pairs)


class NativeRunner:
    """Hands the arrays to csrc/runtime/map.c."""

    def __init__(self, function: Function, loaded: loader.Loaded) -> None:
        self._ffi, self._lib = native.extension().ffi, native.extension().lib
        self._code, self._tables = loaded.address, loaded.tables  # which keeps the code loaded
        sizes = [param.dtype.size if param.shape else 0 for param in function.params]
        sizes += [0] * len(self._tables) + [result.dtype.size for result in function.results]
        self._grain = grain = 1 << max(
            10, (TASK_WORK // (loaded.source.cost + len(sizes))).bit_length() - 1
        )
        fields = (loaded.address, len(sizes), len(function.results), grain, sizes)
        self.plan = self._ffi.new("sf_plan *", fields)
        self.address = native.address(self.plan)
        self.table_addresses = tuple(map(native.address, self._tables))

    def run(
        self, inputs: Sequence[NDArray], outs: Sequence[NDArray], dense: bool, patient: bool = False
    ) -> None:
        """If `patient`, it finishes before one Ctrl-C takes effect."""
        tape = taping.get()
        watch = interrupts.watch(patient) if outs[0].size > self._grain else self._ffi.NULL
        if dense:
            if tape:
                self._note(tape, MAP_DENSE, outs[0].size, inputs, outs, [])
            view: Callable[[NDArray], Any] = self._ffi.from_buffer
            pointers = [*map(view, inputs), *self._tables, *map(view, outs)]
            self._lib.sf_map_dense(self.plan, pointers, outs[0].size, get_num_threads(), watch)
        else:
            self._run_strided(inputs, outs, tape, watch)
        if watch:
            interrupts.check(watch)

    def _run_strided(
        self, inputs: Sequence[NDArray], outs: Sequence[NDArray], tape: Tape | None, watch: Any
    ) -> None:
        rank = outs[0].ndim
        layout = list(outs[0].shape)
        for array in inputs:
            layout += arrays.broadcast_strides(array, rank)
        layout += [0] * rank * len(self._tables)
        for array in outs:
            layout += array.strides
        if tape:
            self._note(tape, MAP, rank, inputs, outs, layout)
        pointers = [*map(self._pointer, inputs), *self._tables, *map(self._pointer, outs)]
        self._lib.sf_map(self.plan, pointers, rank, layout, get_num_threads(), watch)

    def _note(
        self,
        tape: Tape,
        kind: int,
        size: int,
        inputs: Sequence[NDArray],
        outs: Sequence[NDArray],
        layout: list[int],
    ) -> None:
        words: list[Word] = [*zip(inputs), *self.table_addresses, *outs, *layout]
        elements = outs[0].size
        tape.step((kind, self.address, size, elements > self.plan.grain), words, self, elements)

    def _pointer(self, array: NDArray) -> Any:
        if array.flags.c_contiguous:
            return self._ffi.from_buffer(array)
        return self._ffi.cast("char *", native.calls().address(array))


class ReferenceRunner:
    """Evaluates the function in NumPy, a block at a time."""

    def __init__(self, function: Function) -> None:
        self._function = function

    def run(self, inputs: Sequence[NDArray], outs: Sequence[NDArray], dense: bool) -> None:
        shape = outs[0].shape
        whole = [np.broadcast_to(array, shape) if array.ndim else array for array in inputs]
        with running(self._function):
            for block in blocks(shape, REFERENCE_BLOCK):
                args = [array[block] if array.ndim else array for array in whole]
                # A result may be an argument itself, which an earlier result overwrites.
                results = [np.array(r) for r in evaluate_lanewise(self._function, args)]
                for out, result in zip(outs, results, strict=True):
                    out[block] = result


def blocks(shape: Shape, limit: int) -> list[tuple[Any, ...]]:
    """Indices that cut an array into pieces of at most `limit` elements, in C order."""
    if math.prod(shape) <= limit:
        return [(...,)]
    axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= limit)
    step = limit // math.prod(shape[axis + 1 :])
    outer = itertools.product(*map(range, shape[:axis]))
    return [(*head, slice(i, i + step)) for head in outer for i in range(0, shape[axis], step)]
