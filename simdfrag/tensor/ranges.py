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

    The accuracy check takes bits as they are. So its float64 run, in which nothing overflows, is
    given the same scale as the real one, and has no difference of scales to blame.
    """
    return sf.bitcast(abs(x), f"i{x.dtype.itemsize}")
