"""Error in units in the last place."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..interop.arrays import as_array
from ..ir.dtypes import NDArray, as_dtype
from ..ir.rounding import round_to, spacing
from ..replay.cache import unreplayed
from ..runtime.fp_mode import default_arithmetic, in_default_mode


@unreplayed
def ulp_error(actual: Any, reference: Any) -> Any:
    """The error of each element, in ulps of `actual`'s type at the reference value.

    A correctly rounded result scores at most 0.5, subnormals included. The right overflow scores
    0, as does NaN for NaN; any other NaN or infinity scores infinity. An integer's ulp is 1.
    """
    result, exact = as_array(actual), as_array(reference)
    if exact.ndim and result.shape != exact.shape:
        raise ValueError(f"the result has shape {result.shape}, but the reference {exact.shape}")
    with default_arithmetic():
        return _errors(result, exact)[()]


def _errors(result: NDArray, exact: NDArray) -> NDArray:
    dtype = as_dtype(result.dtype)
    if not dtype.is_float and not as_dtype(exact.dtype).is_float:
        # Python's integers, since float64 cannot tell neighbouring 64-bit ones apart.
        result, exact = np.broadcast_arrays(result, exact)
        errors, differ = np.zeros(result.shape), result != exact
        errors[differ] = abs(result[differ].astype(object) - exact[differ].astype(object))
        return errors
    got, wanted = result.astype(float), exact.astype(float)
    errors = np.abs(got - wanted)
    if dtype.is_float:
        errors = errors / spacing(np.clip(wanted, dtype.lowest, dtype.highest), dtype)
        wanted = round_to(wanted, dtype).astype(float)
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    return np.where(np.isfinite(got), np.where(np.isnan(errors), np.inf, errors),
                    np.where(same, 0.0, np.inf))  # fmt: skip


@in_default_mode
def assert_ulp(actual: Any, reference: Any, max_ulp: float = 1) -> None:
    """Raises AssertionError, naming the worst element, if any is more than `max_ulp` off."""
    __tracebackhide__ = True
    if not max_ulp >= 0:
        raise ValueError(f"max_ulp must be zero or more, not {max_ulp}")
    errors = np.asarray(ulp_error(as_array(actual), as_array(reference)))
    if failures := np.count_nonzero(errors > max_ulp):
        index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
        got, wanted = (
            np.broadcast_to(as_array(x), errors.shape)[index] for x in (actual, reference)
        )
        raise AssertionError(
            f"{failures} of {errors.size} elements are more than {max_ulp} ulp off. The worst, at "
            f"{index}, is {got.item()!r} for {wanted.item()!r}: {errors[index]:.4g} ulp"
        )
