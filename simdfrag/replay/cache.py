"""Makes a repeated call in C, from a plan of the launches that it made in Python.

The first call with a signature runs as it is, the second runs on a `Recorder`, and later ones are
replayed by csrc/python/calls.c.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, cast

from ..backends import choice
from ..backends.base import Tensor
from ..backends.cpu.backend import CpuBackend
from ..interop.boundary import Callee, Crossing, guarded
from ..ir.dtypes import BY_NUMPY, NDArray
from ..runtime import native, threads
from .plan import Plan, Unrepeatable
from .recorder import Recorder
from .stand_ins import real

Arguments: TypeAlias = tuple[Any, ...]
Keywords: TypeAlias = dict[str, Any]

new_number = itertools.count().__next__
"""A number to keep a function's plans under."""


def _record(
    key: bytes,
    arrays: tuple[NDArray, ...],
    floats: tuple[float, ...],
    function: Callable[..., Any],
    args: Arguments,
    keywords: Keywords,
) -> Any:
    """Makes a call, and stores its plan, or that it has none."""
    backend, encoded = choice.current(), cast(Arguments, ())
    if not isinstance(backend, CpuBackend):
        native.calls().store(key)
        return function(*args, **keywords)
    plan = Plan(arrays, floats)
    recorder = Recorder(backend, plan)
    try:
        with choice.using(recorder):
            returned = function(*args, **keywords)
        if recorder.intact:
            with contextlib.suppress(Unrepeatable):
                encoded = plan.encode(returned)
    finally:
        recorder.no_replay()  # a stand-in that was kept is now just its array
        native.calls().store(key, *encoded)
    return real(returned)


class Call(Protocol):
    def __call__(
        self,
        number: int,
        loose: bool,
        function: Callable[..., Any],
        args: Arguments,
        keywords: Keywords,
        written: list[Tensor] = ...,
        /,
    ) -> Any:
        """Gives `function(*args, **keywords)`.

        With `loose`, the function hands its positional floats to launches without looking at them,
        so that one plan serves them all. A replay adds the arrays that it writes to `written`.
        """


def _call_plainly(
    number: int,
    loose: bool,
    function: Callable[..., Any],
    args: Arguments,
    keywords: Keywords,
    written: object = None,
) -> Any:
    return function(*args, **keywords)


def _call_first(*arguments: Any) -> Any:
    global call
    try:
        calls = native.calls()
    except ImportError:  # the reference needs no extension, and other targets will say so
        call = _call_plainly
    else:
        calls.configure(_record, choice.chosen, CpuBackend, threads.limit, tuple(BY_NUMPY))
        call = calls.call
    return call(*arguments)


call: Call = _call_first


def call_across(
    number: int | None,
    loose: bool,
    function: Callable[..., Any],
    args: Sequence[Any],
    keywords: Keywords,
    constants: Keywords | None = None,
) -> Any:
    """`call`, on views of other libraries' arrays. `constants` are keywords to leave as they are.

    With no `number`, nothing is replayed.
    """
    way = Crossing()
    in_python = functools.partial(way.noting_writes, function)

    def on_views(*views: Any, **named: Any) -> Any:
        named.update(constants or ())
        if number is None:
            return in_python(*views, **named)
        return call(number, loose, in_python, views, named, way.written)

    return way.call(on_views, args, keywords)


def slow_path(number: int, loose: bool, function: Callable[..., Any]) -> Callable[..., Any]:
    """What to give `call` for a public function, so that it takes any library's arrays."""
    return guarded(function, functools.partial(call_across, number, loose, function))


def replayed(function: Callee, *, loose: bool = False) -> Callee:
    """`function`, with its repeated calls replayed, and for any library's arrays.

    It must be the library's own, so that nothing it reads can change, and must touch no element
    on the host without a call of `no_replay`.
    """
    number = new_number()
    in_python = slow_path(number, loose, function)

    @functools.wraps(function)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        return call(number, loose, in_python, args, keywords)

    return cast(Callee, wrapper)


def lanewise(function: Callee) -> Callee:
    """`replayed`, for a function that is one lane-wise op."""
    return replayed(function, loose=True)
