"""Runs a kernel over its whole domain, or samples of it, to find where it is safe."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...interop.arrays import element_type
from ...ir.dtypes import NDArray
from ...runtime.fp_mode import default_arithmetic, in_default_mode
from ..checking import check
from ..reports.report import Report
from ..shadow.session import exact_results
from ..ulps import ulp_error
from . import domains, regions
from .domains import Range

SHOWN = 8


@dataclass(frozen=True, repr=False)
class Sweep:
    """A kernel's error over a domain, and the part of it where the error is within a bound."""

    report: Report
    dtype: str
    max_ulp: float
    """The bound."""
    exhaustive: bool
    """Whether every input was run. If not, `safe` says nothing of those between the samples."""
    count: int
    """How many inputs were run."""
    failures: int
    """How many of them are outside the bound."""
    safe: tuple[Range, ...]
    """Closed ranges. If exhaustive, each maximal interval within the bound, in ascending order.

    If sampled, one range for each argument: a box in which no sample failed. Empty if none is.
    """
    safe_counts: tuple[int, ...]
    """How many of the inputs lie in each interval, or in the one box."""

    def __repr__(self) -> str:
        inputs = f"all {self.count:,}" if self.exhaustive else f"{self.count:,} sampled"
        head = f"{self.failures:,} of {inputs} {self.dtype} inputs are over {self.max_ulp:g} ulp"
        return "\n".join([str(self.report), "", head, *self._safe_lines()])

    def _safe_lines(self) -> list[str]:
        ranges = [f"[{low!r}, {high!r}]" for low, high in self.safe]
        if not ranges:
            return ["No safe range was found"]
        if not self.exhaustive:
            head = f"None of the {self.safe_counts[0]:,} samples in this box failed (not a proof):"
            return [head, *(f"  argument {i} in {text}" for i, text in enumerate(ranges))]
        largest = sorted(np.argsort(self.safe_counts)[-SHOWN:])
        width = max(len(ranges[i]) for i in largest)
        lines = [f"  {ranges[i]:{width}}  {self.safe_counts[i]:6,} inputs" for i in largest]
        if hidden := len(ranges) - len(largest):
            lines.append(f"  and {hidden:,} more, none with more inputs than these")
        return ["Safe on:", *lines]


@in_default_mode
def sweep(
    kernel: Callable[..., Any],
    /,
    *ranges: Range,
    dtype: Any = np.float16,
    max_ulp: float = 1,
    samples: int = 2**16,
    seed: int = 0,
    reference: Callable[..., Any] | None = None,
    **keywords: Any,
) -> Sweep:
    """Finds the inputs on which a lane-wise kernel is within `max_ulp` of float64.

    One argument of 16 bits or fewer takes every bit pattern, or every finite value in its
    (low, high) range. Otherwise each argument needs a range, and `samples` inputs are drawn.
    """
    element = element_type(dtype)
    if not element.is_float:
        raise TypeError(f"sweep is for float types, not {element}")
    if not max_ulp >= 0:
        raise ValueError(f"max_ulp must be zero or more, not {max_ulp}")
    if not isinstance(samples, numbers.Integral) or samples < 1:
        raise ValueError(f"samples must be a positive integer, not {samples!r}")
    if not (reference is None or callable(reference)):
        raise TypeError("sweep picks the inputs, so its reference must be a function of them")
    if not (ranges or element.is_narrow):
        raise ValueError(f"{element} has too many values to try them all: give a (low, high) range")
    try:
        inspect.signature(kernel).bind(*(ranges or [None]), **keywords)
    except TypeError as error:
        raise TypeError(f"sweep needs a (low, high) range for each argument: {error}") from None

    rng = np.random.default_rng(seed)
    exhaustive = len(ranges) <= 1 and element.is_narrow
    with default_arithmetic():
        fitted = [domains.fitted(given, element) for given in ranges]
        if exhaustive:
            inputs = [domains.every_value(element, *fitted)]
        else:
            inputs = domains.sampled(fitted, element, samples, rng)
        points = np.array([x.astype(float) for x in inputs])
        passed = _errors(kernel, inputs, reference, keywords) <= max_ulp
        if exhaustive:
            safe = regions.intervals(points[0], passed)
            lows, highs = np.reshape(safe, (-1, 2)).T
            counts = points[0].searchsorted(highs, "right") - points[0].searchsorted(lows)
        elif safe := regions.box(points, passed, rng):
            lows, highs = np.transpose(safe)
            counts = ((lows <= points.T) & (highs >= points.T)).all(axis=1).sum(keepdims=True)
        else:
            counts = np.zeros(0, int)
    report = check(kernel, *inputs, reference=reference, **keywords)
    failures = int(np.count_nonzero(~passed))
    found = safe, tuple(counts.tolist())
    return Sweep(report, element.name, max_ulp, exhaustive, passed.size, failures, *found)


def _errors(
    kernel: Callable[..., Any],
    inputs: list[NDArray],
    reference: Callable[..., Any] | None,
    keywords: dict[str, Any],
) -> NDArray:
    """For each input, the error of its worst result."""
    actual = _several(kernel(*(x.copy() for x in inputs), **keywords))
    if any(np.shape(result) != inputs[0].shape for result in actual):
        raise TypeError("sweep needs a lane-wise function, with one result for each input")
    if reference is None:
        exact = exact_results(kernel, *inputs, **keywords)
    else:
        exact = _several(reference(*(x.astype(float) for x in inputs)))
    if len(exact) != len(actual):
        raise ValueError(f"the kernel has {len(actual)} results, but the reference {len(exact)}")
    return np.asarray(np.max([*map(ulp_error, actual, exact)], axis=0))


def _several(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, tuple) else [returned]
