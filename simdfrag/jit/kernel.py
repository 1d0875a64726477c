"""`@sf.kernel`: a function of fragments, fused into one loop over arrays."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backends import lanewise
from ..backends.base import Tensor, unboxed
from ..interop.arrays import adopt_writable
from ..ir.dtypes import DType
from ..ir.nodes import EACH, Shape
from ..lang import trace as tracing
from ..lang.caller import TraceError
from ..lang.fragments import from_array
from ..lang.math import astype
from ..lang.memory import Memory, array_param, fragment_param
from ..lang.promotion import plain
from ..lang.trace import ONE_AT_A_TIME, NeedsLanes, Trace
from ..lang.traced import Traced, node_of
from ..lang.value import Value, is_scalar
from .converting.calls import in_place
from .debugging import running
from .debugging.eager import EagerTrace
from .debugging.running import Returned
from .program import parameter
from .scalars import ScalarChecks
from .specialize import Kind, Specialized, TracedFunction, scalar_param


class Results(NamedTuple):
    """What a kernel returns."""

    several: bool
    fragments: bool
    types: list[tuple[DType, Shape]]


class Kernel(TracedFunction[Results]):
    """A function that is traced once for each signature and compiled. See `sf.kernel`."""

    _ranked = False

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        if reserved := {"out"} & self._signature.parameters.keys():
            raise TypeError(f"{self.__name__} cannot name a parameter {reserved.pop()!r}: a kernel "
                            "returns its results, and the caller may pass out=")  # fmt: skip

    __call__ = TracedFunction._replay

    def _call(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if self._is_foreign((*args, out), kwargs):
            bound, constants = self._bind(args, kwargs) if kwargs else (args, kwargs)
            return self._call_foreign(bound, {} if out is None else {"out": out}, constants)
        if tracing.current.get() is not None or any(isinstance(arg, Traced) for arg in args):
            if out is not None:
                raise TraceError("out= is for arrays; in traced code, use the value returned")
            return in_place(self._python_function)(*args, **kwargs)
        given = () if out is None else out if isinstance(out, tuple) else (out,)
        outs = [None if x is None else adopt_writable(x, "out") for x in given]
        # With no element to run on, only a trace can tell the types of the results.
        if running.is_debugged(self._python_function) and not any(map(_is_empty, args)):
            return self._debug(args, kwargs, given)
        variant, data, backend = self._specialize(args, kwargs, [x for x in outs if x is not None])
        results, count = variant.results, len(variant.results.types)
        self._check_out(outs, count, results.fragments)
        if variant.function.results:
            variant.scalars.check(data)
            arrays = lanewise.run(backend, variant.function, data, outs)
        else:
            arrays = [backend.empty(shape, dtype.numpy) for dtype, shape in results.types]
            variant.scalars.check([*data, *arrays])
            backend.launch(variant.function, (1, 1, 1), [*data, *arrays])
        convert = from_array if results.fragments else unboxed
        values = [
            backend.deliver(array, convert) if own is None else own
            for array, own in zip(arrays, given or [None] * count, strict=True)
        ]
        return tuple(values) if results.several else values[0]

    def _debug(self, args: Sequence[Any], kwargs: dict[str, Any], outs: Sequence[Any]) -> Any:
        bound, constants = self._bind(args, kwargs)
        data: list[Tensor] = []
        kinds = [self._classify(arg, data) for arg in bound]
        forms = self._forms(kinds)

        def body(trace: EagerTrace) -> Returned:
            shapes = (lanes.shape for lanes in trace.arguments)
            return self._run(
                trace, [k and _lanes(trace, k, next(shapes)) for k in kinds], constants
            )

        run = running.run_on_arrays if "array" in forms else running.run_on_fragments
        several, arrays = run(self.__name__, body, data)
        self._check_out(outs, len(arrays), "fragment" in forms)
        convert = unboxed if "array" in forms else from_array
        values = [
            convert(array) if out is None else astype(array, array.dtype, out=out)
            for array, out in itertools.zip_longest(arrays, outs)
        ]
        return tuple(values) if several else values[0]

    def _check_out(self, outs: Sequence[object], count: int, fragments: bool) -> None:
        if outs and fragments:
            raise TypeError("fragments are immutable, so a call on fragments takes no out=")
        if outs and len(outs) != count:
            raise ValueError(f"{self.__name__} has {count} results, but out has {len(outs)}")

    def _forms(self, kinds: Sequence[Kind | None]) -> set[str]:
        forms = {kind.form for kind in kinds if kind}
        if {"array", "fragment"} <= forms:
            raise TypeError(
                f"{self.__name__} was given both fragments and arrays; "
                "convert the fragments with numpy.asarray"
            )
        return forms

    def _trace(
        self, kinds: Sequence[Kind | None], data: Sequence[Tensor], constants: dict[str, Any]
    ) -> Specialized[Results]:
        shapes = {kind.shape for kind in kinds if kind and kind.form == "fragment"}
        arrays = "array" in self._forms(kinds)
        if len(shapes) <= 1:
            try:
                return self._trace_lanewise(kinds, constants, fragments=bool(shapes))
            except NeedsLanes as need:
                if arrays:
                    raise TraceError(ONE_AT_A_TIME, need.loc) from None
        return self._trace_fragments(kinds, constants)

    def _trace_lanewise(
        self, kinds: Sequence[Kind | None], constants: dict[str, Any], fragments: bool
    ) -> Specialized[Results]:
        """The form that serves arrays of any shape, and fragments of any length."""
        trace = Trace(self.__name__, lanewise=True)

        def param(kind: Kind) -> Traced:
            if kind.form in ("array", "fragment"):
                return Traced(trace, trace.param("param", kind.dtype, (EACH,)))
            return scalar_param(trace, kind)

        with trace.recording():
            several, nodes = self._run(trace, [kind and param(kind) for kind in kinds], constants)
            if fragments and not all(node.shape for node in nodes):
                raise NeedsLanes  # a scalar result stays a scalar
            function = trace.finish([trace.broadcast(node, (EACH,)) for node in nodes])
        results = Results(several, fragments, [(node.dtype, ()) for node in nodes])
        lanewise.check_operands(function)
        return Specialized(function, ScalarChecks(trace), results, {})

    def _trace_fragments(
        self, kinds: Sequence[Kind | None], constants: dict[str, Any]
    ) -> Specialized[Results]:
        """The form for a kernel that works across lanes: a program of one instance."""
        trace = Trace(self.__name__)
        with trace.recording():
            several, nodes = self._run(
                trace, [kind and parameter(trace, kind) for kind in kinds], constants
            )
            for node in nodes:
                result = array_param(trace, node.dtype, len(node.shape))
                result.store((0,) * len(node.shape), Traced(trace, node), bounds_check=False)
        function = trace.finish()
        results = Results(several, True, [(node.dtype, node.shape) for node in nodes])
        return Specialized(function, ScalarChecks(trace), results, {})

    def _run(self, trace: Trace, args: Sequence[Any], constants: dict[str, Any]) -> Returned:
        returned = trace.call(in_place(self._python_function), *args, **constants)
        several = isinstance(returned, tuple | list)
        values = list(returned) if several else [returned]
        for value in values or [returned]:
            if isinstance(value, Memory) or not (
                isinstance(value, Value) or is_scalar(plain(value))
            ):
                raise TypeError(
                    f"{self.__name__} must return a value or a tuple of values, not {value!r}"
                )
        return several, [node_of(value) for value in values]


def _is_empty(arg: object) -> bool:
    return isinstance(arg, np.ndarray) and not arg.size


def _lanes(trace: Trace, kind: Kind, shape: Shape) -> Any:
    return fragment_param(trace, kind.dtype, shape) if shape else scalar_param(trace, kind)


def kernel(function: Callable[..., Any]) -> Kernel:
    """Makes a function a kernel: traced once for each signature, and compiled to one fused loop.

    Call it on fragments for a fragment, or on arrays of any shape and stride, which broadcast.
    `out=` takes an array, or a tuple for several results, and may overlap the inputs. Scalars are
    run-time values; keyword-only arguments are fixed when tracing.
    """
    return Kernel(function)
