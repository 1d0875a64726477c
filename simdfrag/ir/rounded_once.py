"""The library's own functions that work in float64 and round once, to a narrower float.

They use only float64's basic operations, so the bits are the same on every target. Each polynomial
is a Taylor series, cut where the next term is below 2**-53 of the result.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from .dtypes import FLOAT64
from .expr import Expr, where

_FRACTION_BITS = FLOAT64.precision - 1
_BIAS = 1 - FLOAT64.min_exponent
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_LN2 = math.log(2)
_LN2_HIGH = math.floor(_LN2 * 2**32) / 2**32  # short, so that its multiples are exact
_LN2_LOW = 1.9082149292705877e-10
_BEYOND = 200
"""2 to this power, and its inverse, lie outside float32."""

_DIGIT_BITS, _DIGITS = 24, 9
_TWO_OVER_PI = 0xA2F983_6E4E44_1529FC_2757D1_F534DD_C0DB62_95993C_439041_FE5163

_EXPM1 = [1 / math.factorial(n) for n in range(1, 14)]  # expm1(r) / r, for |r| <= log(2) / 2
_ATANH = [1 / n for n in range(3, 23, 2)]  # (atanh(s) - s) / s**3 in s**2, for |s| <= 0.172
_SIN = [(-1) ** n / math.factorial(2 * n + 1) for n in range(8)]  # sin(r) / r, for |r| <= pi / 4
_COS = [(-1) ** n / math.factorial(2 * n) for n in range(9)]


def _rounded_once(function: Callable[..., Expr]) -> Callable[..., Expr]:
    @functools.wraps(function)
    def narrow(*operands: Expr) -> Expr:
        return function(*(x.to(FLOAT64) for x in operands)).to(operands[0].dtype)

    return narrow


def _series(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Without `mac`, which in float64 is slow on a target that lacks the instruction."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _bounded(x: Expr, limit: float) -> Expr:
    return x.call("at_least", -limit).call("at_most", limit)


def _two_to(n: Expr) -> Expr:
    """For a whole `n`, which the sum leaves in the low bits."""
    return ((n + (2.0**_FRACTION_BITS + _BIAS)).bits << _FRACTION_BITS).view(FLOAT64)


def _exp2(n: Expr, fraction: Expr) -> Expr:
    r = fraction * _LN2
    return (r * _series(r, _EXPM1) + 1) * _two_to(n)


@_rounded_once
def exp2(x: Expr) -> Expr:
    x = _bounded(x, _BEYOND)
    n = x.call("rint")
    return _exp2(n, x - n)


@_rounded_once
def expm1(x: Expr) -> Expr:
    bounded = _bounded(x, _BEYOND * _LN2)
    n = (bounded * (1 / _LN2)).call("rint")
    r, scale = (bounded - n * _LN2_HIGH) - n * _LN2_LOW, _two_to(n)
    return where(x.equals(0), x, r * _series(r, _EXPM1) * scale + (scale - 1))


def _exponent_and_rest(x: Expr) -> tuple[Expr, Expr]:
    """`n` and `f` of a positive `x = 2**n * (1 + f)`, with `1 + f` from sqrt(1/2) to sqrt(2)."""
    one = _BIAS << _FRACTION_BITS
    biased = (x.bits + (one - _SQRT_HALF_BITS)) >> _FRACTION_BITS
    n = (biased | x.like(2.0**_FRACTION_BITS).bits).view(FLOAT64) - (2.0**_FRACTION_BITS + _BIAS)
    return n, (x.bits + one - (biased << _FRACTION_BITS)).view(FLOAT64) - 1


def _log1p_near_0(f: Expr) -> Expr:
    s = f / (f + 2)
    square = s * s
    return f - s * (f - (square + square) * _series(square, _ATANH))  # as 2s is f - sf


def _on_log_domain(x: Expr, result: Expr) -> Expr:
    undefined = where(x.equals(0), x.like(-math.inf), math.nan)
    return where(x > 0, where(x < math.inf, result, x), undefined)


@_rounded_once
def log2(x: Expr) -> Expr:
    n, f = _exponent_and_rest(x)
    return _on_log_domain(x, n + _log1p_near_0(f) * (1 / _LN2))


@_rounded_once
def log1p(x: Expr) -> Expr:
    n, f = _exponent_and_rest(x + 1)
    result = n * _LN2 + _log1p_near_0(where(n.equals(0), x, f))
    return where(x.equals(0), x, _on_log_domain(x + 1, result))


def _is_whole(x: Expr) -> Expr:
    return x.call("rint").equals(x)


@_rounded_once
def power(a: Expr, b: Expr) -> Expr:
    size, exponent = abs(a), _bounded(b, 2.0**60)
    is_plain = (size > 0) & (size < math.inf)
    n, f = _exponent_and_rest(size)
    n = where(is_plain, n, where(size > 1, a.like(2.0**_BEYOND), -(2.0**_BEYOND)))
    whole, rest = exponent * n, exponent * (_log1p_near_0(f) * (1 / _LN2))  # the first is exact
    k = _bounded(whole + rest, _BEYOND).call("rint")
    result = _exp2(k, where(abs(k) < _BEYOND, (whole - k) + rest, 0))
    # A power such as a square may be exactly a tie. Dropping the last, unsure bits makes it one.
    result = (((result.bits + (1 << 6)) >> 7) << 7).view(FLOAT64)
    # These two come very near to ties.
    result = where(b.equals(0.5), size.call("sqrt"), where(b.equals(-1), a.like(1) / size, result))
    is_odd = _is_whole(exponent) & ~_is_whole(exponent * 0.5)
    result = where(is_odd & (a.bits >> 63).equals(1), -result, result)
    undefined = a.isnan() | b.isnan() | ((a < 0) & is_plain & ~_is_whole(exponent))
    return where(a.equals(1) | b.equals(0), 1, where(undefined, math.nan, result))


def _quarter_turns(x: Expr) -> tuple[Expr, Expr, Expr]:
    """A whole `q`, and the sine and cosine of what is left of `x` after `q` quarter turns.

    A float32 times a digit of 2 / pi is exact, and so is taking whole turns off that. A sum rounds
    only once all that can cancel has, so the rest keeps its precision however small it is.
    """
    quarters = rest = x.like(0)
    for i in range(1, _DIGITS + 1):
        digit = (_TWO_OVER_PI >> _DIGIT_BITS * (_DIGITS - i)) % (1 << _DIGIT_BITS)
        term = x * math.ldexp(digit, -_DIGIT_BITS * i)
        if _DIGIT_BITS * (i - 1) > 128:  # under a quarter turn, for any float32
            rest = rest + term
            continue
        rest = rest + (term - (term * 0.25).call("rint") * 4)
        whole = rest.call("rint")
        quarters, rest = quarters + whole, rest - whole
    r = rest * (math.pi / 2)
    square = r * r
    return quarters, r * _series(square, _SIN), _series(square, _COS)


def _sine(quarters: Expr, sine: Expr, cosine: Expr) -> Expr:
    result = where(_is_whole(quarters * 0.5), sine, cosine)
    return where(_is_whole((quarters * 0.5).call("floor") * 0.5), result, -result)


@_rounded_once
def sin(x: Expr) -> Expr:
    return where(x.equals(0), x, _sine(*_quarter_turns(x)))


@_rounded_once
def cos(x: Expr) -> Expr:
    quarters, sine, cosine = _quarter_turns(x)
    return _sine(quarters + 1, sine, cosine)


@_rounded_once
def tan(x: Expr) -> Expr:
    quarters, sine, cosine = _quarter_turns(x)
    is_even = _is_whole(quarters * 0.5)
    return where(x.equals(0), x, where(is_even, sine, -cosine) / where(is_even, cosine, sine))
