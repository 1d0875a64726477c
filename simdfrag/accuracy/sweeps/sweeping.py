"""Runs a function over its whole domain, or samples of it, to find where it is safe."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...interop.arrays import element_type
from ...ir.dtypes import NDArray
from ...ir.nodes import Shape
from ...lang import caller
from ...runtime.fp_mode import default_arithmetic, in_default_mode
from ..checking import Checker
from ..reports.report import Report
from ..subjects.base import Piece
from . import domains, regions
from .arguments import Arguments, check_count
from .domains import Range

SHOWN = 8
TRIALS = 4  # of a box


@dataclass(frozen=True, repr=False)
class Sweep:
    """A function's error over a domain, and the part of it where the error is within a bound."""

    report: Report
    dtype: str
    max_ulp: float
    """The bound."""
    exhaustive: bool
    """Whether every input was run. If not, `safe` says nothing of those between the samples."""
    count: int
    """How many inputs were run. With `shapes`, an input is a call on whole arrays."""
    failures: int
    """How many of them are outside the bound."""
    safe: tuple[Range, ...]
    """Closed ranges. If exhaustive, each maximal interval within the bound, in ascending order.

    If sampled, one range for each argument: a box in which no sample failed. Empty if none is.
    """
    safe_counts: tuple[int, ...]
    """How many of the inputs lie in each interval, or in the one box."""
    shapes: tuple[Shape, ...] = ()
    """Of the array that was drawn from each range, if the sweep was not lane-wise."""
    names: tuple[str, ...] = ()
    """Of the parameter that took each range."""

    def __repr__(self) -> str:
        inputs = f"all {self.count:,}" if self.exhaustive else f"{self.count:,} sampled"
        inputs += f" calls on {self.dtype} arrays" if self.shapes else f" {self.dtype} inputs"
        head = f"{self.failures:,} of {inputs} are over {self.max_ulp:g} ulp"
        return "\n".join([str(self.report), "", head, *self._safe_lines()])

    def _safe_lines(self) -> list[str]:
        ranges = [f"[{low!r}, {high!r}]" for low, high in self.safe]
        if not ranges:
            return ["No safe range was found"]
        if not self.exhaustive:
            head = f"None of the {self.safe_counts[0]:,} samples in this box failed (not a proof):"
            names = self.names or [f"argument {i}" for i in range(len(ranges))]
            return [
                head,
                *(f"  {name} in {text}" for name, text in zip(names, ranges, strict=True)),
            ]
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
    *ranges: object,
    dtype: Any = np.float16,
    max_ulp: float = 1,
    samples: int = 2**16,
    seed: int = 0,
    reference: Callable[..., Any] | None = None,
    **keywords: Any,
) -> Sweep:
    """Finds the inputs on which a kernel or `program[grid]` is within `max_ulp` of float64.

    One argument of 16 bits or fewer takes every bit pattern, or every finite value in its
    (low, high) range. Otherwise each argument needs a range, and `samples` inputs are drawn.
    What is not lane-wise needs `shape=`, and is run `calls=128` times on arrays of that shape.
    """
    element = element_type(dtype)
    if not element.is_float:
        raise TypeError(f"sweep is for float types, not {element}")
    if not max_ulp >= 0:
        raise ValueError(f"max_ulp must be zero or more, not {max_ulp}")
    check_count("samples", samples)
    if not (reference is None or callable(reference)):
        raise TypeError("sweep picks the inputs, so its reference must be a function of them")

    rng = np.random.default_rng(seed)
    with default_arithmetic():
        arguments = Arguments(kernel, ranges, keywords, element, reference)
        exhaustive = len(arguments.ranges) <= 1 and element.is_narrow and not arguments.shapes
        if exhaustive:
            drawn = [domains.every_value(element, *arguments.ranges)]
        else:
            count = arguments.calls if arguments.shapes else samples
            drawn = domains.sampled(arguments.ranges, element, count, rng)
        lows = highs = np.array([x.astype(float) for x in drawn])
        if arguments.shapes:
            calls = _Calls(arguments, rng)
            calls.make(*_spans(lows, rng))
            safe = calls.safe_box(max_ulp)
            report, errors = calls.checker.report(), np.array(calls.errors)
            lows, highs = calls.lows, calls.highs
        else:
            report, errors = _lanewise(arguments, drawn, rng)
        passed = errors <= max_ulp
        if exhaustive:
            safe = regions.intervals(lows[0], passed)
            firsts, lasts = np.reshape(safe, (-1, 2)).T
            counts = lows[0].searchsorted(lasts, "right") - lows[0].searchsorted(firsts)
        elif safe := safe if arguments.shapes else regions.box(lows, passed, rng):
            firsts, lasts = np.transpose(safe)
            counts = ((firsts <= lows.T) & (lasts >= highs.T)).all(axis=1).sum(keepdims=True)
        else:
            counts = np.zeros(0, int)
    found = int(np.count_nonzero(~passed)), safe, tuple(counts.tolist())
    described = arguments.shapes, arguments.names
    return Sweep(report, element.name, max_ulp, exhaustive, passed.size, *found, *described)


