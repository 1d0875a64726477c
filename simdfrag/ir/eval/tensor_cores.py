"""A tensor core's `mma` in NumPy. float64 holds every term and every sum of a step exactly."""

from __future__ import annotations

import numpy as np

from ..dtypes import FLOAT32, DType, NDArray, as_dtype
from ..rounding import cast
from ..tensor_cores import TF32_MASK, TensorCore


def mma(unit: TensorCore, a: NDArray, b: NDArray, total: NDArray) -> NDArray:
    """Each has the axes instances, rows and columns."""
    (a, a_powers), (b, b_powers) = _read(a), _read(b)
    for first in range(0, a.shape[2], unit.products):
        step = slice(first, first + unit.products)
        c = total.astype(np.float64)
        powers = (a_powers[:, :, step, None] * b_powers[:, None, step]).max(2)
        top = np.maximum(np.maximum(powers, _powers(c, unit.total)), 2.0**unit.least_exponent)
        quantum = np.ldexp(top, -unit.fraction_bits)
        terms = np.trunc(a[:, :, step, None] * b[:, None, step] / quantum[:, :, None])
        exact = (terms.sum(2) + np.trunc(c / quantum)) * quantum
        if unit.total is FLOAT32:
            last = np.ldexp(_powers(np.where(exact == 0, 1, exact), FLOAT32), -unit.result_bits)
            exact = np.trunc(exact / last) * last
        total = cast(exact, unit.total)
        total = np.where(total == 0, total.dtype.type(0), total)
    return total


def _read(x: NDArray) -> tuple[NDArray, NDArray]:
    dtype = as_dtype(x.dtype)
    if dtype is FLOAT32:
        x = (x.view(np.uint32) & np.uint32(TF32_MASK)).view(np.float32)
    return (wide := x.astype(np.float64)), _powers(wide, dtype)


def _powers(x: NDArray, dtype: DType) -> NDArray:
    """2 to each exponent in `dtype`. A zero has 0, and an infinity or NaN some finite power."""
    exponents = np.frexp(np.where(np.isfinite(x), x, 1))[1] - 1
    return np.where(x == 0, 0, np.ldexp(1.0, np.maximum(exponents, dtype.min_exponent)))
