"""Follows one op in its own type and in float64, and decides which op its error is due to.

Each lane carries a tag: the op that caused the largest part of its error, and how. An op compares
its own rounding error with the effect that each operand's error has on its exact result, so a
loss that is never felt is dropped, and one that is magnified keeps the name of its origin.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...ir.dtypes import FLOAT64, DType, NDArray, as_dtype
from ...ir.eval import reference
from ...ir.nodes import Node
from ...ir.ops import OPS
from ...ir.rounding import cast, spacing


class Loss(enum.IntEnum):
    """How an op lost accuracy, from the mildest up. NumPy is much quicker with their `value`s."""

    ROUNDING = 0
    ACCUMULATION = 1  # absorption in one step of a running sum
    ABSORPTION = 2
    CANCELLATION = 3
    UNDERFLOW = 4
    OVERFLOW = 5
    INVALID = 6

    @property
    def reported_as(self) -> str:
        return "absorption" if self is Loss.ACCUMULATION else self.name.lower()


# A tag is site * KIND_COUNT + loss, with sites counted from 1. 0 blames nothing.
_SITE_SHIFT = 3
KIND_COUNT = 1 << _SITE_SHIFT
KIND_NAMES = tuple(loss.reported_as for loss in Loss)

LOST_BITS = 4  # an addend this many bits below the sum is being absorbed
HEALTHY_ULPS = 16  # a running sum within this has drifted, but is not yet the thing to blame
SUMS = ("add", "subtract", "mac")


class Shadow(NamedTuple):
    """Lanes as the target has them, as float64 has them, and the blame for the difference."""

    value: NDArray
    exact: NDArray | None = None  # float64; None if it equals `value`
    tag: NDArray = np.zeros((), np.int32)
    share: NDArray = np.zeros((), np.float32)  # of the error, that is the tagged op's

    @property
    def wide(self) -> NDArray:
        return self.value.astype(float) if self.exact is None else self.exact

    def planes(self) -> list[NDArray]:
        return [self.value, self.wide, self.tag, self.share]


def gap(first: NDArray, second: NDArray) -> NDArray:
    """The distance of two float64 values. NaN is at 0 from NaN and infinitely far from the rest."""
    distance = np.abs(first - second)
    unordered = np.isnan(distance)
    if unordered.any():
        same = (first == second) | (np.isnan(first) & np.isnan(second))
        return np.where(unordered, np.where(same, 0.0, np.inf), distance)
    return np.asarray(distance)


def rounded(value: NDArray, number: float, site: int) -> Shadow:
    """A Python number that was narrowed to `value`."""
    exact, wide = np.array(float(number)), value.astype(float)
    if not gap(exact, wide).any():
        return Shadow(value)
    loss = _range_loss(wide, exact, as_dtype(value.dtype))
    return Shadow(value, exact, site * KIND_COUNT + loss, np.ones((), np.float32))


class _Step(NamedTuple):
    """One op at one site, with its results all held as float64."""

    node: Node
    site: int
    in_chain: bool
    actual: Sequence[NDArray]  # the operands as the target has them
    ideal: Sequence[NDArray]  # the operands as the float64 run has them
    result: NDArray  # as the target has it
    unrounded: NDArray  # of the op in float64 on the actual operands
    exact: NDArray  # of the op in float64 on the ideal operands
    own_error: NDArray  # between `result` and `unrounded`
    terms: tuple[NDArray, NDArray] | None  # if it is a sum of floats, the magnitudes that it adds


class _Errors(NamedTuple):
    """What a result's error is made of. The suspect is the operands' tag that explains most."""

    total: NDArray  # the op's own error and the effect of each operand's
    from_site: NDArray  # the part due to this site: its own, and that of its earlier runs
    from_suspect: NDArray
    from_suspects_operand: NDArray  # all the effect of the operand that has the suspect's tag
    suspect: NDArray


def follow(node: Node, args: Sequence[Shadow], site: int, in_chain: bool) -> Shadow:
    """A lane-wise node. `in_chain` says that it is a step of a loop or of a reduction.

    Site 0 asks for the two values alone, which is several times quicker.
    """
    value = reference.evaluate(node, [arg.value for arg in args])
    inexact = {i: arg for i, arg in enumerate(args) if arg.exact is not None}
    if node.op == "bitcast" or not (inexact or node.dtype.is_float):
        return Shadow(value)
    ideal = [*map(_ideal, args)]
    exact = _in_float64(node, ideal)
    if not site:
        return Shadow(value, exact)
    actual = [arg.value.astype(float) if _is_float(arg) else arg.value for arg in args]
    result, unrounded = value.astype(float), _in_float64(node, actual) if inexact else exact
    own_error, terms = gap(result, unrounded), _terms(node, actual)
    step = _Step(node, site, in_chain, actual, ideal, result, unrounded, exact, own_error, terms)
    return Shadow(value, exact, *_verdict(step, _apportion(step, inexact)))


def _apportion(step: _Step, inexact: dict[int, Shadow]) -> _Errors:
    """Weighs the error of each inexact operand by its effect on the exact result."""
    total = from_site = step.own_error
    from_suspect = from_operand = np.zeros(())
    suspect = np.zeros((), np.int32)
    for i, operand in inexact.items():
        if len(inexact) == 1:
            alone = step.unrounded
        else:
            alone = _in_float64(step.node, [*step.ideal[:i], step.actual[i], *step.ideal[i + 1 :]])
        effect = gap(alone, step.exact)
        from_tag = np.where(operand.share > 0, effect * operand.share, 0)
        # A NaN that float64 has too is no error here, but may be one against another reference.
        brings_nan = (suspect == 0) & np.isnan(step.actual[i])
        worse = (operand.tag != 0) & ((from_tag > from_suspect) | brings_nan)
        suspect = np.where(worse, operand.tag, suspect)
        from_suspect = np.where(worse, from_tag, from_suspect)
        from_operand = np.where(worse, effect, from_operand)
        from_site = from_site + np.where(_site_of(operand.tag) == step.site, from_tag, 0)
        total = total + effect
    return _Errors(total, from_site, from_suspect, from_operand, suspect)


def _verdict(step: _Step, errors: _Errors) -> tuple[NDArray, NDArray]:
    """The tag of each lane, and the share of its error that the tag explains."""
    earlier_loss = _loss_of(errors.suspect)
    recurring = _site_of(errors.suspect) == step.site

    # This site takes the blame if it did more harm than the suspect, or is the suspect.
    blamed_here = (errors.from_site > errors.from_suspect) | recurring
    explained = np.where(blamed_here, errors.from_site, errors.from_suspect)
    loss = _own_loss(step)
    if recurring.any():  # a lesser error than its earlier ones cannot make its loss milder
        worst = np.maximum(earlier_loss, loss * (step.own_error > 0))
        loss = np.where(recurring & (step.own_error < errors.from_suspect), worst, loss)

    # It also takes the blame for turning a mild loss into a grave one.
    mild = earlier_loss <= Loss.ACCUMULATION.value
    if step.terms and errors.from_suspects_operand.any():
        running_sum = recurring & step.in_chain
        cancelled = mild & ~running_sum & _cancels(step, errors, np.maximum(*step.terms))
        blamed_here = blamed_here | cancelled
        explained = np.where(cancelled, errors.total, explained)
        loss = np.where(cancelled, Loss.CANCELLATION.value, loss)
    if step.node.dtype.is_float and (is_nan := np.isnan(step.unrounded)).any():
        invalid = mild & is_nan & _all_numbers(step.actual)
        blamed_here = blamed_here | invalid
        loss = np.where(invalid, Loss.INVALID.value, loss)

    tag = np.where(blamed_here, step.site * KIND_COUNT + loss, errors.suspect)
    share = np.where(np.isfinite(errors.total) & (errors.total > 0), explained / errors.total, 1)
    return tag.astype(np.int32), share.astype(np.float32)


def _site_of(tag: NDArray) -> NDArray:
    return tag >> _SITE_SHIFT


def _loss_of(tag: NDArray) -> NDArray:
    return tag & (KIND_COUNT - 1)


def _own_loss(step: _Step) -> NDArray:
    """What kind of loss the op's own rounding is."""
    dtype = step.node.dtype
    if not dtype.is_float or dtype is FLOAT64:
        return np.array(Loss.ROUNDING.value)
    loss = _range_loss(step.result, step.unrounded, dtype)
    if not step.terms:
        return loss
    absorbed = np.minimum(*step.terms) * 2**LOST_BITS <= np.abs(step.unrounded)
    absorption = Loss.ACCUMULATION if step.in_chain else Loss.ABSORPTION
    return np.where(absorbed & (loss == Loss.ROUNDING.value), absorption.value, loss)


