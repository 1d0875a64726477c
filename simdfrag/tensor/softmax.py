"""Softmax, and how to write an op like it. All that this file imports is public in `simdfrag`.

    softmax(x)[j] = exp(x[j] - peak) / sum(exp(x - peak)),  where peak = max(x)

That is three passes over a row: the peak, the sum, the result. One instance makes all three, so
the second and third find the row in cache. examples/softmax.py spells the three loops out. Here
they come from a `Row`, which adds any length, any axis and a fixed order for the sum.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .. import core as sf
from .rows import Row, launch_rows


@sf.program
def softmax_rows(
    x: sf.Memory,
    mask: sf.Memory | None,
    out: sf.Memory,
    partials: sf.Memory | None,
    *,
    walk: Callable[..., Row],
) -> None:
    row = walk(x, partials)  # threads that share a very long row meet in `partials`

    def scores(j: sf.Scalar) -> sf.Value:
        # A load widens to float32: a sum of halves stops growing at 2048 times its terms.
        values = row.load(x, j)
        # `mask is None` is settled when tracing, so a call with no mask pays nothing for it.
        return values if mask is None else sf.where(row.load_mask(mask, j), values, -np.inf)

    # Pass 1. Taking the peak off changes no ratio, and leaves no power above 1 to overflow. It is
    # kept finite for a row of nothing but -inf, as -inf - -inf is NaN.
    peak = sf.maximum(row.peak(scores), np.finfo(row.dtype).min)

    # Pass 2. exp is most of the work, so the row holds on to the powers if it has room, and what
    # the next passes need from memory is fetched meanwhile.
    def power_at(j: sf.Scalar) -> sf.Value:
        row.prefetch(out, j)
        row.prefetch(x, j, rows_ahead=1)
        return sf.exp(scores(j) - peak)

    total, powers = row.sum_and_terms(power_at)

    # Pass 3. The peak's own power is 1, so only a row that is all masked has a smaller total. Its
    # powers are 0 and should stay so.
    scale = 1 / sf.maximum(total, 1)
    for j, power in powers:
        row.store(out, j, power * scale)  # the one rounding to the type of `out`


@sf.op(arrays=("x", "mask"))
def softmax(
    x: sf.Tensor, axis: int = -1, *, mask: sf.Tensor | None = None, out: sf.Tensor | None = None
) -> sf.Tensor:
    """`exp(x) / sum(exp(x))` along `axis`, in float32 or wider, over the places where `mask` is
    true. The others give 0, even if they are the whole row.
    """
    if mask is not None:
        mask = _checked_mask(mask, x.shape)
    # With a Python float, a float type stays as it is and an integer type becomes float64.
    y = sf.empty(x.shape, sf.result_type(x.dtype, 1.0), like=x, out=out)
    launch_rows(softmax_rows, x, mask, y, axis=axis, folds=2)  # the peak and the sum
    return y


def _checked_mask(mask: sf.Tensor, shape: tuple[int, ...]) -> sf.Tensor:
    if mask.dtype != np.bool_:
        raise TypeError(f"mask must be bool, with true for the places to keep, not {mask.dtype}")
    try:
        return sf.broadcast_to(mask, shape)
    except ValueError:
        raise ValueError(f"a mask of shape {mask.shape} does not broadcast to {shape}") from None
