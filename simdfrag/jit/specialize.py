"""What kernels and programs share: binding arguments, and one trace for each signature."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, SupportsIndex, TypeVar, cast

import numpy as np

from ..backends.cpu import loader
from ..interop import boundary
from ..ir.dtypes import BY_NUMPY, DType, NDArray
from ..ir.dump import dump, fingerprint
from ..ir.nodes import Function, Shape
from ..ir.passes.lower import lower
from ..lang.fragments import Fragment, unwrap
from ..lang.promotion import WEAK, narrow, plain
from ..lang.trace import Trace
from ..lang.traced import Traced
from ..runtime.arrays import adopt, is_device
from ..runtime.reference import default_arithmetic
from ..runtime.tape import refuse, taping
from ..runtime.targets import REFERENCE, current_target
from . import pickling
from .captures import Captures, frozen
from .scalars import ScalarChecks

Runner = TypeVar("Runner")


class Kind(NamedTuple):
    """What a trace knows of one argument."""

    form: str  # "array", "fragment", "scalar" or "number", which is a Python scalar
    dtype: DType
    shape: Shape | int = ()  # of a fragment; for an array of a program, its number of axes


@dataclass
class Specialized(Generic[Runner]):
    """A function traced for one signature."""

    function: Function
    runner: Runner
    scalars: ScalarChecks
    guards: dict[tuple[int, int], int]
    results: Any = None


class TracedFunction(Generic[Runner]):
    """Positional parameters are run-time values. Keyword-only ones are fixed when tracing."""

    __name__: str
    __qualname__: str
    _ranked: bool  # whether the number of an array's axes is part of the signature

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"expected a function to trace, not {function!r}")
        self.__name__ = self.__qualname__ = type(function).__name__
        wrapper: Any = self
        functools.update_wrapper(wrapper, function, updated=())
        self.__qualname__ = self.__qualname__.removesuffix(pickling.SUFFIX)
        self._python_function = function
        self._captures: Captures | None = None
        self._traces: dict[Hashable, list[Specialized[Runner]]] = {}
        self._read_signature()

    def _read_signature(self) -> None:
        self._signature = inspect.signature(self._python_function)
        parameters = self._signature.parameters.values()
        plain_call = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        self._arity = len(parameters) if plain_call else -1
        self._positional = sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
        self._defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        self._run_time = {p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD}

    def _current_captures(self) -> Captures:
        """Starts afresh if anything that the function reads has changed, its defaults included."""
        captures = self._captures
        if captures is None or captures.changed():
            self._read_signature()
            captures = Captures(self._python_function)
            self._traces, self._captures = {}, captures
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
        self, kinds: Sequence[Kind | None], data: Sequence[NDArray], constants: dict[str, Any]
    ) -> Specialized[Runner]:
        raise NotImplementedError

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Sequence[Any], Any]:
        self._current_captures()
        if len(args) == self._positional and kwargs.keys() <= self._defaults.keys():
            constants = {**self._defaults, **kwargs}
            if not any(value is inspect.Parameter.empty for value in constants.values()):
                return args, constants
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.__name__}(): {error}") from None
        bound.apply_defaults()
        return bound.args, bound.kwargs

    def _has_tensors(self, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Whether a run-time value is a CPU tensor. Keyword-only arguments stay as they are."""
        named = [x for name, x in kwargs.items() if name in self._run_time] if kwargs else ()
        return boundary.is_foreign(args) or boundary.is_foreign(named)

    def _specialize(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Specialized[Runner], list[NDArray]]:
        """The trace for a call, and its run-time arguments as arrays. None is left out."""
        constants = kwargs
        if kwargs or len(args) != self._arity:
            args, constants = self._bind(args, kwargs)
        data: list[NDArray] = []
        kinds = [self._classify(arg, data) for arg in args]
        captures = self._current_captures()
        fixed: list[Any] = [frozen(value) for value in constants.values()]
        fresh = None
        if None in fixed:
            refuse()
        if captures.mutable or None in fixed:
            fresh = self._trace(kinds, data, constants)
            fixed = [fingerprint(fresh.function), repr(fresh.results)]
        variants = self._traces.setdefault((*kinds, *constants, *fixed), [])
        for variant in variants:
            if all(data[i].shape[axis] == n for (i, axis), n in variant.guards.items()):
                return variant, data
        variant = fresh or self._trace(kinds, data, constants)
        variants.append(variant)
        return variant, data

    def _classify(self, arg: Any, data: list[NDArray]) -> Kind | None:
        form = "array"
        if type(arg) is not np.ndarray or arg.dtype not in BY_NUMPY:
            arg = plain(arg)
            if arg is None:
                return None
            if type(arg) in WEAK:
                data.append(np.array(arg) if type(arg) is float else narrow(arg, WEAK[type(arg)]))
                if tape := taping.get():
                    tape.converted(arg, data[-1])
                return Kind("number", WEAK[type(arg)])
            if isinstance(arg, Fragment):
                data.append(unwrap(arg))
                return Kind("fragment", arg._type, arg.shape)
            form = "scalar" if isinstance(arg, np.generic) or _stands_for_scalar(arg) else form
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
        variant, data = self._specialize(args, kwargs)
        if target is None:
            cards = (f"sm_{x._place.device.arch}" for x in filter(is_device, cast(Any, data)))
            target = next(cards, "scalar" if current_target() == REFERENCE else current_target())
        return loader.source_text(variant.function, target)

    def ir(self, *args: Any, lowered: bool = False, **kwargs: Any) -> str:
        """The IR for these arguments: as traced, or `lowered` to primitives and simplified."""
        function = self._specialize(args, kwargs)[0].function
        with default_arithmetic():
            return dump(lower(function) if lowered else function)


def _stands_for_scalar(arg: Any) -> bool:
    """While a function is checked, a scalar result is an array without axes, to keep its shadow."""
    return hasattr(arg, "_is_shadowed") and not arg.ndim


@functools.cache
def _kind(form: str, dtype: np.dtype[Any], rank: int) -> Kind:
    return Kind(form, BY_NUMPY[dtype], rank)


def scalar_param(trace: Trace, kind: Kind) -> Traced:
    return Traced(trace, trace.param("param", kind.dtype, ()), weak=kind.form == "number")
