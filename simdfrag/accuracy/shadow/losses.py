"""The ways in which an op loses accuracy, and how a float64 run is made to suffer one of them."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...ir.dtypes import FLOAT64, DType, NDArray
from ...ir.expr import Expr, where
from ...ir.nodes import Location, Span, span_of
from ...ir.rounding import round_to, spacing
from ...ir.tensor_cores import TensorCore

SUMS = ("add", "subtract", "mac")
ABSORBED = 16  # an addend this many times below the sum is being absorbed
_EXPONENT = 0x7FF << 52


class Loss(enum.IntFlag):
    NONE = 0
    ROUNDING = 1
    ABSORPTION = 2
    UNDERFLOW = 4
    OVERFLOW = 8
    CANCELLATION = 16  # where a sum cancels, it is off by what its type loses of each operand
    INVALID = 32  # switched on, it is undone: a new NaN becomes 1


MILD = Loss.ROUNDING | Loss.ABSORPTION
OWN = MILD | Loss.UNDERFLOW | Loss.OVERFLOW
"""Every rounding of an op's result is one of these."""


class Site(NamedTuple):
    """An op in the user's source. All that a tensor op does counts for the call of it."""

    loc: Location
    span: Span | None
    op: str
    unit: TensorCore | None  # that it runs on

    @classmethod
    def at(cls, loc: Location, op: str, unit: TensorCore | None = None) -> Site:
        return cls(loc, span_of(loc), op, unit)


@dataclass
class Traits:
    """What is known of a site before any experiment."""

    losses: Loss = Loss.NONE  # that it may have
    accumulates: bool = False  # whether it is a step of a running sum
    calls: int = 0


class Switch(NamedTuple):
    """The losses that an experiment lets happen: at one site, and at all the others."""

    site: Site | None
    losses: Loss
    others: Loss = Loss.NONE

    def of(self, site: Site) -> Loss:
        return self.losses if site == self.site else self.others


def gap(first: NDArray, second: NDArray) -> NDArray:
    """The distance of two float64 values. NaN is at 0 from NaN and infinitely far from the rest."""
    distance = np.asarray(first - second)
    np.abs(distance, out=distance)
    if math.isnan(distance.max(initial=0)):
        same = (first == second) | (np.isnan(first) & np.isnan(second))
        return np.where(np.isnan(distance), np.where(same, 0.0, np.inf), distance)
    return distance


def binade(x: Expr, dtype: DType) -> Expr:
    """The power of two at or below a float64's magnitude, or the least normal one of `dtype`."""
    return (x.bits & _EXPONENT).view(FLOAT64).call("at_least", math.ldexp(1, dtype.min_exponent))


def rounded(x: Expr, dtype: DType) -> Expr:
    """The float64 nearest to `x` among the values of `dtype`. A zero may lose its sign."""
    anchor = binade(x, dtype).call("at_most", 2.0**200) * math.ldexp(
        1.5, FLOAT64.precision - dtype.precision
    )
    nearest = (x + anchor) - anchor
    return where(abs(nearest) > dtype.highest, x * math.inf, nearest)


def has(losses: Expr, loss: Loss) -> Expr:
    """Whether a run-time mask names a loss."""
    return ~(losses & loss.value).equals(0)


def suffered(
    op: str,
    compute: Callable[..., Expr],
    operands: Sequence[Expr],
    dtype: DType,
    losses: Expr,
    possible: Loss,
) -> Expr:
    """A traced op in float64, with those of its losses in `dtype` that a run-time mask names.

    To be quick, it has code only for the `possible` ones.
    """
    result = exact = compute(*operands)
    size, applies = abs(exact), has(losses, Loss.ROUNDING)
    if op in SUMS:
        first = abs(operands[0] * operands[1] if op == "mac" else operands[0])
        second = abs(operands[-1])
        absorbed = where(first < second, first, second) * ABSORBED <= size
        applies = where(absorbed, has(losses, Loss.ABSORPTION), applies)
    if op in SUMS and possible & Loss.CANCELLATION:
        cancels = (size + size < first) | (size + size < second)
        for i, x in enumerate(operands):
            result += abs(compute(*operands[:i], rounded(x, dtype), *operands[i + 1 :]) - exact)
        result = where(cancels & has(losses, Loss.CANCELLATION), result, exact)
    if possible & OWN:
        applies = where(
            size < math.ldexp(1, dtype.min_exponent), has(losses, Loss.UNDERFLOW), applies
        )
        applies = where(size > dtype.highest, has(losses, Loss.OVERFLOW), applies)
        result = where(applies, rounded(exact, dtype), result)
    if possible & Loss.INVALID:
        mended = has(losses, Loss.INVALID) & result.isnan()
        for operand in operands:
            mended = mended & operand.equals(operand)
        result = where(mended, 1.0, result)
    return result


class Outcome(NamedTuple):
    """An op that is seen only from outside: one of NumPy's, or a launch of a tensor op."""

    op: str
    dtype: DType
    actual: NDArray  # its result, as float64
    unrounded: NDArray  # what float64 makes of the same operands
    operands: Sequence[NDArray] = ()  # if it is lane-wise: those of the float64 run
    accumulates: bool = False
    unit: TensorCore | None = None


def injected(outcome: Outcome, exact: NDArray, losses: Loss) -> NDArray:
    """`exact`, the op's result in the float64 run, plus those of its real errors that are named."""
    op, dtype, actual, unrounded, operands, accumulates, unit = outcome
    error, size = gap(actual, unrounded), np.abs(unrounded)
    vast = error > spacing(np.nan_to_num(unrounded), dtype)
    absorbed = vast & accumulates
    if op in SUMS and operands:
        terms = _terms(op, operands)
        first, second = np.abs(terms)
        absorbed = np.minimum(first, second) * ABSORBED <= size
        if losses & Loss.CANCELLATION:
            stored = [round_to(np.asarray(x, float), dtype).astype(float) for x in operands]
            cancels = 2 * np.abs(exact) < np.maximum(first, second)
            exact = exact + np.where(cancels, gap(_terms(op, stored), terms).sum(axis=0), 0)
    underflow = (size < math.ldexp(1, dtype.min_exponent)) & ~absorbed
    if unit:  # whose accumulator may have less range than the result
        underflow |= np.maximum(size, np.abs(actual)) < math.ldexp(1, unit.total.min_exponent)
    kind = np.select(
        [np.isfinite(unrounded) & ~np.isfinite(actual), underflow | (actual == 0) & vast, absorbed],
        [Loss.OVERFLOW.value, Loss.UNDERFLOW.value, Loss.ABSORPTION.value],
        Loss.ROUNDING.value,
    )
    moved = np.where(
        np.isfinite(error) & (exact != unrounded), exact + (actual - unrounded), actual
    )
    result = np.where((error > 0) & (kind & losses.value != 0), moved, exact)
    if losses & Loss.INVALID and operands:
        result[np.isnan(result) & ~np.isnan(np.broadcast_arrays(*operands)).any(axis=0)] = 1
    return result


def _terms(op: str, operands: Sequence[NDArray]) -> NDArray:
    first = operands[0] * operands[1] if op == "mac" else operands[0]
    return np.array(np.broadcast_arrays(first, operands[-1]), float)
