"""Runs a function with a float64 shadow beside each kernel, program and tensor op that it calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...backends import choice
from ...interop.arrays import as_array
from ...ir.dtypes import NDArray
from ...jit.kernel import Kernel
from ...lang import caller
from ...lang.fragments import Fragment
from ...runtime.fp_mode import default_arithmetic
from .backend import ShadowBackend, Site
from .blame import Shadow


class Session:
    """The runs of one check. Its sites are numbered from 1, in the order they first ran."""

    def __init__(self, blaming: bool = True) -> None:
        self._blaming = blaming
        self.sites: dict[Site, int] = {}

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
        is_launch = isinstance(function, functools.partial)  # as `program[grid]` is
        if any(isinstance(x, Fragment) for x in inputs) and not is_launch:
            function = function if isinstance(function, Kernel) else Kernel(function)
        args = [private(x) for x in inputs]
        backend = ShadowBackend(choice.current(), self.sites, self._blaming)
        for arg, original in zip(args, originals, strict=False):
            if original is not None:
                backend.memory.write(arg, Shadow(arg, original))
        with choice.using(backend), caller.muted():
            shown = [backend.deliver(x) if isinstance(x, np.ndarray) else x for x in args]
            returned = function(*shown, **keywords)
        written = [
            i
            for i, x in enumerate(args)
            if isinstance(x, np.ndarray) and any(np.may_share_memory(x, y) for y in backend.stored)
        ]
        with default_arithmetic():
            return [*map(backend.memory.read, results_of(returned, args, written))], written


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
