"""From random bits to values, lane by lane, as docs/reference/random.md defines it.

All of it is in float64, by ops that IEEE 754 rounds correctly. The C library's logarithm and sine
differ between machines, so they are series here.
"""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from ... import core as sf
from ..accumulators import DType
from .threefry import Words

_SIGN = 1 << 63
_FRACTION_BITS = 52
_EXPONENT_MASK = 0x7FF << _FRACTION_BITS
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_LN2 = 0.6931471805599453

# Eleven terms leave an error below 2**-58 on the ranges used.
_ATANH = tuple(1 / (2 * k + 1) for k in range(11))
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(11))


def _leading(words: Words, count: int) -> sf.Value:
    """The first `count` bits, 33 to 53 of them, as a fraction in [0, 1)."""
    high, low = words[1].astype(np.float64), (words[0] >> (64 - count)).astype(np.float64)
    return high * math.ldexp(1, -32) + low * math.ldexp(1, -count)


def _unit(words: Words) -> sf.Value:
    return _leading(words, 53)


def _odd_series(x: sf.Value, coefficients: tuple[float, ...]) -> sf.Value:
    square = x * x
    total: sf.Value | float = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * square + coefficient
    return total * x


def _log(x: sf.Value) -> sf.Value:
    """Of a positive normal number, through a mantissa between sf.sqrt(1/2) and sf.sqrt(2)."""
    bits = sf.bitcast(x, np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> _FRACTION_BITS
    mantissa = sf.bitcast(bits - (exponent << _FRACTION_BITS), np.float64)
    power = exponent.astype(np.int32).astype(np.float64)  # few targets convert int64 in lanes
    return power * _LN2 + 2 * _odd_series((mantissa - 1) / (mantissa + 1), _ATANH)


def _spacing(x: sf.Value, dtype: DType) -> sf.Value:
    """The gap between the values of `dtype` around `x`, as if the type had no largest value."""
    info = ml_dtypes.finfo(dtype)
    binade = sf.bitcast(sf.bitcast(x, np.int64) & _EXPONENT_MASK, np.float64)
    return sf.maximum(binade, math.ldexp(1, info.minexp)) * math.ldexp(1, -info.nmant)


def uniform(
    words: Words, dtype: DType, low: sf.Scalar, high: sf.Scalar, last: sf.Scalar
) -> sf.Value:
    """A point of [low, high), rounded down. `last` is the float64 before `high`."""
    fraction, span = _unit(words), high - low
    point = low + fraction * span
    if dtype == np.float64:
        # The point is rounded already, but to nearest. Where that went up, it steps back.
        bits = sf.bitcast(point, np.uint64)
        before = sf.bitcast(sf.where(point > 0, bits - 1, (bits | _SIGN) + 1), np.float64)
        return sf.minimum(sf.where((point - low) / span > fraction, before, point), last)
    point = sf.minimum(point, last)
    spacing = _spacing(point, dtype)
    return sf.floor(point / spacing) * spacing


def normal(words: Words, dtype: DType, mean: sf.Scalar, std: sf.Scalar) -> sf.Value:
    """Box and Muller's method, with 40 bits for the radius and 24 for the angle."""
    radius = sf.sqrt(-2 * _log(_leading(words, 40) + math.ldexp(1, -41)))
    steps = (words[0] & 0xFFFFFF).astype(np.float64) - (0xFFFFFF / 2)
    return radius * _odd_series(steps * math.ldexp(math.pi, -24), _SINE) * std + mean


def dropout(words: Words, dtype: DType, x: sf.Value, p: sf.Scalar, made_up: sf.Scalar) -> sf.Value:
    """`made_up` is the fraction of dropped elements that the others make up for: `p` or 0."""
    return sf.where(_unit(words) < p, 0, x / (1 - made_up))


def rounding(words: Words, dtype: DType, x: sf.Value, limit: sf.Scalar) -> sf.Value:
    """One of the two values of `dtype` around `x`, held to `limit` in magnitude."""
    spacing = _spacing(x, dtype)
    steps = sf.abs(x) / spacing
    below = sf.floor(steps)
    magnitude = sf.where(_unit(words) < steps - below, below + 1, below) * spacing
    sign = sf.bitcast(x, np.uint64) & _SIGN
    rounded = sf.bitcast(sf.bitcast(magnitude, np.uint64) | sign, np.float64)
    return sf.clip(sf.where(sf.isfinite(x), rounded, x), -limit, limit)
