"""Checks one function in several types and accumulators."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..interop.arrays import element_type
from ..ir.dtypes import BFLOAT16, BY_NUMPY, E4M3, E5M2, HALF
from ..runtime.fp_mode import default_arithmetic, in_default_mode
from .checking import check, on_host
from .reports.report import Report

Choice = tuple[str, str | None]
NARROW = tuple(dtype.numpy for dtype in (HALF, BFLOAT16, E4M3, E5M2))
HEADINGS = (
    "type",
    "accumulator",
    "max ulp",
    "mean ulp",
    "normwise",
    "new NaN/inf",
    "narrowing",
    "first finding",
)


class Comparison(Mapping[Choice, Report]):
    """A report for each (type, accumulator), by name or by type. It prints as one table."""

    def __init__(self, reports: dict[Choice, Report]) -> None:
        self._reports = reports

    def __getitem__(self, key: Any) -> Report:
        """`[dtype]` is short for `[dtype, None]`, the function's own accumulator."""
        dtype, accumulator = key if isinstance(key, tuple) else (key, None)
        return self._reports[_name(dtype), None if accumulator is None else _name(accumulator)]

    def __iter__(self) -> Iterator[Choice]:
        return iter(self._reports)

    def __len__(self) -> int:
        return len(self._reports)

    def __repr__(self) -> str:
        rows = [HEADINGS, *itertools.starmap(_row, self._reports.items())]
        columns = [
            [f"{cell:{side}{max(map(len, cells))}}" for cell in cells]
            for side, cells in zip("<<>>>>><", zip(*rows, strict=True), strict=True)
        ]
        return "\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))


@in_default_mode
def compare(
    function: Callable[..., Any],
    /,
    *inputs: Any,
    dtypes: Sequence[Any] = NARROW,
    accumulators: Sequence[Any] = (None,),
    keyword: str = "accumulate",
    **keywords: Any,
) -> Comparison:
    """Checks a function with its float arrays narrowed to each type, and with each accumulator.

    An accumulator is passed as the argument that `keyword` names; None passes nothing. Other
    keywords go to `check`.
    """
    for name, given in (("dtypes", dtypes), ("accumulators", accumulators)):
        if not isinstance(given, list | tuple) or not given:
            raise TypeError(f"{name} must be a list or tuple of one or more types, not {given!r}")
    types = [element_type(dtype) for dtype in dtypes]
    sums = [None if dtype is None else element_type(dtype) for dtype in accumulators]
    if others := [dtype for dtype in types if not dtype.is_float]:
        raise TypeError(f"compare is for float types, not {others[0]}")
    if "dtype" in keywords:
        raise TypeError("compare takes dtypes=, a list of types, and no dtype=")
    if keyword in keywords and any(sums):
        raise TypeError(f"give either accumulators= or {keyword}=, not both")
    inputs = tuple(map(on_host, inputs))
    if not any(map(_is_float_array, inputs)):
        raise TypeError("compare needs a NumPy array of floats to narrow among the inputs")
    with default_arithmetic():
        wide = [x.astype(float, copy=False) if _is_float_array(x) else x for x in inputs]
    reports = {}
    for dtype, accumulator in itertools.product(types, sums):
        chosen: dict[str, Any] = {keyword: accumulator.numpy.type} if accumulator else {}
        report = check(function, *wide, dtype=dtype.numpy, **chosen, **keywords)
        reports[dtype.name, accumulator.name if accumulator else None] = report
    return Comparison(reports)


def _is_float_array(x: Any) -> bool:
    dtype = BY_NUMPY.get(x.dtype) if isinstance(x, np.ndarray) else None
    return dtype is not None and dtype.is_float


def _name(dtype: Any) -> str:
    return dtype if isinstance(dtype, str) else element_type(dtype).name


def _row(choice: Choice, report: Report) -> tuple[str, ...]:
    loss, narrowing = report.narrowing, "-"
    if loss:
        spoiled = loss.new_nans + loss.new_infs
        narrowing = f"{spoiled:,} NaN/inf" if spoiled else f"{loss.normwise:.1e}"
    findings = (f"{f.kind} in {f.op}, {Path(f.file).name}:{f.line}" for f in report.findings)
    return (
        choice[0],
        choice[1] or "default",
        f"{report.max_ulp:.3g}",
        f"{report.mean_ulp:.3g}",
        f"{report.normwise:.1e}",
        f"{report.new_nans + report.new_infs:,}",
        narrowing,
        next(findings, "-"),
    )
