"""`@sf.op`: the boundary between a caller's arrays and a function that allocates and launches."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from sys import modules
from typing import Any, overload

import numpy as np

from ..backends import layout
from ..backends.base import Backend, Proxy, ScalarProxy, Tensor, unboxed
from ..backends.choice import backend_for, current, no_replay
from ..interop.arrays import adopt, adopt_if_array, adopt_writable, has_cuda_interface
from ..interop.boundary import map_nested
from ..ir.dtypes import NDArray, as_dtype
from ..lang.caller import TraceError
from ..lang.fragments import Fragment, from_array
from ..lang.math import astype
from ..lang.memory import Memory
from ..lang.origins import is_library
from ..lang.traced import Traced
from ..lang.value import MAX_LANES
from ..replay import cache
from ..replay.general import SymbolicRecorder
from ..replay.symbolic import with_symbolic_len
from ..runtime import dynamo
from ..runtime.dynamo import DYNAMO
from ..runtime.interrupts import defer_sigint, privately
from .captures import Captures

_OPTIONS = frozenset({bool, int, float, str, type(None)})

Arguments = dict[int | str, Any]
"""Those of one call, by position or by name."""


class _Boundary:
    """The Python path of an op: converts the arguments, runs the body, and delivers the results."""

    def __init__(
        self,
        body: Callable[..., Any],
        arrays: Collection[str],
        keep_0d: bool,
        introspects: bool = False,
    ) -> None:
        self._body, self._keep_0d, self._introspects = body, keep_0d, introspects
        self._is_ours = is_library(body)  # and so writes to no input
        self._name = getattr(body, "__name__", type(body).__name__)
        parameters = inspect.signature(body).parameters
        positional = [p.name for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]

        def keys(name: str) -> list[int | str]:
            return [name, positional.index(name)] if name in positional else [name]

        for name in arrays:
            if name not in parameters or name == "out":
                raise TypeError(f"arrays= names {name!r}, which is not an input of {self._name}")
        self._optional = {k: parameters[n].default is None for n in arrays for k in keys(n)}
        self._first = keys(positional[0]) if positional else [0]
        if arrays and self._first[0] not in arrays:  # a shape, say, so the result is not its like
            self._first = []
        self._out, self._takes_out = keys("out"), "out" in parameters

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        given: Arguments = dict(enumerate(args), **keywords)
        out_key = self._out[-1] if self._out[-1] in given else "out"
        out = given.get(out_key) if self._takes_out else given.pop(out_key, None)
        on_fragment = any(isinstance(given.get(key), Fragment) for key in self._first)
        backend, inputs = current(), list[Tensor]()
        convert = functools.partial(self._convert, backend, inputs)
        for key, value in given.items():
            if key in self._optional:
                if not (value is None and self._optional[key]):
                    given[key] = convert(value, required=True)
            elif key != out_key and type(value) not in _OPTIONS:
                given[key] = map_nested(convert, value)
        if out is not None:
            defer_sigint(self._fill, given, len(args), out_key, out, inputs)
            return (*out,) if isinstance(out, tuple) else out
        deliver = functools.partial(
            self._deliver, backend, _as_fragment if on_fragment else unboxed
        )
        run = functools.partial(self._run, given, len(args))
        return map_nested(deliver, privately(run) if self._is_ours else run())

    def _run(self, given: Arguments, positional: int) -> Any:
        args, body = [*map(given.pop, range(positional))], self._body
        if not self._is_ours and isinstance(current(), SymbolicRecorder):
            if self._introspects:
                no_replay()
            body = with_symbolic_len(body)
        return body(*args, **given)  # type: ignore[arg-type]

    def _convert(
        self, backend: Backend, inputs: list[Tensor], value: object, required: bool = False
    ) -> object:
        """What the body is to hold for an argument. An array is added to `inputs`."""
        if type(value) is not np.ndarray:
            if isinstance(value, (Traced, Memory)):
                raise TraceError(
                    f"{'sf.' * self._is_ours}{self._name} is a tensor op, which takes "
                    "whole arrays and cannot be traced. Call it outside the kernel or program, or "
                    "compose it from the lane-wise functions, sf.sum, sf.max, sf.dot and sf.mma"
                )
            if not required and _is_scalar(value):
                return value
        array = adopt(value) if required else adopt_if_array(value)
        if array is None:
            return value
        inputs.append(array)
        return backend.expose(array)

    def _deliver(
        self, backend: Backend, convert: Callable[[NDArray], object], result: Any
    ) -> object:
        if type(result) is not np.ndarray:
            if isinstance(result, ScalarProxy):
                return result
            if _is_scalar(result) or isinstance(result, Fragment) or has_cuda_interface(result):
                return result
            if not isinstance(result, np.ndarray):
                raise TypeError(
                    f"{self._name} returned a {type(result).__name__}; an op returns arrays or "
                    "numbers, alone or in a tuple, a list or a dict"
                )
            if isinstance(result, Proxy):
                result = adopt(result)
        if self._keep_0d and not result.ndim:
            return backend.expose(result)
        return backend.deliver(result, convert)

    def _fill(
        self,
        given: Arguments,
        positional: int,
        out_key: int | str,
        out: object,
        inputs: Sequence[Tensor],
    ) -> None:
        """Runs the body so that its results end up in `out`."""
        if isinstance(out, list) and any(adopt_if_array(x) is not None for x in out):
            raise TypeError("out must be one array or a tuple of arrays, not a list")
        several = isinstance(out, tuple)
        outs = [adopt_writable(x, "out") for x in (out if isinstance(out, tuple) else (out,))]
        layout.check_apart(outs)
        destinations = outs
        if self._takes_out:
            destinations = [_apart_from(inputs, array) for array in outs]
            exposed = tuple(map(current().expose, destinations))
            given[out_key] = exposed if several else exposed[0]
        returned = self._run(given, positional)
        if returned is None and self._takes_out:
            results = destinations
        elif isinstance(returned, dict):
            raise TypeError(f"{self._name} returned a dict, but out= needs results in a tuple")
        else:
            values = returned if isinstance(returned, (tuple, list)) else (returned,)
            results = [adopt(x) for x in values if x is not None]
        if len(results) != len(outs):
            raise ValueError(f"{self._name} has {len(results)} results, but out has {len(outs)}")
        for array, result in zip(outs, results, strict=True):
            layout.check_out(array, as_dtype(result.dtype), result.shape)
        moves = [
            (array, _apart_from([other for other in outs if other is not array], result))
            for array, result in zip(outs, results, strict=True)
            if not (result is array or layout.same_elements(result, array))
        ]
        for array, result in moves:
            astype(result, array.dtype, out=array)


def _is_scalar(value: object) -> bool:
    return value is None or isinstance(value, (int, float, str, np.generic))


def _apart_from(others: Sequence[Tensor], array: Tensor) -> Tensor:
    """`array`, or a copy if it shares memory with any of the others."""
    if not any(layout.overlap(array, other) for other in others):
        return array
    copy = backend_for([array]).empty(array.shape, array.dtype)
    astype(array, array.dtype, out=copy)  # a launch, which a replay can repeat
    return copy


def _as_fragment(result: NDArray) -> object:
    return from_array(result) if result.ndim <= 2 and 0 < result.size <= MAX_LANES else result


class _Guarded:
    """A user's op. Its plans hold only while nothing that the body reads has changed."""

    def __init__(self, body: Callable[..., Any], arrays: Collection[str], keep_0d: bool) -> None:
        self._options = body, arrays, keep_0d
        self._captures: Captures | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # The options are the state, as a body that calls its own op is whole only by then.
        return object.__new__, (_Guarded,), {"_options": self._options, "_captures": None}

    def __call__(self, args: cache.Arguments, keywords: cache.Keywords) -> Any:
        captures = self._captures
        if captures is None or captures.changed():
            captures = self._renew()
        if not (captures.mutable or captures.has_effects):
            return cache.call(captures.number, False, self._in_python, args, keywords)
        no_replay()  # of an op that calls this one
        return cache.call(None, False, self._in_python, args, keywords)

    def _renew(self) -> Captures:
        captures = Captures(self._options[0], "the op")
        boundary = _Boundary(*self._options, captures.introspects)
        number = None if captures.mutable or captures.has_effects else captures.number
        self._in_python = cache.slow_path(number, False, boundary)
        self._captures = captures
        return captures


