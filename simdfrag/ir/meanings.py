"""What the ops mean, in NumPy, where NumPy has no function that says it.

Floats arrive widened to float64 and the result is rounded afterwards. Integers arrive as they are.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from .dtypes import NDArray
from .rounding import odd_sum, two_sum

GELU_SCALE = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715


def mac(a: NDArray, b: NDArray, c: NDArray) -> NDArray:
    """For float32 and narrower the product is exact, and rounding to odd keeps the rest."""
    return odd_sum(a * b, c) if a.dtype.kind == "f" else a * b + c


def mac_float64(a: NDArray, b: NDArray, c: NDArray) -> NDArray:
    """A fused multiply-add from error-free steps and one sum to odd (Boldo and Melquiond)."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product = a * b
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    dropped = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, error = two_sum(product, c)
    finite_factors = np.isfinite(a) & np.isfinite(b)
    ordinary = finite_factors & np.isfinite(c) & (a != 0) & (b != 0)
    special = np.where(finite_factors & np.isinf(c), c, total)
    result = np.where(ordinary, total + odd_sum(error, dropped), special)
    # The steps are error-free only away from overflow and underflow.
    extreme = np.abs(c) > 2.0**900
    for factor in (a, b):
        extreme = extreme | (np.abs(factor) > 2.0**400) | (np.abs(factor) < 2.0**-400)
    for place in map(tuple, np.argwhere(ordinary & extreme)):
        exact = Fraction(a[place]) * Fraction(b[place]) + Fraction(c[place])
        try:
            result[place] = float(exact)
        except OverflowError:
            result[place] = math.inf if exact > 0 else -math.inf
    return result


def _split(values: NDArray) -> tuple[NDArray, NDArray]:
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def floor_divide(a: NDArray, b: NDArray) -> NDArray:
    """NumPy rounds twice on the way, which shows in a quotient too long for float32 to count.

    So operands that float32 holds are divided in it. The accuracy check also brings others.
    """
    result = np.floor_divide(a, b)
    if a.dtype.kind != "f":
        return np.asarray(result)
    short_a, short_b = a.astype(np.float32), b.astype(np.float32)
    return np.where((short_a == a) & (short_b == b), np.floor_divide(short_a, short_b), result)


def minimum(a: NDArray, b: NDArray) -> NDArray:
    return np.where(a == b, np.where(np.signbit(a), a, b), np.minimum(a, b))


def maximum(a: NDArray, b: NDArray) -> NDArray:
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


def at_least(x: NDArray, low: NDArray) -> NDArray:
    return np.where(x < low, low, x)


def at_most(x: NDArray, high: NDArray) -> NDArray:
    return np.where(x > high, high, x)


def ignoring_nan(
    choose: Callable[[NDArray, NDArray], NDArray],
) -> Callable[[NDArray, NDArray], NDArray]:
    return lambda a, b: np.where(np.isnan(a), b, np.where(np.isnan(b), a, choose(a, b)))


def power(base: NDArray, exponent: NDArray) -> NDArray:
    """A negative power of an integer is truncated toward zero, where NumPy raises."""
    if base.dtype.kind == "f":
        # np.power turns a scalar exponent of 0.5 into sqrt, which differs at -0 and -inf.
        return np.where((base == 1) | (exponent == 0), 1.0, np.float_power(base, exponent))
    if base.dtype.kind != "i":
        return np.asarray(np.power(base, exponent))
    negative = exponent < 0
    result = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (base != 1) & (base != -1), 0, result)


def _each(function: Callable[[float], float], values: NDArray) -> NDArray:
    return np.fromiter(map(function, values.ravel().tolist()), float).reshape(values.shape)


def erf(x: NDArray) -> NDArray:
    return _each(math.erf, x)


def erfc(x: NDArray) -> NDArray:
    return _each(math.erfc, x)


def sigmoid(x: NDArray) -> NDArray:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, small, 1.0) / (1 + small))


def silu(x: NDArray) -> NDArray:
    return _gated(x, sigmoid(x))


def silu_float64(x: NDArray) -> NDArray:
    """Takes `exp(x)` in two factors, as it underflows sooner than its product with `x`."""
    root = np.exp(np.abs(x) * -0.5)
    return np.asarray(np.where(x < 0, _gated(x, root) * root, x) / (1 + root * root))


def gelu(x: NDArray) -> NDArray:
    return _gated(x, 0.5 * erfc(x * -math.sqrt(0.5)))


def gelu_tanh(x: NDArray) -> NDArray:
    return _gated(x, sigmoid(2 * GELU_SCALE * (x + GELU_CUBIC * x * x * x)))


def _gated(x: NDArray, gate: NDArray) -> NDArray:
    """`x * gate`, for a gate that rises from 0 through one half to 1."""
    product = np.where(gate == 0, -0.0, x * gate)
    # For a tiny x the gate rounds to one half, and x / 2 can be a tie of a narrow type.
    # The true value lies just above it.
    on_tie = (gate == 0.5) & (np.abs(x) > 2.0**-200) & (np.abs(x) < 2.0**-40)
    return np.where(on_tie, np.nextafter(product, np.inf), product)
