"""`%` and `//` of floats, with NumPy's results: no branch, no loop, and no call of `fmod`.

The remainder of two floats is always a float, however vast their quotient. It is found exactly in
float64, where one `mac` takes a whole multiple of the divisor off without rounding.
"""

from __future__ import annotations

import math

from .dtypes import FLOAT32, FLOAT64
from .expr import Expr, where

_QUOTIENT_BITS = 50  # a quotient this short is estimated to within a quarter
_FRACTION_BITS = FLOAT64.precision - 1
_BIAS = 1 - FLOAT64.min_exponent


def remainder(a: Expr, b: Expr) -> Expr:
    rest, divisor = _fmod(a, b), _widened(b)
    rest = where(_opposed(rest, divisor), rest + divisor, rest)
    return where(rest.equals(0), _with_sign(divisor, rest), rest).to(a.dtype)


def floor_divide(a: Expr, b: Expr) -> Expr:
    rest, dividend, divisor = _fmod(a, b), _widened(a), _widened(b)
    near = (dividend - rest) / divisor  # whole, but for two roundings
    near = where(_opposed(rest, divisor), near - 1, near)
    below = near.call("floor")
    whole = where(near - below > 0.5, below + 1, below)
    plain = dividend / divisor
    return where(divisor.equals(0), plain, _with_sign(plain, whole)).to(a.dtype)


def _widened(x: Expr) -> Expr:
    return x.to(FLOAT32) if x.dtype.is_narrow else x


def _opposed(rest: Expr, divisor: Expr) -> Expr:
    return ~rest.equals(0) & ((rest < 0) ^ (divisor < 0))


def _with_sign(model: Expr, magnitude: Expr) -> Expr:
    sign = model.bits & (1 << 8 * model.dtype.size - 1)
    return (abs(magnitude).bits | sign).view(model.dtype)


def _fmod(a: Expr, b: Expr) -> Expr:
    """What is left of `a`, with its sign, in float32 or wider."""
    top, bottom = abs(_widened(a)), abs(_widened(b))
    if a.dtype is FLOAT64:
        rest = _by_squaring(top, bottom)
    else:
        span = math.frexp(a.dtype.highest)[1] - a.dtype.min_exponent + a.dtype.precision - 1
        rest = _by_long_division(top.to(FLOAT64), bottom.to(FLOAT64), span).to(FLOAT32)
    return _with_sign(_widened(a), where(top < bottom, top, rest))


def _less_multiple(x: Expr, divisor: Expr, inverse: Expr) -> Expr:
    """`x` less about the nearest multiple of `divisor`, so of either sign."""
    return (x * inverse).call("rint").mac(-divisor, x)


def _by_long_division(x: Expr, divisor: Expr, span: int) -> Expr:
    """For a quotient of up to `span` bits, from the highest down. NaN if there is none."""
    inverse = 1 / divisor
    for shift in reversed(range(0, span, _QUOTIENT_BITS)):
        x = _less_multiple(x, divisor * math.ldexp(1, shift), inverse * math.ldexp(1, -shift))
    return where(x < 0, x + divisor, x)


def _by_squaring(top: Expr, bottom: Expr) -> Expr:
    """Long division would take 42 steps in float64. With whole significands and exponents that
    are `gap` apart, this takes `2**gap` modulo the divisor's significand, a bit of `gap` at a time.
    """
    (dividend, high), (divisor, low) = _split(top), _split(bottom)
    gap, inverse = high - low, 1 / divisor

    def reduced(x: Expr) -> Expr:
        return _less_multiple(x, divisor, inverse)

    def times(x: Expr, y: Expr) -> Expr:
        # The first quotient is too long to be the nearest, and the second leaves room for the sum.
        product = x * y
        return reduced(reduced(product)) + x.mac(y, -product)

    squarings = 6  # which leave a power of at most 2**31 to start from
    power = reduced(_power_of_two(gap >> squarings))
    for bit in reversed(range(squarings)):
        power = reduced(times(power, power) * _power_of_two((gap >> bit) & 1))
    rest = reduced(times(reduced(dividend), power))
    rest = where(rest < 0, rest + divisor, rest) * math.ldexp(1, -_FRACTION_BITS)
    rest = rest * _power_of_two(low - _BIAS)
    return where((top < math.inf) & (bottom > 0), rest, math.nan)


def _split(x: Expr) -> tuple[Expr, Expr]:
    """A float64's significand as a whole number, and the biased exponent of its first bit."""
    field, first = x.bits >> _FRACTION_BITS, 1 << _FRACTION_BITS
    whole = ((x.bits & first - 1) | (_BIAS + _FRACTION_BITS) << _FRACTION_BITS).view(FLOAT64)
    subnormal = x < math.ldexp(1, FLOAT64.min_exponent)
    return where(subnormal, whole - first, whole), where(subnormal, 1, field)


def _power_of_two(exponent: Expr) -> Expr:
    return ((exponent + _BIAS) << _FRACTION_BITS).view(FLOAT64)
