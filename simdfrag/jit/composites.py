"""Lane-wise functions made of several ops. On arrays, each runs as one kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..interop.arrays import to_host
from ..ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT64
from ..lang import single
from ..lang.fragments import unwrap
from ..lang.math import (
    add,
    apply,
    astype,
    greater,
    less,
    less_equal,
    maximum,
    minimum,
    subtract,
    where,
)
from ..lang.products import converted
from ..lang.promotion import common_type
from ..lang.traced import Traced
from ..lang.value import family, shape_of, typed
from ..replay.cache import replayed, unreplayed
from .kernel import Kernel


def _fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs `function` op by op on values, and as a kernel on arrays."""
    fused = Kernel(function)

    def call(*operands: Any, out: Any, **constants: Any) -> Any:
        if family(operands) and out is None:
            return function(*operands, **constants)
        return fused(*operands, out=out, **constants)

    return call


@_fused
def _near(a: Any, b: Any, epsilon: Any, *, negate: bool) -> Any:
    dtype = common_type([typed(a), typed(b)])
    a, b = converted(a, dtype), converted(b, dtype)
    if dtype.is_float:
        high, low = (astype(pick(a, b), FLOAT64) for pick in (maximum, minimum))
        gap = subtract(high, low)
        if typed(epsilon).weak:
            epsilon = converted(epsilon, FLOAT64 if dtype is FLOAT64 else FLOAT32)
        # A gap that was rounded down onto epsilon is in truth beyond it (Knuth's two-sum).
        share = subtract(gap, high)
        dropped = subtract(subtract(high, subtract(gap, share)), add(low, share))
        near = where(greater(dropped, 0), less(gap, epsilon), less_equal(gap, epsilon))
    else:
        # As an unsigned integer the gap is exact, even from the least int64 to the greatest.
        gap = subtract(*(astype(pick(a, b), UINT64) for pick in (maximum, minimum)))
        near = (gap <= astype(epsilon, UINT64, saturate=True)) & (epsilon >= 0)
    near = near | apply("equal", (a, b))
    return ~near if negate else near


@replayed
def equal(a: Any, b: Any, /, *, epsilon: Any = None, out: Any = None) -> Any:
    """`a == b`. With `epsilon`, lanes that are apart by at most that much are equal too."""
    if epsilon is None:
        return apply("equal", (a, b), out)
    return _near(a, b, epsilon, negate=False, out=out)


@replayed
def not_equal(a: Any, b: Any, /, *, epsilon: Any = None, out: Any = None) -> Any:
    """The opposite of `equal`."""
    if epsilon is None:
        return apply("not_equal", (a, b), out)
    return _near(a, b, epsilon, negate=True, out=out)


@_fused
def _converting_where(x: Any, mask: Any, value: Any) -> Any:
    return where(mask, astype(value, typed(x).dtype), x)


@replayed
def mask_where(x: Any, mask: Any, value: Any, /, *, out: Any = None) -> Any:
    """`value` where `mask` is true and `x` elsewhere, in the type of `x`. All three broadcast."""
    x, value = single.operand(x), single.operand(value)
    dtype = typed(x).dtype
    if typed(value).weak:
        value = converted(value, dtype)
    if typed(value).dtype is dtype:
        return where(mask, value, x, out=out)
    return _converting_where(x, mask, value, out=out)


@replayed
def mask_fill(x: Any, mask: Any, value: Any, /, *, out: Any = None) -> Any:
    """The scalar `value` where `mask` is true and `x` elsewhere, in the type of `x`."""
    value = single.operand(value)
    if shape_of(value):
        raise TypeError("mask_fill takes a scalar; mask_where takes a value for each lane")
    return mask_where(x, mask, value, out=out)


def _choose(cases: Any, *choices: Any) -> Any:
    dtype = common_type([typed(choice) for choice in choices])
    *others, result = (converted(choice, dtype) for choice in choices)
    if not others:
        others = [result]  # the result still takes the shape of the cases
    if len(others) - 1 > typed(cases).dtype.highest:
        cases = astype(cases, INT64)
    for number, choice in enumerate(others):
        result = where(apply("equal", (cases, number)), choice, result)
    return result


_choose_fused = _fused(_choose)
_MOST_FUSED_CHOICES = 32  # a kernel takes only so many arguments


@unreplayed
def switch(cases: Any, choices: Sequence[Any], /, *, out: Any = None) -> Any:
    """In each lane, `choices[case]`. Cases are integers, or bools, of which false picks the first.

    A case out of range is a ValueError. Traced code cannot raise, and there it picks the last.
    """
    cases, options = single.operand(cases), [single.operand(choice) for choice in choices]
    dtype = typed(cases).dtype
    if dtype.is_float:
        raise TypeError(f"the cases of switch must be integers or bools, not {dtype}")
    if not options:
        raise ValueError("switch needs at least one choice")
    # Reading the cases would wait for a GPU.
    may_stray = not (isinstance(cases, Traced) or 0 <= dtype.lowest <= dtype.highest < len(options))
    if may_stray and (known := np.asarray(to_host(unwrap(cases)))).size:
        for case in (int(known.min()), int(known.max())):
            if not 0 <= case < len(options):
                raise ValueError(f"switch case {case} is out of range for {len(options)} choices")
    if dtype is BOOL and len(options) == 2:
        return where(cases, options[1], options[0], out=out)
    if len(options) <= _MOST_FUSED_CHOICES:
        return _choose_fused(cases, *options, out=out)
    chosen = _choose(cases, *options)
    return chosen if out is None else astype(chosen, single.operand(chosen).dtype, out=out)
