"""Makes a repeated call in C, from a plan of the launches that it made in Python.

The first call with a signature runs as it is, the second runs on a `Recorder`, and later ones are
replayed by csrc/python/calls.c.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar, cast

from ..backends import choice
from ..backends.base import Tensor
from ..backends.cpu.backend import CpuBackend
from ..interop.boundary import Crossing, is_foreign
from ..ir.dtypes import BY_NUMPY, NDArray
from ..runtime import native, threads
from .plan import Plan, Unrepeatable
from .recorder import Recorder
from .stand_ins import real

Callee = TypeVar("Callee", bound=Callable[..., Any])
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
    views, named = (*map(way.inward, args),), dict(constants) if constants else {}
    for name, value in keywords.items():
        named[name] = way.inward(value)
    in_python = functools.partial(way.noting_writes, function)
    try:
        if number is None:
            return way.outward(in_python(*views, **named))
        return way.outward(call(number, loose, in_python, views, named, way.written))
    finally:
        if way.written:
            way.report_writes()


def slow_path(number: int | None, loose: bool, function: Callable[..., Any]) -> Callable[..., Any]:
    """What to give `call` for a public function, so that it takes any library's arrays."""

    def guard(*args: Any, **keywords: Any) -> Any:
        if is_foreign(args) or (keywords and is_foreign(keywords.values())):
            return call_across(number, loose, function, args, keywords)
        return function(*args, **keywords)

    return guard


def unreplayed(function: Callee) -> Callee:
    """`function`, for any library's arrays. It runs on every call."""
    return cast(Callee, functools.wraps(function)(slow_path(None, False, function)))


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
