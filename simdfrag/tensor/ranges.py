"""Noticing that a sum has left the range of its accumulator, for the ops that then rescale."""

from __future__ import annotations

import functools

import ml_dtypes

from .. import core as sf
from .accumulators import DType, is_float


@functools.cache
def can_leave_range(source: DType, wide: DType) -> bool:
    """Whether squares of `source` can overflow or underflow `wide`. Those of half cannot."""
    return is_float(source) and 2 * ml_dtypes.finfo(source).maxexp > ml_dtypes.finfo(wide).maxexp


def magnitude(x: sf.Value) -> sf.Value:
    """An integer that is ordered as `abs(x)` is, with NaN above infinity.

    Use it only to choose a scale: the accuracy check trusts a tensor op's bits to lose nothing.
    """
    return sf.bitcast(abs(x), f"i{x.dtype.itemsize}")
