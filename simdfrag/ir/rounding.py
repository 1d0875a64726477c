"""Casts in NumPy, each rounded once: what the "reference" target means by `astype`."""

from __future__ import annotations

import math

import numpy as np

from .dtypes import BFLOAT16, E4M3, E5M2, FLOAT64, DType, NDArray, as_dtype


def spacing(values: NDArray, dtype: DType) -> NDArray:
    """The unit in the last place of `dtype` at each float64 value, subnormals included."""
    _, exponent = np.frexp(values)
    exponent = np.where(values == 0, dtype.min_exponent, exponent - 1)
    last_place = np.maximum(exponent, dtype.min_exponent) - (dtype.precision - 1)
    return np.asarray(np.ldexp(1.0, last_place))


def round_to(values: NDArray, dtype: DType, saturate: bool = False) -> NDArray:
    """Rounds float64 values to a float type, to nearest even."""
    if saturate:
        values = np.clip(values, dtype.lowest, dtype.highest)
    if dtype in (BFLOAT16, E4M3, E5M2):
        # ml_dtypes narrows through float32, which rounds twice. Hand it values already on its grid.
        step = spacing(values, dtype)
        values = np.rint(values / step) * step
    return np.asarray(values).astype(dtype.numpy, copy=False)


def round_number(value: float, dtype: DType) -> float:
    """Rounds one finite Python int or float to the grid of a float type; may pass its range."""
    if value == 0:
        return float(value)
    numerator, denominator = abs(value).as_integer_ratio()
    scale = 1 - denominator.bit_length()
    exponent = max(numerator.bit_length() - 1 + scale, dtype.min_exponent)
    dropped = exponent - (dtype.precision - 1) - scale
    if dropped > 0:
        numerator = (numerator + (1 << dropped - 1) - 1 + (numerator >> dropped & 1)) >> dropped
        scale += dropped
    magnitude = math.ldexp(numerator, scale) if numerator.bit_length() + scale <= 1024 else math.inf
    return -magnitude if value < 0 else magnitude


def odd_sum(first: NDArray, second: NDArray) -> NDArray:
    """A float64 sum rounded to odd, which any type of 51 bits or fewer can round again safely."""
    total, error = two_sum(first, second)
    even = (np.asarray(total).view(np.int64) & 1) == 0
    inexact = np.isfinite(total) & (error != 0)
    return np.where(even & inexact, np.nextafter(total, np.copysign(np.inf, error)), total)


def two_sum(first: NDArray, second: NDArray) -> tuple[NDArray, NDArray]:
    """The rounded sum and what the rounding dropped (Knuth)."""
    total = first + second
    share = total - first
    return total, (first - (total - share)) + (second - share)


def cast(values: NDArray, dtype: DType, saturate: bool = False) -> NDArray:
    """Converts between any two element types."""
    source = as_dtype(values.dtype)
    if dtype.is_float:
        if source.is_integer and source.size == 8 and dtype is not FLOAT64:
            low = values & 0xFFFFFFFF
            values = odd_sum((values - low).astype(float), low.astype(float))
        return round_to(values.astype(float), dtype, saturate)
    if not source.is_float:
        if saturate and source.is_integer and dtype.is_integer:
            values = np.clip(
                values, max(source.lowest, dtype.lowest), min(source.highest, dtype.highest)
            )
        return np.asarray(values).astype(dtype.numpy)
    wide = values.astype(float)
    if not dtype.is_integer:
        return np.asarray(wide != 0)
    above, below = wide >= float(dtype.highest + 1), wide <= dtype.lowest
    integer = np.where(above | below | np.isnan(wide), 0, wide).astype(dtype.numpy)
    highest, lowest = np.array([dtype.highest, dtype.lowest], dtype.numpy)
    return np.where(above, highest, np.where(below, lowest, integer))
