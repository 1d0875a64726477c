"""Ops written in terms of others, for the types that have no primitive."""

from __future__ import annotations

import math
from collections.abc import Callable

from .dtypes import BFLOAT16, FLOAT32, FLOAT64
from .expr import Expr, where
from .meanings import GELU_CUBIC, GELU_SCALE


def sign_bit(x: Expr) -> int:
    return 1 << (8 * x.dtype.size - 1)


def negative(x: Expr) -> Expr:
    return (x.bits ^ sign_bit(x)).view(x.dtype) if x.dtype.is_float else 0 - x


def absolute(x: Expr) -> Expr:
    if x.dtype.is_float:
        return (x.bits & (sign_bit(x) - 1)).view(x.dtype)
    return where(x < 0, -x, x) if x.dtype.kind == "i" else x


def ignoring_nan(op: str) -> Callable[[Expr, Expr], Expr]:
    def choose(a: Expr, b: Expr) -> Expr:
        if not a.dtype.is_float:
            return a.call(op, b)
        return where(a.isnan(), b, where(b.isnan(), a, a.call(op, b)))

    return choose


def integer_mac(a: Expr, b: Expr, c: Expr) -> Expr:
    return a * b + c


def narrow_mac(a: Expr, b: Expr, c: Expr) -> Expr:
    """`a*b + c` for bfloat16 and float8, through float64, where the product is exact."""
    product, addend = a.to(FLOAT64) * b.to(FLOAT64), c.to(FLOAT64)
    total = product + addend
    if a.dtype is BFLOAT16:
        # Only bfloat16 has the range to hide an addend wholly below a tie of 53 bits.
        share = total - product
        error = (product - (total - share)) + (addend - share)
        total = to_odd(total, inexact=abs(error) > 0, too_large=(error < 0) ^ (total < 0))
    return total.to(a.dtype)


def mac_pairs(a: Expr, b: Expr, total: Expr) -> Expr:
    least = math.ldexp(1, FLOAT32.min_exponent)

    def flushed(x: Expr, tiny: Expr | None = None) -> Expr:
        zero = (x.bits & sign_bit(x)).view(FLOAT32)
        return where(abs(x) < least if tiny is None else tiny, zero, x)

    total = flushed(total)
    for shift in (0, 16):
        x, y = (flushed((pair << shift & 0xFFFF0000).view(FLOAT32)) for pair in (a, b))
        # From this bound up, 24 bits round to the least normal number.
        wide = x.to(FLOAT64) * y.to(FLOAT64) + total.to(FLOAT64)
        total = flushed(x.mac(y, total), abs(wide) < least - math.ldexp(least, -25))
    return total


def to_odd(rounded: Expr, *, inexact: Expr, too_large: Expr) -> Expr:
    """Turns a rounding to nearest into a rounding to odd, which can safely be rounded again."""
    bits = rounded.bits
    return where(inexact, where(too_large, bits - 1, bits) | 1, bits).view(rounded.dtype)


def through_float64(op: str) -> Callable[..., Expr]:
    def expand(first: Expr, *others: Expr) -> Expr:
        wide = first.to(FLOAT64).call(op, *(other.to(FLOAT64) for other in others))
        return wide.to(first.dtype)

    return expand


def rsqrt(x: Expr) -> Expr:
    return 1 / x.call("sqrt")


def sigmoid(x: Expr) -> Expr:
    small = (-abs(x)).call("exp")
    return where(x < 0, small, 1) / (1 + small)


def _gated(x: Expr, gate: Expr) -> Expr:
    return where(gate.equals(0), -0.0, x * gate)  # -inf times 0 would be NaN


def silu(x: Expr) -> Expr:
    """Takes `exp(x)` in two factors, as it underflows sooner than its product with `x`."""
    root = (abs(x) * -0.5).call("exp")
    return where(x < 0, _gated(x, root) * root, x) / (1 + root * root)


def gelu(x: Expr) -> Expr:
    return _gated(x, 0.5 * (x * -(0.5**0.5)).call("erfc"))


def gelu_tanh(x: Expr) -> Expr:
    return _gated(x, (2 * GELU_SCALE * (x + GELU_CUBIC * x * x * x)).call("sigmoid"))