@overload
def op(
    function: Callable[..., Any], /, *, arrays: Collection[str] = (), keep_0d: bool = False
) -> Callable[..., Any]: ...
@overload
def op(
    *, arrays: Collection[str] = (), keep_0d: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...
def op(
    function: Callable[..., Any] | None = None,
    /,
    *,
    arrays: Collection[str] = (),
    keep_0d: bool = False,
) -> Any:
    """Makes a function a tensor op. Its body allocates with `sf.empty`, and launches.

    The body is given each array, of any library, as a NumPy array or a DeviceArray, and the caller
    gets results of the arguments' kind. The parameters that `arrays` names also take lists and
    numbers. A result without axes becomes a NumPy scalar, unless `keep_0d`.

    The op takes `out=`, and finishes it through Ctrl-C. A body with a parameter `out` writes there
    directly, by `sf.empty(..., out=out)`; any other has its result copied.

    Repeated calls are replayed without running the body, so it must have no other effect. One that
    touches elements through NumPy, or reads something mutable, runs every time.
    """
    names = (arrays,) if isinstance(arrays, str) else tuple(arrays)
    if function is None:
        return functools.partial(op, arrays=names, keep_0d=keep_0d)
    if not callable(function):
        raise TypeError(f"expected a function to make an op of, not {function!r}")
    boundary = _Boundary(function, names, keep_0d)
    wrapper: Any
    if is_library(function):  # nothing that it reads can change
        wrapper = cache.replayed(boundary)
        wrapper.__dict__.clear()
    else:
        call = _Guarded(function, names, keep_0d)

        def wrapper(*args: Any, **keywords: Any) -> Any:
            if DYNAMO in modules and dynamo.is_compiling():
                return dynamo.outside(wrapper, args, keywords)
            return call(args, keywords)

    functools.update_wrapper(wrapper, function, updated=())
    wrapper._python_function = function  # where Captures looks
    return wrapper
