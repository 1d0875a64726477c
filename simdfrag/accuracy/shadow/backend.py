"""The backend of a check: it evaluates each function with a float64 shadow beside every value."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backends.base import Backend, Grid, Number, Tensor, unboxed
from ...ir.dtypes import NDArray
from ...ir.nodes import Function, Location
from ...lang import caller
from ...runtime.fp_mode import default_arithmetic
from ...targets import CPU_TARGETS, TargetSpec
from . import blame
from .arrays import ShadowArray, ShadowHolder, ShadowScalar
from .blame import Shadow
from .machine import SiteOf, Steps
from .memory import ShadowMemory


class Site(NamedTuple):
    """An op on a line of the user's. What a tensor op does inside counts for the calling line."""

    loc: Location
    op: str  # as the user wrote it
    step: str  # the lane-wise op, which differs inside a tensor op


_steps: weakref.WeakKeyDictionary[Function, Steps] = weakref.WeakKeyDictionary()


def _steps_of(function: Function) -> Steps:
    if function not in _steps:
        _steps[function] = Steps(function)
    return _steps[function]


class ShadowBackend(ShadowHolder):
    """It has the target of `inner`, and so the same schedules, but runs nothing there."""

    numpy_results = True

    def __init__(self, inner: Backend, sites: dict[Site, int], blaming: bool) -> None:
        super().__init__(inner)
        self._sites, self._blaming = sites, blaming
        self.memory = ShadowMemory()
        self.stored: list[NDArray] = []

    @property
    def target(self) -> TargetSpec:
        """Without pairs, whose bits would carry no shadow."""
        inner = self.inner.target
        return CPU_TARGETS[inner.name] if inner.multiplies_pairs else inner

    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        site_of = self._site_finder()
        with default_arithmetic():
            args = [self._input(x, site_of) for x in inputs]
            results = _steps_of(function).run_lanewise(args, site_of)
            for out, result in zip(map(np.asarray, outs), results, strict=True):
                out[...] = result.value
                self._store(out, result)

    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        with default_arithmetic():
            shadows = [self._in_full(np.asarray(arg)) for arg in args]
            _steps_of(function).run_program(grid, shadows, self._site_finder())
            for number in function.written:
                self._store(shadows[number].value, shadows[number])

    def copy(self, array: Tensor) -> Tensor:
        return np.asarray(self.rearrange(np.copy, [array]))

    def expose(self, array: Tensor) -> Tensor:
        return np.asarray(array).view(ShadowArray)

    def deliver(self, result: Tensor, convert: Callable[[NDArray], object] = unboxed) -> Any:
        """Always an array, since nothing else has an address to keep a shadow under."""
        return np.asarray(result).view(ShadowArray if result.ndim else ShadowScalar)

    def rearrange(
        self, move: Callable[..., Any], arrays: Sequence[Tensor], into: Tensor | None = None
    ) -> Any:
        with default_arithmetic():
            planes = zip(*(self._in_full(np.asarray(x)).planes() for x in arrays), strict=True)
            moved = Shadow(*(np.asarray(move(*plane)) for plane in planes))
            self._store(moved.value if into is None else np.asarray(into), moved)
        return self.deliver(moved.value)

    def _site_finder(self) -> SiteOf:
        line, outer = caller.user_location(), caller.tensor_op()

        def site_of(loc: Location, op: str) -> int:
            site = Site(line, outer or op, op) if caller.is_ours(loc) else Site(loc, op, op)
            return self._sites.setdefault(site, len(self._sites) + 1) * self._blaming

        return site_of

    def _input(self, given: Tensor, site_of: SiteOf) -> Shadow:
        array = np.asarray(given)
        if isinstance(given, Number) and given.value != array.item():
            return blame.rounded(array, given.value, site_of(caller.user_location(), "constant"))
        return self.memory.read(array)._replace(value=array.copy())

    def _in_full(self, array: NDArray) -> Shadow:
        _, *planes = self.memory.read(array).planes()
        return Shadow(array, *(np.array(np.broadcast_to(p, array.shape)) for p in planes))

    def _store(self, array: NDArray, shadow: Shadow) -> None:
        self.memory.write(array, shadow)
        if not array.flags.owndata:  # an argument is always reached through a view
            self.stored.append(array)
