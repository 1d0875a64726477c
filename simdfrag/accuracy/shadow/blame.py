"""Follows one op in its own type and in float64, and decides which op its error is due to.

Each lane carries a tag: the op that caused the largest part of its error, and how. An op compares
its own rounding error with the effect that each operand's error has on its exact result, so a
loss that is never felt is dropped, and one that is magnified keeps the name of its origin.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...ir.dtypes import FLOAT64, DType, NDArray, as_dtype
from ...ir.eval import reference
from ...ir.nodes import Node
from ...ir.ops import OPS
from ...ir.rounding import cast, spacing

# A tag is site * KIND_COUNT + kind, with sites counted from 1. 0 blames nothing.
ROUNDING, ACCUMULATION, ABSORPTION, CANCELLATION, UNDERFLOW, OVERFLOW, INVALID = range(7)
KIND_COUNT = 8
KIND_NAMES = (
    "rounding",
    "absorption",
    "absorption",
    "cancellation",
    "underflow",
    "overflow",
    "invalid",
)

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
    kind = _range_loss(wide, exact, as_dtype(value.dtype))
    return Shadow(value, exact, site * KIND_COUNT + kind, np.ones((), np.float32))


def follow(node: Node, args: Sequence[Shadow], site: int, in_chain: bool) -> Shadow:
    """A lane-wise node. `in_chain` says that it is a step of a loop or of a reduction.

    Site 0 asks for the two values alone, which is several times quicker.
    """
    value = reference.evaluate(node, [arg.value for arg in args])
    tainted = [i for i, arg in enumerate(args) if arg.exact is not None]
    if node.op == "bitcast" or not (tainted or node.dtype.is_float):
        return Shadow(value)
    ideal = [*map(_ideal, args)]
    if not site:
        return Shadow(value, _in_float64(node, ideal))
    given = [arg.value.astype(float) if _is_float(arg) else arg.value for arg in args]
    got, local = value.astype(float), _in_float64(node, given)
    exact = _in_float64(node, ideal) if tainted else local

    own = gap(got, local)
    own_kind = _kind_of_loss(node, given, got, local, in_chain)
    best, total, tag = np.zeros(()), own, np.zeros((), np.int32)
    effect_of_best, same_site = best, own
    for i in tainted:
        alone = (
            local
            if len(tainted) == 1
            else _in_float64(node, [*ideal[:i], given[i], *ideal[i + 1 :]])
        )
        effect = gap(alone, exact)
        part = np.where(args[i].share > 0, effect * args[i].share, 0)
        # A NaN that float64 has too is no error here, but may be one against another reference.
        carried = (tag == 0) & np.isnan(given[i])
        wins = (args[i].tag != 0) & ((part > best) | carried)
        best, tag = np.where(wins, part, best), np.where(wins, args[i].tag, tag)
        effect_of_best, total = np.where(wins, effect, effect_of_best), total + effect
        same_site = same_site + np.where(args[i].tag // KIND_COUNT == site, part, 0)

    inherited = tag % KIND_COUNT
    mild = inherited <= ACCUMULATION
    again = tag // KIND_COUNT == site
    ours = (same_site > best) | again
    kind = np.where(again & (own < best), np.maximum(inherited, own_kind * (own > 0)), own_kind)
    best = np.where(ours, same_site, best)
    if node.op in SUMS and tainted and node.dtype.is_float:
        largest = np.maximum(*_terms(node, given))
        healthy = (inherited == ROUNDING) | (
            effect_of_best <= HEALTHY_ULPS * spacing(largest, node.dtype)
        )
        exposed = (np.abs(local) < largest / 2) & (
            effect_of_best > np.maximum(own, spacing(exact, node.dtype))
        )
        cancelled = mild & healthy & exposed & ~(again & in_chain)
        ours, kind = ours | cancelled, np.where(cancelled, CANCELLATION, kind)
        best = np.where(cancelled, total, best)
    if node.dtype.is_float and (fresh := np.isnan(local)).any():
        for lanes in given:
            fresh = fresh & ~np.isnan(lanes)
        ours, kind = ours | (fresh & mild), np.where(fresh & mild, INVALID, kind)
    tag = np.where(ours, site * KIND_COUNT + kind, tag).astype(np.int32)
    share = np.where(np.isfinite(total) & (total > 0), best / total, 1).astype(np.float32)
    return Shadow(value, exact, tag, share)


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
    if node.op in OPS:
        op = OPS[node.op]
        # A plain a*b + c is as good as float64 itself, and far quicker than an exact one.
        result = args[0] * args[1] + args[2] if node.op == "mac" else op.meaning(*args)
    elif node.dtype.is_float:
        result = args[0].astype(float, copy=False)
        if node.attr:
            result = np.clip(result, node.dtype.lowest, node.dtype.highest)
    else:
        result = reference.evaluate(node, args)
    return np.asarray(result, float)


def _terms(node: Node, given: Sequence[NDArray]) -> tuple[NDArray, NDArray]:
    first = given[0] * given[1] if node.op == "mac" else given[0]
    return np.abs(first), np.abs(given[-1])


def _range_loss(got: NDArray, local: NDArray, dtype: DType) -> NDArray:
    overflow = np.isfinite(local) & ~np.isfinite(got)
    underflow = np.abs(local) < 2.0**dtype.min_exponent
    return np.where(overflow, OVERFLOW, np.where(underflow, UNDERFLOW, ROUNDING))


def _kind_of_loss(
    node: Node, given: Sequence[NDArray], got: NDArray, local: NDArray, in_chain: bool
) -> NDArray:
    if not node.dtype.is_float or node.dtype is FLOAT64:
        return np.array(ROUNDING)
    kind = _range_loss(got, local, node.dtype)
    if node.op in SUMS:
        absorbed = np.minimum(*_terms(node, given)) * 2**LOST_BITS <= np.abs(local)
        kind = np.where(
            absorbed & (kind == ROUNDING), ACCUMULATION if in_chain else ABSORPTION, kind
        )
    return kind
