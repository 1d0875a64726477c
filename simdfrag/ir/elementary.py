"""The library's own float32 functions: no branch, no table, and the same bits on every target.

Each polynomial is a minimax fit of the function named above it, weighted so that the error is
relative to the final result. The fits are Lawson's iteration (reweighted least squares) in float64
on 600 Chebyshev nodes. Coefficients were rounded to float32 one at a time, lowest power first, and
the rest fitted again after each. The op table states the measured error of each function.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from .dtypes import FLOAT32, INT32
from .expr import Expr, where
from .meanings import GELU_CUBIC, GELU_SCALE
from .rounding import round_number

# fmt: off
# (exp(r) - 1 - r) / r**2, for |r| <= log(2) / 2
_EXP = (0.49999994, 0.16666521, 0.041668266, 0.008368676, 0.0013820742)
# exp(r) / _HALF_EXP_FACTOR, for |r| <= log(2) / 2
_HALF_EXP = (0.5968472, 0.59684706, 0.29841942, 0.09948102, 0.024998927, 0.004943686)
_HALF_EXP_FACTOR = 0x5675D3  # the fraction bits of 1.6754707
# (log(1 + f) - f) / f**2, for 1 + f from sqrt(1/2) to sqrt(2)
_LOG = (
    -0.49999988, 0.33333325, -0.250016, 0.20002002, -0.16608764, 0.14181177,
    -0.13244627, 0.12908787, -0.076233976,
)
# (tanh(x) - x) / x**3 in x**2, for |x| <= 1
_TANH = (
    -0.33333296, 0.13332348, -0.05387999, 0.021487199, -0.007946894, 0.0023019298,
    -0.00035861123,
)
# (erf(x) - x) / x in x**2, for |x| <= 1
_ERF = (
    0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853,
    7.806903e-05,
)
# log(erfc(x)) in x - 1, for x from 1 to 4
_LOG_ERFC = (
    -1.8496056, -2.6389627, -0.84317356, -0.041252404, 0.009427999, -0.0014574437,
    8.263524e-05,
)
# -gelu(-a) * exp(a**2 / 2) / u in u - 1/2, where u = a / (a + 2), for a from 0 to 15
_GELU = (
    0.672408, -0.6628089, 0.1151933, 0.2937631, -0.0077166287, -0.21592215,
    -0.121156156, 0.11250824, 0.18597068, 0.0169091, -0.07891277,
)
# fmt: on

_FRACTION_BITS = FLOAT32.precision - 1
_BIAS = 1 - FLOAT32.min_exponent
_SIGN = 1 << 31
_SQRT_HALF_BITS = 0x3F3504F3

_EXP_FLOOR = -176.0
"""Here both scales of `_Power` are 0, so exp(-inf) takes no slow path for an underflow."""


def _split(value: float) -> tuple[float, float]:
    """The nearest float32, and what it lacks."""
    high = round_number(value, FLOAT32)
    return high, value - high


_LN2, _LN2_LOW = _split(math.log(2))


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = x.mac(total, coefficient)
    return total


def _with_sign_of(x: Expr, magnitude: Expr) -> Expr:
    return (magnitude.bits | (x.bits & _SIGN)).view(FLOAT32)


def _minus_abs(x: Expr, floor: float) -> Expr:
    return (x.bits | _SIGN).view(FLOAT32).call("at_least", floor)


class _Power(NamedTuple):
    """A power of e as a fraction near 1 and two powers of two, which reach the subnormals."""

    fraction: Expr
    first: Expr
    second: Expr

    def scale(self, x: Expr) -> Expr:
        return x * self.first * self.second

    @property
    def value(self) -> Expr:
        return self.scale(self.fraction)


def _power(x: Expr, low: Expr | None = None) -> _Power:
    """`exp(x + low)`, for `x` from `_EXP_FLOOR` to 89 and a tiny `low`."""
    # Adding this rounds to a whole n, and leaves n plus two exponent biases in the low bits.
    shift = 1.5 * 2**_FRACTION_BITS + 2 * _BIAS
    shifted = x.mac(1 / math.log(2), shift)
    n = shifted - shift
    r = n.mac(-_LN2, x)  # exact
    r = n.mac(-_LN2_LOW, r) if low is None else r + n.mac(-_LN2_LOW, low)
    half = shifted.bits >> 1
    first, second = ((part << _FRACTION_BITS).view(FLOAT32) for part in (half, shifted.bits - half))
    return _Power(_polynomial(r, (1, 1, *_EXP)), first, second)


def exp(x: Expr) -> Expr:
    return _power(x.call("at_least", _EXP_FLOOR).call("at_most", 89)).value


def half_exp(x: Expr) -> Expr:
    """The correctly rounded `exp` of a half, in less time than a vector takes to read a table.

    A float32 `exp` lands on a tie for two halves, however accurate it is. The factor, and the last
    bits of the coefficients, were drawn at random until the roundings fell right for every half.
    """
    wide = x.to(FLOAT32).call("at_least", -18).call("at_most", 12)
    shift = 1.5 * 2**_FRACTION_BITS + _BIAS
    shifted = wide.mac(1 / math.log(2), shift)
    r = (shifted - shift).mac(-_LN2, wide)
    scale = ((shifted.bits << _FRACTION_BITS) | _HALF_EXP_FACTOR).view(FLOAT32)
    return (_polynomial(r, _HALF_EXP) * scale).to(x.dtype)


def log(x: Expr) -> Expr:
    subnormal = x < 2.0**FLOAT32.min_exponent
    bits = where(subnormal, x * 2.0**_FRACTION_BITS, x).view(INT32)
    exponent = (bits - _SQRT_HALF_BITS) >> _FRACTION_BITS
    f = (bits - (exponent << _FRACTION_BITS)).view(FLOAT32) - 1
    n = exponent.to(FLOAT32) - where(subnormal, x.like(_FRACTION_BITS), 0)
    result = n.mac(_LN2, f.mac(f * _polynomial(f, _LOG), n.mac(_LN2_LOW, f)))
    undefined = where(x.equals(0), x.like(-math.inf), math.nan)
    return where(x > 0, where(x < math.inf, result, x), undefined)


def tanh(x: Expr) -> Expr:
    a = abs(x).call("at_most", 10)
    square = a * a
    near = a.mac(square * _polynomial(square, _TANH), a)
    far = 1 - 2 / (_power(a + a).value + 1)
    return _with_sign_of(x, where(a < 1, near, far))


def erf(x: Expr) -> Expr:
    a = abs(x).call("at_most", 4)
    near = a.mac(_polynomial(a * a, _ERF), a)
    far = 1 - _power(_polynomial(a - 1, _LOG_ERFC)).value
    return _with_sign_of(x, where(a < 1, near, far))


def _logistic(negative: Expr, small: _Power, factor: Expr | None = None) -> Expr:
    """`factor * sigmoid(z)`, given where `z` is negative and `exp(-abs(z))`."""
    top, tail = where(negative, small.fraction, 1), small.value
    bottom = 1 + tail
    dropped = (bottom - 1) - tail
    # One Newton step makes up for the roundings of the sum and of the reciprocal.
    inverse = 1 / bottom
    rough = top * inverse
    result = rough.mac(dropped, rough.mac(-bottom, top)).mac(inverse, rough)
    if factor is not None:  # before the scaling, as the sigmoid underflows sooner than the product
        result = factor * result
    return where(negative, small.scale(result), result)


def sigmoid(x: Expr) -> Expr:
    return _logistic(x < 0, _power(_minus_abs(x, _EXP_FLOOR)))


def silu(x: Expr) -> Expr:
    return _logistic(x < 0, _power(_minus_abs(x, _EXP_FLOOR)), x.call("at_least", _EXP_FLOOR))


def gelu_tanh(x: Expr) -> Expr:
    # exp turns an absolute error into a relative one, so its argument is kept in two parts.
    floor = -12
    linear = round(2 * GELU_SCALE * 2**20) / 2**20  # short, so that `linear - slope` is exact
    cubic, cubic_low = _split(2 * GELU_SCALE * GELU_CUBIC)
    a = _minus_abs(x, floor)
    square = a * a
    slope = square.mac(cubic, linear)
    slope_low = square.mac(cubic, linear - slope) + square.mac(cubic_low, 2 * GELU_SCALE - linear)
    slope_low = a.mac(a, -square).mac(cubic, slope_low)
    z = a * slope
    small = _power(z, a.mac(slope_low, a.mac(slope, -z)))
    return _logistic(x < 0, small, x.call("at_least", floor))


def gelu(x: Expr) -> Expr:
    """From `gelu(x) = relu(x) + gelu(-abs(x))`, which never cancels by more than half."""
    a = abs(x).call("at_most", 15)
    minus_half = a * -0.5
    z = a * minus_half
    bell = _power(z, a.mac(minus_half, -z))
    u = a / (a + 2)
    tail = bell.scale(u * _polynomial(u - 0.5, _GELU) * bell.fraction)
    return where(x < 0, -0.0, x) - tail
