"""The backend that notes what another one runs, so that the call can be made again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

from ..backends import layout
from ..backends.base import Backend, Grid, Tensor, Wrapper, unboxed
from ..backends.cpu.backend import CpuBackend
from ..backends.cpu.steps import Step
from ..ir.dtypes import NDArray
from ..ir.nodes import Function, Shape
from .plan import Plan, Unrepeatable
from .stand_ins import StandIn


class Recorder(Wrapper):
    """Runs a call on `cpu`. It stays `intact` while a plan could repeat all that the call did."""

    def __init__(self, cpu: CpuBackend, plan: Plan) -> None:
        super().__init__(cpu)
        self._cpu, self._plan = cpu, plan
        self._scalars: list[NDArray] = []  # the memory that they were read from
        self.intact = True

    def no_replay(self) -> None:
        self.intact = False

    def on(self, other: Backend) -> Backend:
        if other is self._cpu:
            return self
        self.no_replay()
        return other

    def empty(self, shape: Shape, dtype: np.dtype[Any], model: Tensor | None = None) -> Tensor:
        array = self._cpu.empty(shape, dtype, model)
        if self.intact:
            self._plan.add_allocation(cast(NDArray, array))
        return array

    def copy(self, array: Tensor) -> Tensor:
        self.no_replay()  # NumPy makes it
        return self._cpu.copy(array)

    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        if self.intact:
            kernel = self._cpu.kernels[function]
            self._add(kernel.step(inputs, outs) if kernel else None, outs)
        self._cpu.map(function, inputs, outs)

    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        if self.intact:
            program, written = self._cpu.programs[function], [args[i] for i in function.written]
            self._add(program.step(grid, args) if program else None, written)
        self._cpu.launch(function, grid, args)

    def _add(self, step: Step | None, written: Iterable[Tensor]) -> None:
        if step is None or any(layout.overlap(x, y) for x in written for y in self._scalars):
            self.no_replay()
            return
        try:
            self._plan.add_step(step, written)
        except Unrepeatable:
            self.no_replay()

    def expose(self, array: Tensor) -> Tensor:
        if not (self.intact and isinstance(array, np.ndarray)):
            return array
        self._plan.account_for(array)
        return cast(Tensor, StandIn(self, array, array))

    def deliver(self, result: Tensor, convert: Callable[[NDArray], object] = unboxed) -> Any:
        if convert is not unboxed or not isinstance(result, np.ndarray):
            self.no_replay()
        if not self.intact:
            return self._cpu.deliver(result, convert)
        array = cast(NDArray, result)
        if not array.ndim:
            self._scalars.append(array)
        return StandIn(self, array, unboxed(array))
