"""Makes a repeated call in C, from a plan of the launches that it made in Python.

csrc/python/calls.c decides when a call is worth recording, asks for the dry runs here, and replays
what they store.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from sys import modules
from typing import Any, Protocol, TypeAlias, TypeVar, cast

from ..backends import choice
from ..backends.base import Tensor
from ..backends.cpu.backend import CpuBackend
from ..backends.layout import is_device
from ..interop.boundary import ForeignCall, NotingWrites, is_foreign
from ..interop.torch import TORCH
from ..ir.dtypes import BY_NUMPY, NDArray
from ..runtime import dynamo, interrupts, native, threads
from ..runtime.dynamo import DYNAMO
from ..runtime.fp_mode import strict_arithmetic
from .general import Family, SymbolicRecorder
from .plan import Encoded, Plan, Unrepeatable
from .recorder import Recorder, Untraced

Callee = TypeVar("Callee", bound=Callable[..., Any])
Arguments: TypeAlias = tuple[Any, ...]
Keywords: TypeAlias = dict[str, Any]

new_number = itertools.count().__next__
"""A number to keep a function's plans under."""


def _record(
    key: bytes,
    arrays: tuple[NDArray, ...],
    floats: tuple[float, ...],
    family: tuple[tuple[int, ...], bytes, bytes] | None,
    function: Callable[..., Any],
    args: Arguments,
    keywords: Keywords,
) -> None:
    """Stores the plan of a call, or that it has none, without making the call.

    Given its `family`, it tries for a general plan too.
    """
    backend, store = choice.current(), native.calls().store
    on_gpu = any(map(is_device, arrays))
    plan = Plan(() if on_gpu else arrays, floats)
    if isinstance(backend, NotingWrites):
        backend = backend.inner

    def exactly() -> Encoded | None:
        if on_gpu:
            from . import gpu

            with strict_arithmetic():
                return gpu.record(backend, arrays, floats, lambda: function(*args, **keywords))
        if not isinstance(backend, CpuBackend):
            return None
        # With a family, this call has not been made before. Its traces may warn, and only once.
        recorder = Recorder(backend, plan, may_trace=family is None)
        with strict_arithmetic(), choice.using(recorder):
            returned = function(*args, **keywords)
            return None if recorder.refused else plan.encode(returned)

    def generally(recorder: SymbolicRecorder, exact: Encoded) -> None:
        with contextlib.closing(recorder), strict_arithmetic(), choice.using(recorder):
            twins, named = recorder.twins(args, keywords, plan)
            encoded, general = recorder.generalize(function(*twins, **named), exact)
        store(key, *encoded.packed(), *general)

    def dry_runs() -> None:
        try:
            exact = exactly()
        except (Untraced, OSError, MemoryError, RecursionError):  # the next call may fare better
            return
        except (Unrepeatable, Exception):  # an error or a warning is left for the call to give
            exact = None
        store(key, *(exact.packed() if exact else ()))
        # This run comes second, so that it finds all that it needs traced and memoised with ints.
        if exact and family:
            with contextlib.suppress(Unrepeatable, Exception):
                generally(SymbolicRecorder(cast(CpuBackend, backend), Family(*family)), exact)

    # A signal handler that calls the library must not find the recorder in place.
    interrupts.run_undisturbed(dry_runs)


class Call(Protocol):
    def __call__(
        self,
        number: int | None,
        any_floats: bool,
        function: Callable[..., Any],
        args: Arguments,
        keywords: Keywords,
        note: Callable[[Tensor], None] = ...,
        /,
    ) -> Any:
        """Gives `function(*args, **keywords)`, which runs in the default floating-point mode.

        With no `number`, nothing is replayed.
        With `any_floats`, the function hands its positional floats to launches without looking at
        them, so one plan serves them all. A replay calls `note` on each argument that it writes.
        """


def _call_first(
    number: int | None,
    any_floats: bool,
    function: Callable[..., Any],
    args: Arguments,
    keywords: Keywords,
    *note: Callable[[Tensor], None],
) -> Any:
    global call
    try:
        calls = native.calls()
    except ImportError:  # the reference needs no extension, and other targets will say so
        calls = None
    if calls is None:
        return function(*args, **keywords)
    calls.configure(_record, choice.chosen, CpuBackend, NotingWrites, threads.limit, (*BY_NUMPY,))
    call = calls.call
    return call(number, any_floats, function, args, keywords, *note)


call: Call = _call_first


@functools.cache
def _accept_tensors() -> None:
    if exchange := TORCH.exchange():
        native.calls().accept_tensors(*exchange)


def call_foreign(
    number: int | None,
    any_floats: bool,
    function: Callable[..., Any],
    args: Sequence[Any],
    keywords: Keywords,
    constants: Keywords | None = None,
) -> Any:
    """`call`, on views of other libraries' arrays. `constants` are keywords that stay as given."""
    foreign = ForeignCall()
    views, named = (*map(foreign.inward, args),), dict(constants) if constants else {}
    for name, value in keywords.items():
        named[name] = foreign.inward(value)
    if foreign.has_host_tensors and call is not _call_first:
        _accept_tensors()
    in_python = functools.partial(foreign.noting_writes, function)
    try:
        return foreign.outward(
            call(number, any_floats, in_python, views, named, foreign.written.append)
        )
    finally:
        if foreign.written:
            foreign.report_writes()


def slow_path(
    number: int | None, any_floats: bool, function: Callable[..., Any]
) -> Callable[..., Any]:
    """What to give `call` for a public function, so that it takes any library's arrays."""

    def guard(*args: Any, **keywords: Any) -> Any:
        if is_foreign(args) or (keywords and is_foreign(keywords.values())):
            return call_foreign(number, any_floats, function, args, keywords)
        return function(*args, **keywords)

    return guard


def _entry(function: Callee, number: int | None, any_floats: bool) -> Callee:
    in_python = slow_path(number, any_floats, function)

    @functools.wraps(function)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        if DYNAMO in modules and dynamo.is_compiling():
            return dynamo.outside(wrapper, args, keywords)
        return call(number, any_floats, in_python, args, keywords)

    return cast(Callee, wrapper)


def unreplayed(function: Callee) -> Callee:
    """`function`, for any library's arrays. It runs on every call."""
    return _entry(function, None, False)


def replayed(function: Callee, *, any_floats: bool = False) -> Callee:
    """`function`, with its repeated calls replayed, and for any library's arrays.

    It must be the library's own, so that nothing it reads can change, and must touch no element
    on the host without a call of `no_replay`.
    """
    return _entry(function, new_number(), any_floats)


def lanewise(function: Callee) -> Callee:
    """`replayed`, for a function that is one lane-wise op."""
    return replayed(function, any_floats=True)
