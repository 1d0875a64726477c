"""What kernels and programs share: binding arguments, and one trace for each signature."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from sys import modules
from typing import Any, Generic, NamedTuple, SupportsIndex, TypeVar

import numpy as np

from ..backends import choice
from ..backends.base import Backend, Number, Tensor, Wrapper
from ..backends.collecting import Collector
from ..backends.layout import is_device
from ..interop.arrays import adopt
from ..interop.boundary import is_foreign
from ..ir.dtypes import BY_NUMPY, DType
from ..ir.dump import dump, fingerprint
from ..ir.nodes import Function, Shape
from ..ir.passes.lower import lower
from ..lang.fragments import Fragment, unwrap
from ..lang.origins import is_library
from ..lang.promotion import WEAK, narrow, plain
from ..lang.trace import Trace
from ..lang.traced import Traced
from ..replay import cache
from ..runtime import dynamo
from ..runtime.dynamo import DYNAMO
from ..runtime.fp_mode import default_arithmetic, default_mode
from ..targets import CPU_TARGETS, REFERENCE, TargetSpec
from . import pickling
from .captures import Captures
from .constants import Constants, Mutable, is_function
from .retracing import Retraces
from .scalars import ScalarChecks
from .source import annotated, target_named

Results = TypeVar("Results")

MOST_PASSING = 64
"""How many traces of mutable values, or of a user's functions, are kept. Each call may make one."""


class Kind(NamedTuple):
    """What a trace knows of one argument."""

    form: str  # "array", "fragment", "scalar" or "number", which is a Python scalar
    dtype: DType
    shape: Shape | int = ()  # of a fragment; for an array of a program, its number of axes


@dataclass
class Specialized(Generic[Results]):
    """A function traced for one signature."""

    function: Function
    scalars: ScalarChecks
    results: Results
    lengths: dict[tuple[int, int], int]  # that it has built in, by argument and axis
    target: TargetSpec | None = None  # the only one that it serves, if the function asked

    def serves(self, data: Sequence[Tensor], backend: Backend) -> bool:
        if self.target is not None and self.target is not backend.target:
            return False
        lengths = self.lengths.items()
        return not lengths or all(data[i].shape[axis] == n for (i, axis), n in lengths)


class _Tracing(Wrapper):
    """The backend while a function is traced. Its target is the one being compiled for."""

    def __init__(self, inner: Backend, compiling_for: Backend) -> None:
        super().__init__(inner)
        self._compiling_for = compiling_for
        self.answers: set[TargetSpec] = set()

    @property
    def target(self) -> TargetSpec:
        self.answers.add(target := self._compiling_for.target)
        return target


