"""The backend of one CPU target."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from ...ir.nodes import Function
from ...targets import TargetSpec
from ..base import Grid, HostBackend, Tensor
from ..reference import REFERENCE
from . import loader
from .kernels import NativeKernel
from .programs import NativeProgram

Native = TypeVar("Native")


class _Code(Generic[Native]):
    """The machine code of each function that is alive. None is one that cannot be compiled now."""

    def __init__(
        self, target: TargetSpec, wrap: Callable[[Function, loader.Loaded], Native]
    ) -> None:
        self._target, self._wrap = target, wrap
        self._known: weakref.WeakKeyDictionary[Function, Native]
        self._known = weakref.WeakKeyDictionary()

    def __getitem__(self, function: Function) -> Native | None:
        try:
            return self._known[function]
        except KeyError:
            pass
        loaded = loader.load(function, self._target)
        return loaded and self._known.setdefault(function, self._wrap(function, loaded))


class CpuBackend(HostBackend):
    """Without a compiler, what is not built in runs on the reference."""

    def __init__(self, target: TargetSpec) -> None:
        self._target = target
        self.kernels = _Code(target, NativeKernel)
        self.programs = _Code(target, NativeProgram)

    @property
    def target(self) -> TargetSpec:
        return self._target

    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        if kernel := self.kernels[function]:
            kernel.run(inputs, outs)
        else:
            REFERENCE.map(function, inputs, outs)

    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        if program := self.programs[function]:
            program.run(grid, args)
        else:
            REFERENCE.launch(function, grid, args)
