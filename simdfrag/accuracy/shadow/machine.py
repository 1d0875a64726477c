"""Runs shadows: compiled for the CPU, unless the work is too small to repay compiling."""

from __future__ import annotations

import functools
import weakref
from collections import Counter
from collections.abc import Sequence

from ...backends import choice
from ...backends.base import Backend, Grid, Wrapper
from ...backends.reference import REFERENCE
from ...ir.dtypes import NDArray
from ...ir.nodes import Function, is_endless
from ...runtime import compiler
from .steps import Steps
from .widening import Form, Shadow, widen

FEW_LANES = 1 << 13  # of a kernel
FEW_ELEMENTS = 1 << 11  # in the arrays of a program
FEW_MAPS, FEW_LAUNCHES = 200, 30  # of one function in one check


class Prepared:
    """A traced function's steps, and those of its shadows that have been asked for."""

    def __init__(self, function: Function) -> None:
        self.steps = Steps(function)
        self.shadow = functools.cache(functools.partial(widen, self.steps))
        fills = (n for n in function.nodes() if n.op in ("load", "take"))
        filled = {n.memory for n in fills if n.args[1].op != "const"}
        self.needs_float64 = {i for i, param in enumerate(function.params) if param in filled}
        """The arrays that have to come as float64, since an inexact value may fill a load."""


_prepared: weakref.WeakKeyDictionary[Function, Prepared] = weakref.WeakKeyDictionary()


def prepared(function: Function) -> Prepared:
    if function not in _prepared:
        _prepared[function] = Prepared(function)
    return _prepared[function]


def shadow_of(function: Function, form: Form) -> Shadow:
    return prepared(function).shadow(form)


class Machine:
    """Where one check computes. The choice depends on sizes and counts, and never on a clock."""

    def __init__(self) -> None:
        backend = choice.current()
        while isinstance(backend, Wrapper):
            backend = backend.inner
        self._host = choice.named(choice.targets()[0]) if backend.target.is_gpu else backend
        self._uses: Counter[object] = Counter()

    @functools.cached_property
    def _native(self) -> Backend:
        return REFERENCE if compiler.is_missing() else self._host

    def for_size(self, elements: int) -> Backend:
        """For one launch of a program, on arrays of so many elements."""
        return self._native if elements > FEW_ELEMENTS else REFERENCE

    def map(self, function: Function, inputs: Sequence[NDArray], outs: Sequence[NDArray]) -> None:
        self._uses[function] += FEW_MAPS if outs[0].size > FEW_LANES else 1
        backend = self._native if self._uses[function] >= FEW_MAPS else REFERENCE
        backend.map(function, inputs, outs)

    def launch(self, function: Function, grid: Grid, args: Sequence[NDArray], ours: bool) -> None:
        backend = self.for_size(sum(x.size for x in args))
        self._uses[function] += 1
        may_not_end = not ours and any(map(is_endless, function.nodes()))
        if may_not_end or self._uses[function] > FEW_LAUNCHES:
            backend = self._native
        backend.launch(function, grid, args)
