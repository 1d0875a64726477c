"""The checks that the random ops make of their arguments."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, SupportsIndex

import ml_dtypes
import numpy as np

from ... import core as sf
from ..accumulators import DType, element_type, is_float
from ..shapes import as_index

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def seed(seed: SupportsIndex | None) -> int:
    if seed is None:
        sf.no_replay()  # a replay would use this seed again
        return int.from_bytes(os.urandom(8), "little")
    try:
        seed = as_index(seed)
    except TypeError:
        raise TypeError(f"seed must be an integer or None, not {type(seed).__name__}") from None
    if not 0 <= seed < 1 << 64:
        raise ValueError(f"seed must be from 0 to 2**64 - 1, not {seed}")
    return seed


def finite(name: str, value: float) -> float:
    if isinstance(value, str | bytes | complex) or np.ndim(value) or value is None:
        raise TypeError(f"{name} must be one real number, not {type(value).__name__}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)


def float_type(op: str, spec: DTypeLike | None) -> DType:
    dtype = element_type(np.float16 if spec is None else spec)
    if not is_float(dtype):
        raise TypeError(f"{op} is for float types, not {dtype}")
    return dtype


def _round_up(value: float, dtype: DType) -> float:
    """The least value of `dtype` that is not below `value`."""
    info = ml_dtypes.finfo(dtype)
    exponent = max(math.frexp(value)[1] - 1, info.minexp) - info.nmant
    return math.ldexp(math.ceil(math.ldexp(value, -exponent)), exponent)


def interval(low: float, high: float, dtype: DType) -> tuple[float, float, float]:
    """The parameters of `distributions.uniform`."""
    low, high = finite("low", low), finite("high", high)
    largest = float(ml_dtypes.finfo(dtype).max)
    if max(abs(low), abs(high)) > largest:
        raise OverflowError(f"[{low}, {high}) goes beyond {dtype}, whose largest is {largest:.7g}")
    first, stop = _round_up(low, dtype), _round_up(high, dtype)
    if first >= stop:
        raise ValueError(f"no {dtype} is at least low={low} and below high={high}")
    if math.isinf(stop - first):
        raise OverflowError(f"high - low overflows float64 for [{low}, {high})")
    return first, stop, math.nextafter(stop, -math.inf)


def deviation(std: float) -> float:
    if (std := finite("std", std)) < 0:
        raise ValueError(f"std must not be negative, not {std}")
    return std


def probability(p: float) -> float:
    if not 0 <= (p := finite("p", p)) <= 1:
        raise ValueError(f"p is a probability, from 0 to 1, not {p}")
    return p


def limit(dtype: DType, saturate: bool) -> float:
    return float(ml_dtypes.finfo(dtype).max) if saturate else math.inf
