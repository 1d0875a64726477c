"""Kernels and programs pickle as their Python functions do, and leave their traces behind.

A decorated function cannot be found by its name, which now means the kernel. It is given the name
`kernel.__wrapped__`, so each pickler applies its own rule: `pickle` sends that name, and
cloudpickle sends the code if the name is in `__main__` or in no module. The source of such
a function goes along, for its control flow.
"""

from __future__ import annotations

import sys
import types
from typing import Any

from .captures import Captures
from .converting import sources

SUFFIX = ".__wrapped__"
_DOTTED_NAMES = 4  # the first protocol that has them; an older one would pickle the kernel again


def _holder(function: Any) -> Any:
    """The kernel or program that has taken this function's name, if any."""
    if not isinstance(function, types.FunctionType):
        return None
    found: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.removesuffix(SUFFIX).split("."):
        found = getattr(found, name, None)
    return found if getattr(found, "__wrapped__", None) is function else None


class _ByName:
    """Unpickles as the function."""

    def __init__(self, function: Any) -> None:
        self._name = f"{function.__module__}:{function.__qualname__}"

    def __reduce__(self) -> tuple[Any, ...]:
        import pkgutil

        return pkgutil.resolve_name, (self._name,)


def reduce(traced: Any, arguments: tuple[Any, ...], protocol: int) -> tuple[Any, ...]:
    """The `__reduce_ex__` of what its class makes from these arguments."""
    function, *others = arguments
    excerpts = sources.excerpts(Captures(function, "").functions)
    holder = _holder(function)
    if holder is not None:
        function.__qualname__ = function.__qualname__.removesuffix(SUFFIX) + SUFFIX
        if protocol < _DOTTED_NAMES:
            function = _ByName(function)
    # The arguments are the state, as a function that refers to its kernel is whole only by then.
    named = function if holder is traced else None
    return _find, (type(traced), named, excerpts), (function, *others)


def _find(kind: type, function: Any, excerpts: sources.Excerpts = ()) -> Any:
    """The kernel that this process has under that name, with its traces, or else a blank one."""
    sources.receive(excerpts)
    holder = _holder(function)
    return holder if type(holder) is kind else object.__new__(kind)


def restore(traced: Any, arguments: tuple[Any, ...]) -> None:
    """The `__setstate__` that goes with `reduce`."""
    if _holder(arguments[0]) is not traced:
        traced.__init__(*arguments)
