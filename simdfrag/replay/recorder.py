"""The backend that notes what a CPU backend would launch, and launches nothing.

So what the body of an op makes of its stand-ins never reaches a caller. Either it comes to a plan,
or the call is made on the arrays themselves.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, cast

import numpy as np

from ..backends import layout
from ..backends.base import Backend, Grid, Tensor, Wrapper, unboxed
from ..backends.cpu.backend import CpuBackend
from ..backends.cpu.steps import Step
from ..ir.dtypes import NDArray
from ..ir.nodes import Function, Shape
from .plan import Plan, Unrepeatable
from .stand_ins import ScalarStandIn, StandIn, is_plain_array


class Untraced(Unrepeatable):
    """A kernel or a program has to be traced first, by the call itself."""


class Recorder(Wrapper):
    """Fills `plan`, or raises `Unrepeatable`."""

    def __init__(self, cpu: CpuBackend, plan: Plan, may_trace: bool) -> None:
        super().__init__(cpu)
        self._cpu, self._plan, self._may_trace = cpu, plan, may_trace
        self._scalars: list[NDArray] = []  # the memory that a replay reads them from, at its end
        self._stand_ins = weakref.WeakValueDictionary[int, StandIn]()  # one each, so `is` holds
        self.refused = False
        """Whether it has raised, in case the body caught that."""

    def no_replay(self) -> NoReturn:
        self.refused = True
        raise Unrepeatable

    def before_trace(self) -> None:
        if not self._may_trace:
            self.refused = True
            raise Untraced

    def on(self, other: Backend) -> Backend:
        return self if other is self._cpu else self.no_replay()

    def empty(self, shape: Shape, dtype: np.dtype[Any], model: Tensor | None = None) -> Tensor:
        array = self._cpu.empty(shape, dtype, model)
        self._plan.add_allocation(cast(NDArray, array))
        return array

    def copy(self, array: Tensor) -> Tensor:
        self.no_replay()  # NumPy would make it

    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        kernel = self._cpu.kernels[function]
        self._add(kernel.step(inputs, outs) if kernel else None, outs)

    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        program, written = self._cpu.programs[function], [args[i] for i in function.written]
        self._add(program.step(grid, args) if program else None, written)

    def _add(self, step: Step | None, written: Iterable[Tensor]) -> None:
        if step is None or any(layout.overlap(x, y) for x in written for y in self._scalars):
            self.no_replay()
        try:
            self._plan.add_step(step, written)
        except Unrepeatable:
            self.no_replay()

    def expose(self, array: Tensor) -> Tensor:
        if type(array) is not np.ndarray:
            self.no_replay()
        self._plan.account_for(array)
        return cast(Tensor, self._stand_ins.setdefault(id(array), StandIn(self, array)))

    def deliver(self, result: Tensor, convert: Callable[[NDArray], object] = unboxed) -> object:
        if convert is not unboxed or not is_plain_array(result):
            self.no_replay()
        if result.ndim:
            return self.expose(result)
        self._scalars.append(result)
        return ScalarStandIn(self, result)