class TracedFunction(Generic[Results]):
    """Positional parameters are run-time values. Keyword-only ones are fixed when tracing."""

    # These are kept out of `__dict__`, which holds what the user has put there, and is watched.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_arity",
        "_captures",
        "_constants",
        "_defaults",
        "_positional",
        "_python_function",
        "_required",
        "_retraces",
        "_run_time",
        "_signature",
        "_takes_functions",
        "_traces",
    )  # fmt: skip

    __name__: str
    __qualname__: str
    _ranked: bool  # whether the number of an array's axes is part of the signature

    @dynamo.untraced
    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"expected a function to trace, not {function!r}")
        self.__name__ = self.__qualname__ = type(function).__name__
        wrapper: Any = self
        functools.update_wrapper(wrapper, function, updated=())
        self.__qualname__ = self.__qualname__.removesuffix(pickling.SUFFIX)
        self._python_function = function
        self._captures: Captures | None = None
        self._traces: dict[Hashable, list[Specialized[Results]]] = {}
        self._retraces = Retraces(function, self.__name__)
        self._takes_functions = False
        self._read_signature()

    def _read_signature(self) -> None:
        self._signature = inspect.signature(self._python_function)
        parameters = self._signature.parameters.values()
        plain_call = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        self._arity = len(parameters) if plain_call else -1
        self._positional = sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
        self._defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        self._required = {
            n for n, value in self._defaults.items() if value is inspect.Parameter.empty
        }
        self._run_time = {p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD}

    def _current_captures(self) -> Captures:
        """Starts afresh if anything that the function reads has changed, its defaults included."""
        captures = self._captures
        changed = captures.changed() if captures else ""
        if captures is None or changed or len(captures.parts) > MOST_PASSING:
            self._read_signature()
            captures = Captures(self._python_function, self.__name__)
            self._traces, self._constants, self._captures = {}, Constants(captures), captures
            self._retraces.changed = changed
        return captures

    def __repr__(self) -> str:
        return f"<simdfrag {type(self).__name__.lower()} {self.__name__}{self._signature}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return pickling.reduce(self, self._constructor_args(), int(protocol))

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        pickling.restore(self, arguments)

    def _constructor_args(self) -> tuple[Any, ...]:
        return (self._python_function,)

    def _trace(
        self, kinds: Sequence[Kind | None], data: Sequence[Tensor], constants: dict[str, Any]
    ) -> Specialized[Results]:
        raise NotImplementedError

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """The Python path."""
        raise NotImplementedError

    def _replay(self, /, *args: Any, **kwargs: Any) -> Any:
        """`_call`, or its replay. Pickles of `program[grid]` name this method."""
        if DYNAMO in modules and dynamo.is_compiling():
            return dynamo.outside(TracedFunction._replay, (self, *args), kwargs)
        if kwargs and self._takes_functions:
            return self._replay_with_functions(args, kwargs)
        captures = self._captures
        number = (
            None if captures is None or captures.mutable or captures.changed() else captures.number
        )
        return cache.call(number, True, self._call, args, kwargs)

    def _replay_with_functions(self, args: cache.Arguments, kwargs: dict[str, Any]) -> Any:
        """A signature cannot hold a function, so those pick the number of the plans instead."""
        functions = {name: kwargs.pop(name) for name in [*kwargs] if is_function(kwargs[name])}
        call = functools.partial(self._call, **functions)
        return cache.call(self._constants.number(functions), True, call, args, kwargs)

    def _call_foreign(
        self, args: Sequence[Any], keywords: dict[str, Any], constants: dict[str, Any]
    ) -> Any:
        """`_replay` on views of other libraries' arrays. `constants` stay as they are."""
        captures = self._captures
        number = None if captures is None or captures.mutable else captures.number
        return cache.call_foreign(number, True, self._call, args, keywords, constants)

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Sequence[Any], Any]:
        self._current_captures()
        if len(args) == self._positional and kwargs.keys() <= self._defaults.keys():
            constants = {**self._defaults, **kwargs}
            if self._required <= kwargs.keys():
                return args, constants
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.__name__}(): {error}") from None
        bound.apply_defaults()
        return bound.args, bound.kwargs

    def _is_foreign(self, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Whether a run-time argument is another library's array."""
        named = [x for name, x in kwargs.items() if name in self._run_time] if kwargs else ()
        return is_foreign(args) or is_foreign(named)

    def _specialize(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        outs: Sequence[Tensor] = (),
        target: TargetSpec | None = None,
    ) -> tuple[Specialized[Results], list[Tensor], Backend]:
        """The trace for a call, its run-time arguments but None as arrays, and its backend.

        With a `target`, the trace is for that one, which need not run here.
        """
        if kwargs or len(args) != self._arity:
            args, kwargs = self._bind(args, kwargs)
        return self._specialize_bound(args, kwargs, outs, target)

    def _specialize_bound(
        self,
        args: Sequence[Any],
        constants: dict[str, Any],
        outs: Sequence[Tensor] = (),
        target: TargetSpec | None = None,
    ) -> tuple[Specialized[Results], list[Tensor], Backend]:
        data: list[Tensor] = []
        kinds = [self._classify(arg, data) for arg in args]
        backend = choice.backend_for([*data, *outs]) if target is None else Collector(target)
        mutable = self._current_captures().mutable
        try:
            keys = () if mutable else [*map(self._constants.key, constants.values(), constants)]
        except Mutable as reason:
            mutable, keys = str(reason), ()
        if mutable:
            return self._trace_again(backend, kinds, data, constants, mutable), data, backend
        variants = self._traces.setdefault((*kinds, *constants, *keys), [])
        for variant in variants:
            if variant.serves(data, backend):
                self._retraces.streak = 0
                return variant, data, backend
        variants.append(variant := self._trace_for(backend, kinds, data, constants))
        if any(map(is_function, constants.values())):
            self._takes_functions = not is_library(self._python_function)
        named = dict(zip(constants, keys, strict=True))
        self._retraces.note_kept((backend.target.name, *kinds), named)
        return variant, data, backend

    def _trace_again(
        self,
        backend: Backend,
        kinds: Sequence[Kind | None],
        data: Sequence[Tensor],
        constants: dict[str, Any],
        reason: str,
    ) -> Specialized[Results]:
        """A trace for this call alone. It shares the compiled code of an earlier one like it."""
        choice.no_replay()
        fresh = self._trace_for(backend, kinds, data, constants)
        function = fresh.function
        lines = (node.loc for node in function.nodes())
        key = fingerprint(function), repr([*function.literals.values()]), *lines
        if len(self._traces) > MOST_PASSING:
            self._traces.clear()
        fresh.function = self._traces.setdefault(key, [fresh])[0].function
        self._retraces.note_mutable(reason)
        return fresh

    def _trace_for(
        self,
        backend: Backend,
        kinds: Sequence[Kind | None],
        data: Sequence[Tensor],
        constants: dict[str, Any],
    ) -> Specialized[Results]:
        choice.current().before_trace()
        with default_mode(), choice.using(tracing := _Tracing(choice.current(), backend)):
            variant = self._trace(kinds, data, constants)
        variant.target = next(iter(tracing.answers), None)
        self._retraces.note_birth(variant.function, data, backend.target)
        return variant

    def _classify(self, arg: Any, data: list[Tensor]) -> Kind | None:
        form = "array"
        if type(arg) is not np.ndarray or arg.dtype not in BY_NUMPY:
            arg = plain(arg)
            if arg is None:
                return None
            if type(arg) in WEAK:
                dtype = WEAK[type(arg)]
                held = np.array(arg) if type(arg) is float else narrow(arg, dtype)
                data.append(Number.of(arg, held, dtype))
                return Kind("number", dtype)
            if isinstance(arg, Fragment):
                data.append(unwrap(arg))
                return Kind("fragment", arg._type, arg.shape)
            form = "scalar" if isinstance(arg, np.generic) else form
            arg = adopt(arg)
        data.append(arg)
        if not (self._ranked or arg.ndim or is_device(arg)):
            form = "scalar"
        return _kind(form, arg.dtype, arg.ndim if self._ranked else 0)

    def source(self, *args: Any, target: str | None = None, **kwargs: Any) -> str:
        """The code generated for these arguments, with the Python lines as comments.

        `target` need not run on this machine, and may be a CUDA architecture such as "sm_60".
        The default is the one that the call would use.
        """
        if target is None:
            record = self._specialize(args, kwargs)[2].target
            record = CPU_TARGETS["scalar"] if record is REFERENCE else record
        else:
            record = target_named(target)
        return annotated(self._specialize(args, kwargs, target=record)[0].function, record)

    def ir(self, *args: Any, lowered: bool = False, **kwargs: Any) -> str:
        """The IR for these arguments: as traced, or `lowered` to primitives and simplified."""
        function = self._specialize(args, kwargs)[0].function
        with default_arithmetic():
            return dump(lower(function) if lowered else function)


@functools.cache
def _kind(form: str, dtype: np.dtype[Any], rank: int) -> Kind:
    return Kind(form, BY_NUMPY[dtype], rank)


def scalar_param(trace: Trace, kind: Kind) -> Traced:
    return Traced(trace, trace.param("param", kind.dtype, ()), weak=kind.form == "number")
