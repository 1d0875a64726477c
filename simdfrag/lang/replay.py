"""Makes a repeated call in C, from a record of the launches that it made in Python.

The launches of a function that is replayed must follow from its arguments' types, layouts, overlaps
and scalar values alone. It must not read an array's elements on the host, and must get new arrays
from `arrays.empty` or a lane-wise op. See docs/calls.md.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..interop import boundary
from ..ir.dtypes import BY_NUMPY, NDArray
from ..runtime import native, threads
from ..runtime.observer import observing
from ..runtime.tape import Tape, taping
from ..runtime.targets import chosen
from . import trace

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = tuple[Any, ...]

new_number = itertools.count().__next__
"""A number to keep a function's plans under."""


def _record(
    key: bytes,
    arrays: tuple[NDArray, ...],
    floats: tuple[float, ...],
    function: Callable[..., Any],
    args: Arguments,
    keywords: dict[str, Any],
) -> Any:
    tape, plan = Tape(arrays, floats), cast(Arguments, ())
    token = taping.set(tape)
    try:
        returned = function(*args, **keywords)
        plan = tape.plan(returned)
    finally:
        taping.reset(token)
        native.calls().store(key, *plan)
    return returned


def _call_plainly(
    number: int, loose: bool, function: Callable[..., Any], args: Arguments, keywords: Any
) -> Any:
    return function(*args, **keywords)


def _call_first(*arguments: Any) -> Any:
    global call
    try:
        calls = native.calls()
    except ImportError:  # the reference needs no extension, and other targets will say so
        call = _call_plainly
    else:
        bars = trace.current, observing, taping
        calls.configure(_record, chosen, bars, threads.limit, tuple(BY_NUMPY))
        call = calls.call
    return call(*arguments)


call: Callable[[int, bool, Callable[..., Any], Arguments, dict[str, Any]], Any] = _call_first
"""`call(number, loose, function, args, keywords)` gives `function(*args, **keywords)`.

With `loose`, the function hands its positional floats to launches without looking at them, so that
one plan can serve them all.
"""


def slow_path(number: int, loose: bool, function: Callable[..., Any]) -> Callable[..., Any]:
    """What to give `call` for a public function, so that it takes tensors and replays them too."""

    def again(*args: Any, **keywords: Any) -> Any:
        return call(number, loose, function, args, keywords)

    return boundary.guarded(function, again)


def replayed(
    function: Function, *, loose: bool = False, body: Callable[..., Any] | None = None
) -> Function:
    """`function`, with its repeated calls replayed, on tensors too.

    `body` is called in its place, if given.
    """
    number = new_number()
    inner = slow_path(number, loose, body or function)

    @functools.wraps(function)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        return call(number, loose, inner, args, keywords)

    return cast(Function, wrapper)


def lanewise(function: Function) -> Function:
    """`replayed`, for a function that is one lane-wise op."""
    return replayed(function, loose=True)
