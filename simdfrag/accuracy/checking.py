"""Runs a function on the real target and with a float64 shadow, and compares the two."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backends import choice
from ..backends.base import Wrapper
from ..backends.choice import current_target
from ..backends.layout import blocks
from ..interop.arrays import as_array, element_type, to_host
from ..interop.boundary import ForeignCall, is_foreign
from ..ir.dtypes import FLOAT64, DType, NDArray, as_dtype
from ..ir.nodes import Location, Shape
from ..ir.rounding import cast, spacing
from ..jit.kernel import Kernel
from ..lang.math import astype
from ..lang.value import as_numpy
from ..runtime.fp_mode import default_arithmetic, in_default_mode
from .reports.report import Report
from .reports.results import Element, Errors, Finding
from .shadow.blame import KIND_COUNT, KIND_NAMES, Shadow, gap
from .shadow.session import Session, private, results_of
from .tally import Describe, Tally
from .ulps import ulp_error

BLOCK = 1 << 15
"""A kernel over arrays is checked this many elements at a time, so memory does not grow."""


@in_default_mode
def check(
    function: Callable[..., Any],
    /,
    *inputs: Any,
    reference: Any = None,
    dtype: Any = None,
    progress: Callable[[int, int], object] | None = None,
    **keywords: Any,
) -> Report:
    """Measures `function(*inputs)` against float64, and names the lines that lose accuracy.

    `function` is a kernel, `program[grid]`, or a plain function of simdfrag ops and operators.
    float64 arrays are first narrowed to `dtype`, or to half, and that loss is reported apart.
    `reference` replaces the float64 shadow as the truth: a function of the inputs as float64, or
    its results. `progress(done, total)` is called along the way. The inputs are not changed.
    """
    if "out" in keywords:
        raise TypeError("check compares the values that a function returns, so it takes no out=")
    if not callable(function):
        raise TypeError(f"check takes a function to run, not {type(function).__name__}")
    narrow = element_type(np.float16 if dtype is None else dtype)
    if not narrow.is_float:
        raise TypeError(f"the dtype to narrow inputs to must be a float type, not {narrow}")
    hosted = [*map(on_host, inputs)]
    arrays = [x for x in hosted if isinstance(x, np.ndarray)]
    if dtype is not None and _takes_dtype(function) and all(x.dtype != np.float64 for x in arrays):
        raise TypeError(
            "the dtype of check narrows float64 inputs, and there are none. To give the function "
            "its own dtype, check functools.partial(function, dtype=...)"
        )
    expected, shape = max((x.size for x in arrays), default=1), None
    if isinstance(function, Kernel) and arrays and (reference is None or callable(reference)):
        shape = np.broadcast_shapes(*(x.shape for x in arrays))
        expected = math.prod(shape)
    comparison, done = _Comparison(function, keywords, reference, narrow, expected), 0
    for piece in _pieces(hosted, shape):
        comparison.add(piece)
        done += expected if shape is None else math.prod(piece.shape)
        if progress:
            progress(done, expected)
    return comparison.report()


def _takes_dtype(function: Callable[..., Any]) -> bool:
    try:
        return "dtype" in inspect.signature(function).parameters
    except ValueError:  # some built-in functions have no signature
        return False


def on_host(value: Any) -> Any:
    """An input as a NumPy array if it is a list or an array of any library; else as it is."""
    value = to_host(value)
    if isinstance(value, tuple):
        return ForeignCall().inward(value) if is_foreign(value) else value
    return as_array(value) if isinstance(value, list) else as_numpy(value)


class _NumPyResults(Wrapper):
    """The real run gets the kind of array that the shadowed one does, so both take one path."""

    numpy_results = True


class _Piece(NamedTuple):
    inputs: list[Any]
    origin: Shape  # the index of its first element in the full arrays
    shape: Shape


def _pieces(inputs: list[Any], shape: Shape | None) -> Iterator[_Piece]:
    if shape is None or math.prod(shape) <= BLOCK:
        yield _Piece(inputs, (), shape or ())
        return
    broadcast = [
        np.broadcast_to(x, shape) if isinstance(x, np.ndarray) and x.ndim else x for x in inputs
    ]
    for block in blocks(shape, BLOCK):
        window = tuple(part if isinstance(part, slice) else slice(part, part + 1) for part in block)
        parts = [x[window] if isinstance(x, np.ndarray) and x.ndim else x for x in broadcast]
        size = np.broadcast_to(0, shape)[window].shape
        yield _Piece(parts, tuple(part.start for part in window), size)


class _Comparison:
    """What the pieces of one check add up to."""

    def __init__(
        self,
        function: Callable[..., Any],
        keywords: dict[str, Any],
        reference: Any,
        narrow: DType,
        expected: int,
    ) -> None:
        self._function, self._keywords = function, keywords
        self._reference, self._narrow, self._expected = reference, narrow, expected
        self._session = Session()
        self._errors = Tally(expected)
        self._narrowing: Tally | None = None
        self._blamed: dict[tuple[Location, str, str], tuple[int, Element]] = {}
        self._dtypes: tuple[str, ...] = ()

    def add(self, piece: _Piece) -> None:
        originals = [x if self._is_narrowed(x) else None for x in piece.inputs]
        inputs = [astype(x, self._narrow) if self._is_narrowed(x) else x for x in piece.inputs]
        args = [private(x) for x in inputs]
        # NumPy's warnings are left out, as the report says it better.
        with default_arithmetic(), choice.using(_NumPyResults(choice.current())):
            returned = self._function(*args, **self._keywords)
        # After a kernel's first block has named its lines, only spoiled elements are searched.
        sparing = isinstance(self._function, Kernel) and bool(self._session.sites)
        session = Session(blaming=False) if sparing else self._session
        shadows, written = session.run(self._function, inputs, self._keywords)
        actual = results_of(returned, args, written)
        truth = self._truth(inputs, shadows)
        self._dtypes = tuple(as_dtype(result.dtype).name for result in actual)
        shown = [None if i in written else x for i, x in enumerate(inputs)]
        with default_arithmetic():
            for output, (got, exact, shadow) in enumerate(zip(actual, truth, shadows, strict=True)):
                ulps = np.asarray(ulp_error(got, exact))
                describe = _describer(output, got, exact, ulps, shown, piece.origin)
                self._errors.add(got.ravel(), exact.astype(float).ravel(), ulps.ravel(), describe)
                spoiled = ulps > 1
                if sparing:
                    tags = self._tags_of(inputs, spoiled, output)
                else:
                    tags = np.broadcast_to(shadow.tag, got.shape)[spoiled]
                self._blame(np.flatnonzero(spoiled), tags, ulps.ravel(), describe)
        if any(original is not None for original in originals):
            if callable(self._reference):
                ideal = self._truth(piece.inputs, shadows)
            else:
                ideal = [
                    s.wide
                    for s in Session(blaming=False).run(
                        self._function, inputs, self._keywords, originals
                    )[0]
                ]
                truth = [s.wide for s in shadows]
            self._add_narrowing(piece, actual, truth, ideal)

    def _is_narrowed(self, x: Any) -> bool:
        is_wide = isinstance(x, np.ndarray) and x.ndim > 0 and x.dtype == np.float64
        return is_wide and self._narrow is not FLOAT64

    def _truth(self, inputs: Sequence[Any], shadows: Sequence[Shadow]) -> list[NDArray]:
        if self._reference is None:
            return [_as_truth(shadow) for shadow in shadows]
        given = self._reference
        if callable(given):
            given = given(*map(_widened, inputs))
        truth = [as_array(x) for x in (given if isinstance(given, tuple) else (given,))]
        shapes, wanted = [x.shape for x in truth], [shadow.value.shape for shadow in shadows]
        if shapes != wanted:
            raise ValueError(
                f"the reference has the shapes {shapes}, but the results have {wanted}"
            )
        return truth

    def _add_narrowing(
        self, piece: _Piece, actual: list[NDArray], after: list[NDArray], before: list[NDArray]
    ) -> None:
        self._narrowing = self._narrowing or Tally(self._expected)
        with default_arithmetic():
            for output, (got, moved, exact) in enumerate(zip(actual, after, before, strict=True)):
                dtype, moved, exact = as_dtype(got.dtype), moved.astype(float), exact.astype(float)
                in_range = np.clip(np.nan_to_num(exact), dtype.lowest, dtype.highest)
                ulps = np.asarray(
                    gap(moved, exact) / (spacing(in_range, dtype) if dtype.is_float else 1)
                )
                describe = _describer(output, moved, exact, ulps, piece.inputs, piece.origin)
                nearest = cast(moved, dtype).ravel()
                self._narrowing.add(
                    nearest,
                    exact.ravel(),
                    ulps.ravel(),
                    describe,
                    distance=gap(moved, exact).ravel(),
                )

    def _tags_of(self, inputs: Sequence[Any], spoiled: NDArray, output: int) -> NDArray:
        picked = [x[spoiled] if isinstance(x, np.ndarray) and x.ndim else x for x in inputs]
        shadow = self._session.run(self._function, picked, self._keywords)[0][output]
        return np.broadcast_to(shadow.tag, shadow.value.shape)

    def _blame(self, spoiled: NDArray, tags: NDArray, ulps: NDArray, describe: Describe) -> None:
        sites = list(self._session.sites)
        for tag in np.unique(tags[tags >= KIND_COUNT]).tolist():
            places = spoiled[tags == tag]
            site, kind = divmod(tag, KIND_COUNT)
            worst = describe(places[ulps[places].argmax()])
            cause = sites[site - 1].loc, sites[site - 1].op, KIND_NAMES[kind]
            count, example = self._blamed.get(cause, (0, worst))
            example = worst if worst.ulp > example.ulp else example
            self._blamed[cause] = count + len(places), example

    def report(self) -> Report:
        found = [
            Finding(kind, op, loc.file, loc.line, loc.text, count, example)
            for (loc, op, kind), (count, example) in self._blamed.items()
        ]
        found.sort(key=lambda finding: (-finding.example.ulp, -finding.count))
        launched = self._function
        if isinstance(launched, functools.partial):  # `program[grid]` binds a method of the program
            launched = getattr(launched.func, "__self__", launched)
        return Report(
            **self._errors.fields(),
            name=getattr(launched, "__name__", type(launched).__name__),
            target=current_target(),
            dtypes=self._dtypes,
            findings=tuple(finding for finding in found if finding.kind != "rounding"),
            roundings=tuple(finding for finding in found if finding.kind == "rounding"),
            narrowing=Errors(**self._narrowing.fields()) if self._narrowing else None,
            sites=tuple(dict.fromkeys((loc.file, loc.line) for loc, *_ in self._session.sites)),
        )


def _as_truth(shadow: Shadow) -> NDArray:
    """The shadow's result. An integer that agrees with it is kept, as float64 may not hold it."""
    dtype, exact = as_dtype(shadow.value.dtype), np.broadcast_to(shadow.wide, shadow.value.shape)
    if dtype.is_float:
        return exact
    with default_arithmetic():
        return np.where(exact == shadow.value.astype(float), shadow.value, cast(exact, dtype))


def _widened(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    array = as_array(value)
    return array.astype(float if as_dtype(array.dtype).is_float else array.dtype)


def _describer(
    output: int, got: NDArray, exact: NDArray, ulps: NDArray, inputs: Sequence[Any], origin: Shape
) -> Describe:
    def lined_up(value: Any) -> NDArray | None:
        try:
            return np.broadcast_to(as_array(value), got.shape)
        except (TypeError, ValueError):
            return None

    arguments = [*map(lined_up, inputs)]
    offsets = (*origin, *[0] * got.ndim)

    def describe(place: int) -> Element:
        index = np.unravel_index(place, got.shape)
        values = tuple(None if x is None else x[index].item() for x in arguments)
        full_index = tuple(int(i) + offset for i, offset in zip(index, offsets, strict=False))
        return Element(
            output, full_index, got[index].item(), exact[index].item(), float(ulps[index]), values
        )

    return describe