def _lanewise(
    arguments: Arguments, drawn: Sequence[NDArray], rng: np.random.Generator
) -> tuple[Report, NDArray]:
    """With the error of each input, in its worst result."""
    with caller.muted():
        arguments.check_lanewise(drawn, rng)
    checker, errors = Checker(), np.zeros(len(drawn[0]))

    def observe(piece: Piece, ulps: NDArray) -> None:
        part = errors[piece.start : piece.start + len(ulps)]
        np.maximum(part, ulps, out=part)

    checker.add(arguments.call(drawn), observe)
    return checker.report(), errors


def _spans(points: NDArray, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """Every other call has arrays of one value, the worst for a sum. The rest lie between two."""
    others, corners = points.copy(), 2 ** len(points)
    others[:, corners + 1 :: 2] = rng.permutation(points, axis=1)[:, corners + 1 :: 2]
    if corners < points.shape[1]:  # and one spans everything
        points, others[:, corners] = points.copy(), points.max(axis=1)
        points[:, corners] = points.min(axis=1)
    return np.minimum(points, others), np.maximum(points, others)


class _Calls:
    """Calls on whole arrays, with the span and the largest error of each."""

    def __init__(self, arguments: Arguments, rng: np.random.Generator) -> None:
        self._arguments, self._rng = arguments, rng
        self.checker, self.errors = Checker(calls=arguments.calls), list[float]()
        self.lows = self.highs = np.zeros((len(arguments.shapes), 0))

    def make(self, lows: NDArray, highs: NDArray) -> None:
        def observe(piece: Piece, ulps: NDArray) -> None:
            self.errors[-1] = ulps.max(initial=self.errors[-1])

        self.lows, self.highs = np.hstack([self.lows, lows]), np.hstack([self.highs, highs])
        for firsts, lasts in zip(lows.T, highs.T, strict=True):
            spans = zip(firsts, lasts, self._arguments.shapes, strict=True)
            drawn = [domains.between(*span, self._arguments.dtype, self._rng) for span in spans]
            self.errors.append(0)
            self.checker.add(self._arguments.call(drawn), observe)

    def safe_box(self, max_ulp: float) -> tuple[Range, ...]:
        """A box that has also stood fresh calls, half of which span all of it."""
        count = max(self._arguments.calls // 4, 2)
        for _ in range(TRIALS):
            passed = np.array(self.errors) <= max_ulp
            if not (box := regions.box(self.lows, passed, self._rng, self.highs)):
                break
            dtype = self._arguments.dtype
            ends = np.array([domains.between(*r, (2, count), dtype, self._rng) for r in box], float)
            ends[:, :, ::2] = np.array(box)[:, :, None]
            self.make(ends.min(axis=1), ends.max(axis=1))
            if max(self.errors[-count:]) <= max_ulp:
                return box
        return ()
