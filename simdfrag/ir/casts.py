"""Every cast, in terms of the few that C and the hardware do right.

Those are: between integers, from an integer to float32 or float64, between float32 and float64,
between half and float32, and from float32 or float64 to an integer that can hold the value.
"""

from __future__ import annotations

import math

from .dtypes import (
    BFLOAT16,
    BOOL,
    E4M3,
    E5M2,
    FLOAT32,
    FLOAT64,
    HALF,
    INT32,
    UINT16,
    UINT32,
    DType,
)
from .expansions import to_odd
from .expr import Expr, where


def expand_cast(x: Expr, dtype: DType, saturate: bool) -> Expr | None:
    """The cast in simpler steps, or None if it is a primitive."""
    source = x.dtype
    if saturate:
        return _clamp(x, dtype).to(dtype)
    if {source, dtype} == {HALF, FLOAT32}:
        return None
    if source is BOOL:
        return where(x, Expr(x.builder, x.builder.number(1, dtype)), 0)
    if source.is_narrow:
        return _widen(x) if dtype is FLOAT32 else x.to(FLOAT32).to(dtype)
    if dtype is BOOL:
        return ~x.equals(0)
    if dtype.is_narrow:
        return _narrow(x, dtype) if source is FLOAT32 else _keep_sticky(x, dtype).to(dtype)
    if source.is_float and dtype.is_integer:
        return _truncate(x, dtype)
    return None


def _clamp(x: Expr, dtype: DType) -> Expr:
    if dtype is BOOL or x.dtype is BOOL or (x.dtype.is_float and dtype.is_integer):
        return x
    if dtype.is_integer:
        low, high = max(x.dtype.lowest, dtype.lowest), min(x.dtype.highest, dtype.highest)
        return x.call("maximum", low).call("minimum", high)
    if x.dtype.is_integer and x.dtype.highest <= dtype.highest:
        return x
    # An integer that float32 rounds is far past the range of half and float8.
    wide = x.to(FLOAT64 if FLOAT64 in (x.dtype, dtype) else FLOAT32)
    return wide.call("maximum", dtype.lowest).call("minimum", dtype.highest)


def _widen(x: Expr) -> Expr:
    """bfloat16 or float8 to float32."""
    if x.dtype is BFLOAT16:
        whole = _high_half_of(x)
        return (x.bits.to(UINT32) << 16 if whole is None else whole & 0xFFFF0000).view(FLOAT32)
    bits = x.bits.to(UINT16)
    if x.dtype is E5M2:
        return (bits << 8).view(HALF).to(FLOAT32)
    # The fields of e4m3, moved into a half, give the value over 2^8, subnormals included.
    scaled = (((bits & 0x80) << 8) | ((bits & 0x7F) << 7)).view(HALF).to(FLOAT32)
    return where((bits & 0x7F).equals(0x7F), math.nan, scaled * 256)


def carry_rounding(bits: Expr, dropped: int) -> Expr:
    """Rounds away the `dropped` low bits, to nearest even, and leaves anything in their place."""
    return bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)


def high_half(bits: Expr) -> Expr:
    """The bfloat16 in the top of a uint32."""
    return (bits >> 16).to(UINT16).view(BFLOAT16)


def _high_half_of(x: Expr) -> Expr | None:
    """What `high_half` took `x` from, if it did. Widening that moves no lanes."""
    node = x.node
    for op, dtype in (("bitcast", UINT16), ("cast", UINT32), ("right_shift", UINT32)):
        if node.op != op or node.args[0].dtype is not dtype:
            return None
        last, node = node, node.args[0]
    count = last.args[1]
    by_16 = count.op == "const" and not count.shape and count.constant == 16
    return Expr(x.builder, node) if by_16 else None


def _narrow(x: Expr, dtype: DType) -> Expr:
    """float32 to bfloat16 or float8."""
    dropped = FLOAT32.precision - dtype.precision
    if dtype is BFLOAT16:
        return high_half(where(x.isnan(), 0x7FC00000, carry_rounding(x.bits, dropped)))
    magnitude = abs(x)
    rebias = (dtype.min_exponent - FLOAT32.min_exponent) << 23
    normal = carry_rounding(magnitude.bits - rebias, dropped) >> dropped
    normal = normal.call("minimum", 0x7F if dtype is E4M3 else 0x7C)
    least = math.ldexp(1, dtype.min_exponent)  # `**` is inexact under a caller's rounding mode
    # Adding this power of two leaves the count of subnormal steps in the low bits.
    anchor = x.like(math.ldexp(least, dropped))
    subnormal = (magnitude + anchor).bits - anchor.bits
    code = where(x.isnan(), 0x7F, where(magnitude < least, subnormal, normal))
    return (code | ((x.bits >> 24) & 0x80)).to(dtype.bits).view(dtype)


def _keep_sticky(x: Expr, dtype: DType) -> Expr:
    """A float32 that rounds to the narrow `dtype` just as the float64 or integer `x` does."""
    if x.dtype.is_integer:
        if dtype is not BFLOAT16 or x.dtype.size <= 2:
            return x.to(FLOAT32)  # exact, or past the range of dtype anyway
        if x.dtype.size == 8:
            sticky = where((x & 0x7FF).equals(0), x, (x >> 11 << 11) | 0x800)
            x = where((abs(x) >> 53).equals(0), x, sticky)
        x = x.to(FLOAT64)
    rounded = x.to(FLOAT32)
    back = rounded.to(FLOAT64)
    return to_odd(rounded, inexact=~back.equals(x), too_large=abs(back) > abs(x))


def _truncate(x: Expr, dtype: DType) -> Expr:
    """Toward zero and saturating, with 0 for NaN. C leaves a value out of range undefined."""
    above, below = x >= float(dtype.highest + 1), x <= float(dtype.lowest)
    in_range = where(above | below | x.isnan(), 0, x)
    integer = in_range.call("truncate", dtype=dtype if dtype.size >= 4 else INT32)
    return where(above, dtype.highest, where(below, dtype.lowest, integer)).to(dtype)
