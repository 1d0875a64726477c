"""From random bits to values, lane by lane, as docs/random.md defines it.

All of it is in float64, by ops that IEEE 754 rounds correctly. The C library's logarithm and sine
differ between machines, so they are series here.
"""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from ..lang.math import abs, bitcast, clip, floor, isfinite, maximum, minimum, sqrt, where
from .threefry import Words

_SIGN = 1 << 63
_FRACTION_BITS = 52
_EXPONENT_MASK = 0x7FF << _FRACTION_BITS
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_LN2 = 0.6931471805599453

# Eleven terms leave an error below 2**-58 on the ranges used.
_ATANH = tuple(1 / (2 * k + 1) for k in range(11))
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(11))


def _leading(words: Words, count: int) -> Any:
    """The first `count` bits, 33 to 53 of them, as a fraction in [0, 1)."""
    high, low = words[1].astype(np.float64), (words[0] >> (64 - count)).astype(np.float64)
    return high * math.ldexp(1, -32) + low * math.ldexp(1, -count)


def _unit(words: Words) -> Any:
    return _leading(words, 53)


def _odd_series(x: Any, coefficients: tuple[float, ...]) -> Any:
    square, total = x * x, coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * square + coefficient
    return total * x


def _log(x: Any) -> Any:
    """Of a positive normal number, through a mantissa between sqrt(1/2) and sqrt(2)."""
    bits = bitcast(x, np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> _FRACTION_BITS
    mantissa = bitcast(bits - (exponent << _FRACTION_BITS), np.float64)
    whole = exponent.astype(np.int32).astype(np.float64)  # few targets convert int64 in lanes
    return whole * _LN2 + 2 * _odd_series((mantissa - 1) / (mantissa + 1), _ATANH)


def _spacing(x: Any, dtype: np.dtype[Any]) -> Any:
    """The gap between the values of `dtype` around `x`, as if the type had no largest value."""
    info = ml_dtypes.finfo(dtype)
    binade = bitcast(bitcast(x, np.int64) & _EXPONENT_MASK, np.float64)
    return maximum(binade, math.ldexp(1, info.minexp)) * math.ldexp(1, -info.nmant)


def uniform(words: Words, dtype: np.dtype[Any], low: Any, high: Any, last: Any) -> Any:
    """A point of [low, high), rounded down. `last` is the float64 before `high`."""
    share, span = _unit(words), high - low
    point = low + share * span
    if dtype == np.float64:
        # The point is rounded already, but to nearest. Where that went up, it steps back.
        bits = bitcast(point, np.uint64)
        before = bitcast(where(point > 0, bits - 1, (bits | _SIGN) + 1), np.float64)
        return minimum(where((point - low) / span > share, before, point), last)
    point = minimum(point, last)
    spacing = _spacing(point, dtype)
    return floor(point / spacing) * spacing


def normal(words: Words, dtype: np.dtype[Any], mean: Any, std: Any) -> Any:
    """Box and Muller's method, with 40 bits for the radius and 24 for the angle."""
    radius = sqrt(-2 * _log(_leading(words, 40) + math.ldexp(1, -41)))
    steps = (words[0] & 0xFFFFFF).astype(np.float64) - (0xFFFFFF / 2)
    return radius * _odd_series(steps * math.ldexp(math.pi, -24), _SINE) * std + mean


def dropout(words: Words, dtype: np.dtype[Any], x: Any, p: Any, made_up: Any) -> Any:
    """`made_up` is the share of dropped elements that the others make up for: `p` or 0."""
    return where(_unit(words) < p, 0, x / (1 - made_up))


def rounding(words: Words, dtype: np.dtype[Any], x: Any, limit: Any) -> Any:
    """One of the two values of `dtype` around `x`, held to `limit` in magnitude."""
    spacing = _spacing(x, dtype)
    steps = abs(x) / spacing
    whole = floor(steps)
    magnitude = where(_unit(words) < steps - whole, whole + 1, whole) * spacing
    sign = bitcast(x, np.uint64) & _SIGN
    rounded = bitcast(bitcast(magnitude, np.uint64) | sign, np.float64)
    return clip(where(isfinite(x), rounded, x), -limit, limit)
