"""The backend of a check: it runs each function's shadow, and then the function itself."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from ...backends import layout
from ...backends.base import Backend, Grid, Number, Tensor, Wrapper, unboxed
from ...interop.arrays import to_host
from ...ir.dtypes import DType, NDArray, as_dtype
from ...ir.nodes import Function, Shape
from ...lang import caller
from ...runtime.fp_mode import default_arithmetic
from ...targets import CPU_TARGETS, TargetSpec
from .arrays import ShadowArray, handed_out
from .bit_tricks import hinges_on_bits, misread
from .losses import OWN, SUMS, Loss, Outcome, injected
from .machine import prepared
from .run import Run
from .steps import op_name
from .widening import Form


class OnHost(Wrapper):
    """For the real run too, so that the function holds the same kind of array in both."""

    numpy_results = True

    def accept(self, array: Tensor) -> Tensor:
        return np.asarray(to_host(array)) if layout.is_device(array) else array


class ShadowBackend(OnHost):
    def __init__(self, inner: Backend, run: Run) -> None:
        super().__init__(inner)
        self.run = run

    @property
    def target(self) -> TargetSpec:
        """Without pairs, whose bits would carry no shadow."""
        inner = self.inner.target
        return CPU_TARGETS[inner.name] if inner.multiplies_pairs else inner

    def empty(
        self, shape: Shape, dtype: np.dtype[np.generic], model: Tensor | None = None
    ) -> Tensor:
        array = (
            np.zeros(shape, dtype) if model is None else np.zeros_like(model, dtype, subok=False)
        )
        storage = self.run.memory.add(array, owned=True)
        if storage.dtype.is_float:
            storage.plane = np.zeros(array.size)
        return array

    def copy(self, array: Tensor) -> Tensor:
        return np.asarray(ShadowArray.real(ShadowArray(self.run, np.asarray(array)).copy("K")))

    def expose(self, array: Tensor) -> Tensor:
        return ShadowArray(self.run, np.asarray(ShadowArray.real(array)))

    def deliver(self, result: Tensor, convert: Callable[[NDArray], object] = unboxed) -> object:
        return handed_out(self.run, np.asarray(ShadowArray.real(result)), not result.ndim)

    def before_reading(self, array: Tensor) -> None:
        dtype, real = as_dtype(array.dtype), np.asarray(array)
        if dtype.is_float:
            with default_arithmetic():
                self.run.read_rounded(misread(self.run.exact(real), dtype), caller.user_location())

    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        count, written = len(inputs), range(len(inputs), len(inputs) + len(outs))

        def shadow(form: Form, arrays: Sequence[NDArray], opaque: bool) -> None:
            self.run.map(function, form.stored, arrays[:count], arrays[count:], opaque)

        real = lambda: self.inner.map(function, inputs, outs)  # noqa: E731
        _Launch(self.run, function, [*inputs, *outs], written).perform(shadow, real)

    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        def shadow(form: Form, arrays: Sequence[NDArray], opaque: bool) -> None:
            self.run.launch(function, grid, form, arrays, opaque)

        real = lambda: self.inner.launch(function, grid, args)  # noqa: E731
        _Launch(self.run, function, args, function.written).perform(shadow, real)


class _Launch:
    """One call of a kernel or a program. The library's own are opaque: each is one site."""

    def __init__(
        self, run: Run, function: Function, given: Sequence[Tensor], written: Sequence[int]
    ) -> None:
        self._run, self._function, self._written = run, function, written
        self._given, self._arrays = given, [*map(np.asarray, given)]
        self._prepared = prepared(function)
        self._is_ours = self._prepared.steps.is_ours
        self._unit = self._prepared.steps.unit
        self._tensor_op = caller.tensor_op()

    def perform(
        self, shadow: Callable[[Form, Sequence[NDArray], bool], None], real: Callable[[], None]
    ) -> None:
        with contextlib.ExitStack() as stack:
            with default_arithmetic():
                form, exact = self._operands(stack)
                losses = self._losses()
                if losses:  # what float64 makes of the real operands tells the launch's own error
                    unrounded = [*map(self._as_given, self._arrays, exact, form.stored)]
                    before = [
                        x.copy() for x in exact[: len(self._function.params)] if self._is_one_op
                    ]
                    shadow(form, unrounded, True)
                shadow(form, exact, self._is_ours)
            real()
            with default_arithmetic():
                if self._unit and self._is_ours and not self._tensor_op:
                    self._leave_as_tile(exact[-1], self._arrays[-1])
                for i in self._written if losses else ():
                    if (dtype := as_dtype(self._arrays[i].dtype)).is_float:
                        actual = self._run.memory.widened(self._arrays[i])
                        accumulates = self._accumulates(dtype)
                        outcome = Outcome(
                            self._op, dtype, actual, unrounded[i], before, accumulates, self._unit
                        )
                        exact[i][...] = injected(outcome, exact[i], losses)
                stack.close()
        for i in self._written:
            self._run.has_written(self._arrays[i])

    def _leave_as_tile(self, exact: NDArray, real: NDArray) -> None:
        """An eager tile has no shadow, and a unit may err even where its type holds the truth."""
        if hinges_on_bits(exact, real.astype(float), as_dtype(real.dtype)):
            reason = "a tensor core's error goes into tiles that are no positional arguments"
            self._run.distrust(reason, hopeless=True)

    @property
    def _is_one_op(self) -> bool:
        return bool(self._function.results) and len(self._prepared.steps.sites) == 1

    @property
    def _op(self) -> str:
        if self._is_one_op:
            return next(iter(self._prepared.steps.traits)).op
        return op_name(self._function.name, None)

    def _accumulates(self, result: DType) -> bool:
        """Whether it has a running sum that is no more precise than its result."""
        if self._unit and self._unit.inputs == "tf32":  # which loses far more than any sum
            return False
        sums = self._prepared.steps.running_sums
        return any(node.dtype.precision <= result.precision for node in sums)

    def _losses(self) -> Loss:
        if not self._is_ours:
            return Loss.NONE
        possible = OWN if self._prepared.steps.sites else Loss.NONE
        if self._op in SUMS and not self._tensor_op:
            possible |= Loss.CANCELLATION
        return self._run.losses_at(self._tensor_op or self._op, possible, unit=self._unit)

    def _operands(self, stack: contextlib.ExitStack) -> tuple[Form, list[NDArray]]:
        """Those of the shadow. An array that has none, and is only read, comes as it is."""
        run, memory, checked = self._run, self._run.memory, not self._is_ours
        storages = {i: run.writing(self._arrays[i]) for i in self._written}
        for written in filter(None, storages.values()):
            memory.plane(written)
        exact, stored = [], list[DType | None]()
        for i, (given, array) in enumerate(zip(self._given, self._arrays, strict=True)):
            dtype = as_dtype(array.dtype)
            if isinstance(given, Number) or (self._tensor_op and array.size <= 1):
                storage = storages.get(i) or memory.find(array)  # else it is an option
            else:
                storage = storages[i] if i in storages else run.meet(array)
            has_shadow = storage is not None and storage.plane is not None
            floats = dtype if dtype.is_float else None
            if isinstance(given, Number) and floats:
                array = run.constant(given.value, array)
            elif has_shadow and storage and self._holds_bits(i, storage.dtype, storage.lines_up):
                array, floats = memory.view(array, storage), storage.dtype
            elif has_shadow or i in storages or i in self._prepared.needs_float64:
                array = stack.enter_context(run.shadow(array, storage if has_shadow else None))
                checked |= not floats and i not in storages
            else:
                floats = None
            exact.append(array)
            stored.append(floats)
        return Form(tuple(stored), checked), exact

    def _holds_bits(self, i: int, stored: DType, lines_up: Callable[[NDArray], bool]) -> bool:
        """Whether an operand is floats seen as integers, as in the ops that only move elements."""
        array = self._arrays[i]
        is_integer = array.dtype.kind in "iu" and i not in self._function.combined
        return is_integer and stored.is_float and lines_up(array)

    def _as_given(self, array: NDArray, exact: NDArray, stored: DType | None) -> NDArray:
        """A real operand, in the form of its shadow."""
        if exact is array:
            return array
        return self._run.memory.widened(array.view(stored.numpy) if stored else array)
