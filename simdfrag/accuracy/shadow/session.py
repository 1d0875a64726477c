"""Runs a function with a float64 shadow beside each kernel, program and tensor op that it calls."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir.dtypes import NDArray
from ...ir.nodes import Function, Location
from ...jit.kernel import Kernel
from ...lang import caller
from ...lang.fragments import Fragment
from ...runtime.arrays import as_array
from ...runtime.observer import observing
from ...runtime.reference import default_arithmetic
from . import blame
from .arrays import ShadowArray
from .blame import Shadow
from .machine import SiteOf, Steps
from .memory import ShadowMemory


class Site(NamedTuple):
    """An op on a line of the user's. What a tensor op does inside counts for the calling line."""

    loc: Location
    op: str  # as the user wrote it
    step: str  # the lane-wise op, which differs inside a tensor op


_steps: weakref.WeakKeyDictionary[Function, Steps] = weakref.WeakKeyDictionary()


class Session:
    """The observer of one check. Its sites are numbered from 1, in the order they first ran."""

    def __init__(self, blaming: bool = True) -> None:
        self._blaming = blaming
        self.sites: dict[Site, int] = {}
        self.memory = ShadowMemory()
        self.stored: list[NDArray] = []

    def run(
        self,
        function: Callable[..., Any],
        inputs: Sequence[Any],
        keywords: dict[str, Any],
        originals: Sequence[Any] = (),
    ) -> tuple[list[Shadow], list[int]]:
        """The results, and which inputs they are if the function stores instead of returning.

        An input's shadow starts as its entry in `originals`, where there is one.
        """
        if any(isinstance(x, Fragment) for x in inputs) and not hasattr(function, "func"):
            function = function if isinstance(function, Kernel) else Kernel(function)
        args = [private(x) for x in inputs]
        for arg, original in zip(args, originals, strict=False):
            if original is not None:
                self.memory.write(arg, Shadow(arg, original))
        self.stored = []
        token = observing.set(self)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", r".* (overflows|is too small for) ")  # told once
                shown = [self.present(x) if isinstance(x, np.ndarray) else x for x in args]
                returned = function(*shown, **keywords)
        finally:
            observing.reset(token)
        written = [
            i
            for i, x in enumerate(args)
            if isinstance(x, np.ndarray) and any(np.may_share_memory(x, y) for y in self.stored)
        ]
        with default_arithmetic():
            return [*map(self.memory.read, results_of(returned, args, written))], written

    def _site_of(self) -> SiteOf:
        line, outer = caller.user_location(), caller.tensor_op()

        def site_of(loc: Location, op: str) -> int:
            site = Site(line, outer or op, op) if caller.is_ours(loc) else Site(loc, op, op)
            return self.sites.setdefault(site, len(self.sites) + 1) * self._blaming

        return site_of

    def lanewise(
        self, function: Function, inputs: Sequence[NDArray], outs: Sequence[NDArray]
    ) -> None:
        with default_arithmetic():
            args = [self.memory.read(x)._replace(value=x.copy()) for x in inputs]
            results = _steps_of(function).run_lanewise(args, self._site_of())
            for out, result in zip(outs, results, strict=True):
                out[...] = result.value
                self._store(out, result)

    def launch(
        self, function: Function, grid: tuple[int, int, int], args: Sequence[NDArray]
    ) -> None:
        stored = {node.args[0] for node in function.nodes() if node.op == "store"}
        with default_arithmetic():
            shadows = [self._in_full(arg) for arg in args]
            _steps_of(function).run_program(grid, shadows, self._site_of())
            for param, shadow in zip(function.params, shadows, strict=True):
                if param in stored:
                    self._store(shadow.value, shadow)

    def _in_full(self, array: NDArray) -> Shadow:
        _, *planes = self.memory.read(array).planes()
        return Shadow(array, *(np.array(np.broadcast_to(p, array.shape)) for p in planes))

    def _store(self, array: NDArray, shadow: Shadow) -> None:
        self.memory.write(array, shadow)
        if not array.flags.owndata:  # an argument is always reached through a view
            self.stored.append(array)

    def narrowed(self, array: NDArray, number: float) -> None:
        site = self._site_of()(caller.user_location(), "constant")
        with default_arithmetic():
            self.memory.write(array, blame.rounded(array, number, site))

    def present(self, result: NDArray) -> Any:
        return np.asarray(result).view(ShadowArray)

    def rearrange(self, move: Callable[..., Any], arrays: Sequence[Any], into: Any = None) -> Any:
        """Applies a NumPy function that only moves elements to the arrays and their shadows."""
        with default_arithmetic():
            planes = zip(*(self._in_full(np.asarray(x)).planes() for x in arrays), strict=True)
            moved = Shadow(*(np.asarray(move(*plane)) for plane in planes))
            self._store(moved.value if into is None else np.asarray(into), moved)
        return self.present(moved.value)


def _steps_of(function: Function) -> Steps:
    if function not in _steps:
        _steps[function] = Steps(function)
    return _steps[function]


def private(value: Any) -> Any:
    """A copy of an array, in case the function writes to it. Anything else is left as it is."""
    return as_array(value).copy(order="K") if isinstance(value, np.ndarray) else value


def results_of(returned: Any, args: Sequence[Any], written: Sequence[int]) -> list[NDArray]:
    """What a function returned, or else the arguments that it stored to."""
    if returned is None:
        if not written:
            raise TypeError("the function neither returned a result nor stored to an argument")
        returned = tuple(args[i] for i in written)
    return [as_array(x) for x in (returned if isinstance(returned, tuple | list) else (returned,))]


def exact_results(function: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> list[NDArray]:
    """The results as float64 has them."""
    shadows, _ = Session(blaming=False).run(function, inputs, keywords)
    return [shadow.wide for shadow in shadows]
