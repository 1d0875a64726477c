"""Checks one function in several types, accumulators and tensor cores."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from ..interop.arrays import element_type
from ..ir import tensor_cores as units
from ..ir.dtypes import BFLOAT16, BY_NUMPY, E4M3, E5M2, HALF
from ..lang import caller
from ..runtime.fp_mode import default_arithmetic, in_default_mode
from .checking import check, on_host
from .reports.report import Report
from .subjects.base import traced_function

Choice = tuple[str, str | None] | tuple[str, str | None, str | None]
NARROW = tuple(dtype.numpy for dtype in (HALF, BFLOAT16, E4M3, E5M2))
CHOICES = "type", "accumulator", "arithmetic"
FIGURES = "max ulp", "mean ulp", "normwise", "new NaN/inf", "narrowing"


class Comparison(Mapping[Choice, Report]):
    """A report for each (type, accumulator), by name or by type. It prints as one table.

    If tensor cores are compared, a key ends with the generation, or with None for the FMA chain.
    """

    _left_out: tuple[tuple[Choice, str], ...] = ()  # which an older pickle lacks

    def __init__(
        self, reports: dict[Choice, Report], left_out: Mapping[Choice, str] | None = None
    ) -> None:
        self._reports, self._left_out = reports, tuple((left_out or {}).items())

    @property
    def left_out(self) -> dict[Choice, str]:
        """The choices that a generation has no unit for, each with the reason."""
        return dict(self._left_out)

    def __getitem__(self, key: Any) -> Report:
        """A None may be left out, as in `[dtype]` and `[dtype, "hopper"]`."""
        names = [x if x is None else _name(x) for x in (key if isinstance(key, tuple) else (key,))]
        if len(names) == 2 and names[1] in units.GENERATIONS:
            names.insert(1, None)
        choice = cast(Choice, (*names, *[None] * (self._axes - len(names))))
        if choice in self.left_out:
            raise KeyError(self.left_out[choice])
        return self._reports[choice]

    @property
    def _axes(self) -> int:
        return max(map(len, self._reports), default=2)

    def __iter__(self) -> Iterator[Choice]:
        return iter(self._reports)

    def __len__(self) -> int:
        return len(self._reports)

    def __repr__(self) -> str:
        headings = *CHOICES[: self._axes], *FIGURES, "first finding"
        rows = [headings, *itertools.starmap(_row, self._reports.items())]
        sides = "<" * self._axes + ">" * len(FIGURES) + "<"
        columns = [
            [f"{cell:{side}{max(map(len, cells))}}" for cell in cells]
            for side, cells in zip(sides, zip(*rows, strict=True), strict=True)
        ]
        lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
        reasons = dict.fromkeys(reason.partition(";")[0] for reason in self.left_out.values())
        return "\n".join([*lines, *(f"Left out: {reason}" for reason in reasons)])


@in_default_mode
def compare(
    function: Callable[..., Any],
    /,
    *inputs: Any,
    dtypes: Sequence[Any] = NARROW,
    accumulators: Sequence[Any] = (None,),
    keyword: str = "accumulate",
    tensor_cores: Sequence[str] | Literal["all"] | None = None,
    **keywords: Any,
) -> Comparison:
    """Checks a function with its float arrays narrowed to each type, and with each accumulator.

    An accumulator is passed as the argument that `keyword` names; None passes nothing. With
    `tensor_cores`, a list of generations or "all", each is passed as `tensor_core=`, after None for
    the FMA chain; one that lacks the types goes to `left_out`. Other keywords go to `check`.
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
    arithmetics = _arithmetics(function, tensor_cores, keywords)
    inputs = tuple(map(on_host, inputs))
    if not any(map(_is_float_array, inputs)):
        raise TypeError("compare needs a NumPy array of floats to narrow among the inputs")
    with default_arithmetic():
        wide = [x.astype(float, copy=False) if _is_float_array(x) else x for x in inputs]
    reports, left_out = dict[Choice, Report](), dict[Choice, str]()
    for dtype, accumulator, arithmetic in itertools.product(types, sums, arithmetics):
        chosen: dict[str, Any] = {keyword: accumulator.numpy.type} if accumulator else {}
        chosen |= arithmetic
        names = dtype.name, accumulator.name if accumulator else None, *arithmetic.values()
        choice = cast(Choice, names)
        try:
            reports[choice] = check(function, *wide, dtype=dtype.numpy, **chosen, **keywords)
        except TypeError as error:
            # Only the call can tell, as the function may multiply other types than it is given.
            if not arithmetic.get("tensor_core") or caller.raised_at(error).file != units.__file__:
                raise
            left_out[choice] = str(error)
    return Comparison(reports, left_out)


def _arithmetics(
    function: Callable[..., object], tensor_cores: object, keywords: Mapping[str, object]
) -> list[dict[str, str | None]]:
    """The keywords that choose each."""
    single = keywords.get("tensor_core")
    if isinstance(single, list | tuple) or single == "all":
        raise TypeError(f"tensor_core= goes to the function; compare takes tensor_cores={single!r}")
    if tensor_cores is None:
        return [{}]
    if "tensor_core" in keywords:
        raise TypeError("give either tensor_cores= or tensor_core=, not both")
    names = [*units.GENERATIONS] if tensor_cores == "all" else tensor_cores
    if not isinstance(names, list | tuple) or not names:
        raise TypeError(
            f'tensor_cores must be "all", or a list or tuple of generations, not {tensor_cores!r}'
        )
    if unknown := [name for name in names if name not in (None, *units.GENERATIONS)]:
        raise ValueError(f"tensor_cores are among {[*units.GENERATIONS]}, not {unknown[0]!r}")
    try:
        inspect.signature(traced_function(function)).bind_partial(tensor_core=None)
    except TypeError:
        raise TypeError("to compare tensor cores, the function must take tensor_core=") from None
    except ValueError:  # some built-in functions have no signature
        pass
    return [{"tensor_core": name} for name in dict.fromkeys([None, *names])]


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
        *(generation or "FMA chain" for generation in choice[2:]),
        f"{report.max_ulp:.3g}",
        f"{report.mean_ulp:.3g}",
        f"{report.normwise:.1e}",
        f"{report.new_nans + report.new_infs:,}",
        narrowing,
        next(findings, "-"),
    )