def _range_loss(result: NDArray, unrounded: NDArray, dtype: DType) -> NDArray:
    underflow = np.abs(unrounded) < 2.0**dtype.min_exponent
    overflow = np.isfinite(unrounded) & ~np.isfinite(result)
    loss = np.where(underflow, Loss.UNDERFLOW.value, Loss.ROUNDING.value)
    return np.where(overflow, Loss.OVERFLOW.value, loss)


def _cancels(step: _Step, errors: _Errors, larger_term: NDArray) -> NDArray:
    """Where a sum is so far below its terms that an error they could bear now stands out."""
    dtype, effect = step.node.dtype, errors.from_suspects_operand
    shrinks = np.asarray(np.abs(step.unrounded) < larger_term / 2)
    if not shrinks.any():
        return shrinks
    plain_rounding = _loss_of(errors.suspect) == Loss.ROUNDING.value
    was_healthy = plain_rounding | (effect <= HEALTHY_ULPS * spacing(larger_term, dtype))
    stands_out = effect > np.maximum(step.own_error, spacing(step.exact, dtype))
    return np.asarray(was_healthy & shrinks & stands_out)


def _all_numbers(operands: Sequence[NDArray]) -> NDArray:
    """Where no operand is NaN."""
    return np.asarray(~functools.reduce(np.logical_or, map(np.isnan, operands)))


def _terms(node: Node, operands: Sequence[NDArray]) -> tuple[NDArray, NDArray] | None:
    if node.op not in SUMS or not node.dtype.is_float:
        return None
    first = operands[0] * operands[1] if node.op == "mac" else operands[0]
    return np.abs(first), np.abs(operands[-1])


def _is_float(arg: Shadow) -> bool:
    return as_dtype(arg.value.dtype).is_float


def _ideal(arg: Shadow) -> NDArray:
    """An operand as the float64 run has it. Integers and bools keep their type."""
    if _is_float(arg):
        return arg.wide
    if arg.exact is None:
        return arg.value
    differs = arg.exact != arg.value.astype(float)
    return np.where(differs, cast(arg.exact, as_dtype(arg.value.dtype)), arg.value)


def _in_float64(node: Node, args: Sequence[NDArray]) -> NDArray:
    if op := OPS.get(node.attr if node.op == "lookup" else node.op):
        # A plain a*b + c is as good as float64 itself, and far quicker than an exact one.
        result = args[0] * args[1] + args[2] if node.op == "mac" else op.meaning(*args)
    elif node.dtype.is_float:
        result = args[0].astype(float, copy=False)
        if node.attr:
            result = np.clip(result, node.dtype.lowest, node.dtype.highest)
    else:
        result = reference.evaluate(node, args)
    return np.asarray(result, float)
