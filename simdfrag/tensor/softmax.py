"""Softmax, and how to write one.

    softmax(x)[j] = exp(x[j] - peak) / sum(exp(x - peak)),  where peak = max(x)

That is three passes over a row: the peak, the sum, the result. One instance makes all three, so
the second and third find the row in cache. examples/softmax.py spells the three loops out. Here
they come from a walk (walks.py), which adds any length, any axis and a fixed order for the sum.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.program import program
from ..lang.arrays import as_array, broadcast_to
from ..lang.math import exp, maximum, where
from .accumulators import mean_types
from .output import Output
from .walks import Walk, launch


@program
def softmax_rows(x: Any, mask: Any, out: Any, *, walk: Any) -> None:
    row = walk(x)

    def scores(j: Any) -> Any:
        # A load widens to float32: a sum of halves stops growing at 2048 times its terms.
        values = row.load(x, j)
        # `mask is None` is settled when tracing, so a call with no mask pays nothing for it.
        return values if mask is None else where(row.keeps(mask, j), values, -np.inf)

    # Pass 1. Taking the peak off changes no ratio, and leaves no power above 1 to overflow.
    peak = finite_below(row, row.peak(scores))

    # Pass 2. exp is most of the work, so the walk holds on to the powers if it has room, and what
    # the next passes need from memory is fetched meanwhile.
    def power_at(j: Any) -> Any:
        row.prefetch(out, j)
        row.prefetch(x, j, rows_on=1)
        return exp(scores(j) - peak)

    total, powers = row.sum_and_terms(power_at)

    # Pass 3. The peak's own power is 1, so only a wholly masked row has a smaller total. Its
    # powers are 0 and should stay so.
    scale = 1 / maximum(total, 1)
    for j, power in powers:
        row.store(out, j, power * scale)


def finite_below(row: Walk, peak: Any) -> Any:
    """A peak that is safe to subtract from a row of nothing but -inf, as -inf - -inf is NaN."""
    return maximum(peak, np.finfo(row.dtype).min)


def softmax(x: Any, axis: int = -1, *, mask: Any = None, out: Any = None) -> Any:
    """`exp(x) / sum(exp(x))` along `axis`, in float32 or wider, over the places where `mask` is
    true. The others give 0, even if they are the whole row.
    """
    x = as_array(x)
    return along(softmax_rows, x, axis, out, None if mask is None else _mask(mask, x.shape))


def _mask(mask: Any, shape: tuple[int, ...]) -> Any:
    mask = as_array(mask)
    if mask.dtype != np.bool_:
        raise TypeError(f"mask must be bool, with true for the places to keep, not {mask.dtype}")
    try:
        return broadcast_to(mask, shape)
    except ValueError:
        raise ValueError(f"a mask of shape {mask.shape} does not broadcast to {shape}") from None


def along(rows: Any, x: Any, axis: int, out: Any, *others: Any) -> Any:
    """Runs a program whose result has the shape of `x`. A 0-d array is a row of one."""
    shape = x.shape or (1,)
    axis = np.lib.array_utils.normalize_axis_index(axis, len(shape))
    inputs = [x, *(a for a in others if a is not None)]
    output = Output(x.shape, mean_types("a row", x.dtype).result, out, inputs)
    launch(rows, [a if a is None else a.reshape(shape) for a in (x, *others, output.array)], axis)
    return output.done()
