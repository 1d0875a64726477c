"""Which arguments of a sweep's function are drawn, which are given, and which it stores to."""

from __future__ import annotations

import inspect
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ...interop.arrays import as_array
from ...ir.dtypes import DType, NDArray
from ...ir.nodes import Shape
from ...jit.kernel import Kernel
from ...jit.program import Program
from ..checking import call_of
from ..shadow.losses import gap
from ..subjects.base import Call, parameter_names, traced_function
from . import domains

CALLS = 128
_NEEDS_RANGES = "sweep needs a (low, high) range for each argument"
_GIVE_SHAPE = "Pass shape= to sweep it on whole arrays"


def check_count(name: str, value: object) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return int(value)


class Arguments:
    """Beside the ranges, a program or a call on whole arrays may have arguments that stay fixed."""

    def __init__(
        self,
        function: Callable[..., object],
        given: Sequence[object],
        keywords: Mapping[str, object],
        dtype: DType,
        reference: Callable[..., object] | None,
    ) -> None:
        traced, options = traced_function(function), {**keywords}
        signature = inspect.signature(traced)
        self._program = traced if isinstance(traced, Program) else None
        shape = None if "shape" in signature.parameters else options.pop("shape", None)
        self.calls = check_count("calls", CALLS if shape is None else options.pop("calls", CALLS))
        only_ranges = shape is None and not self._program
        self._places = [
            i for i, x in enumerate(given) if only_ranges or isinstance(x, tuple | list)
        ]
        self.dtype, self._reference = dtype, reference
        if not self._places and (given or shape is not None):
            raise TypeError(f"{_NEEDS_RANGES} that it is to draw")
        if not (given or dtype.is_narrow):
            raise ValueError(
                f"{dtype} has too many values to try them all: give a (low, high) range"
            )
        self._call = call_of(function, given or [None], options)
        self._missing = self._count_missing(signature)
        self.ranges = [domains.fitted(given[i], dtype) for i in self._places]
        self._places = self._places or [0]
        self.shapes = () if shape is None else _shapes(shape, len(self.ranges))
        names = parameter_names(self._call)
        self.names = tuple(names[i] for i in self._places) if names else ()

    def _count_missing(self, signature: inspect.Signature) -> int:
        """A program's last arguments may be left out, if it only stores to them."""
        inputs, keywords = self._call.inputs, self._call.keywords
        required = [
            p
            for p in signature.parameters.values()
            if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty and p.name not in keywords
        ]
        missing = max(len(required) - len(inputs), 0) if self._program else 0
        try:
            signature.bind(*inputs, *[None] * missing, **keywords)
        except TypeError as error:
            raise TypeError(f"{_NEEDS_RANGES}: {error}") from None
        return missing

    def call(self, drawn: Sequence[NDArray]) -> Call:
        inputs, reference = [*self._call.inputs], self._reference
        for place, array in zip(self._places, drawn, strict=True):
            inputs[place] = array
        count = len(inputs)
        inputs += (np.zeros_like(drawn[0]) for _ in range(self._missing))
        call = self._call._replace(inputs=inputs)
        if self._missing:
            self._check_only_stored(call)
        return call._replace(reference=reference and (lambda *wide: reference(*wide[:count])))

    def _check_only_stored(self, call: Call) -> None:
        assert self._program
        function = self._program._specialize(call.inputs, {**call.keywords})[0].function
        names = [
            n for n, x in zip(parameter_names(call), call.inputs, strict=True) if x is not None
        ]
        for place in range(len(names) - self._missing, len(names)):
            if place not in function.written:
                raise TypeError(f"{_NEEDS_RANGES} that is not stored to: {names[place]!r} has none")

    def check_lanewise(self, drawn: Sequence[NDArray], rng: np.random.Generator) -> None:
        """By experiment: with the inputs in another order, the results must be in that order."""
        if isinstance(self._call.function, Kernel):
            return
        order = rng.permutation(count := len(drawn[0]))
        results, shuffled = (
            self._results([x[o] for x in drawn]) for o in (np.arange(count), order)
        )
        if any(result.shape != (count,) for result in results):
            raise TypeError(
                f"sweep needs a lane-wise function, with one result for each input. {_GIVE_SHAPE}"
            )
        pairs = zip(results, shuffled, strict=True)
        if any(gap(a[order].astype(float), b.astype(float)).any() for a, b in pairs):
            covers = f", or its grid does not cover all {count:,} of them" * bool(self._program)
            raise TypeError(
                "the results depend on the order of the inputs, so the function is not "
                f"lane-wise{covers}. {_GIVE_SHAPE}"
            )

    def _results(self, drawn: Sequence[NDArray]) -> list[NDArray]:
        call = self.call(drawn)
        args = [x.copy() if isinstance(x, np.ndarray) else x for x in call.inputs]
        returned = call.function(*args, **call.keywords)
        if self._program:
            given = [x for x in args if x is not None]
            written = self._program._specialize(args, {**call.keywords})[0].function.written
            returned = tuple(given[i] for i in written)
        return [*map(as_array, returned if isinstance(returned, tuple) else (returned,))]


def _shapes(given: object, count: int) -> tuple[Shape, ...]:
    """One shape serves all ranges."""
    several = given if isinstance(given, tuple | list) else [given]
    if not any(isinstance(x, tuple | list) for x in several):
        several = [several] * count
    try:
        shapes = tuple(tuple(map(operator.index, np.asarray(shape).flat)) for shape in several)
    except TypeError:
        raise TypeError(f"shape= takes a shape, or one for each range, not {given!r}") from None
    if len(shapes) != count or any(min(shape, default=1) < 1 for shape in shapes):
        raise ValueError(f"shape= needs positive lengths for each of {count} ranges, not {given!r}")
    return shapes
