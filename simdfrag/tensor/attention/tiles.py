"""The first pass of programs.py for a GPU, with the same bits and all its state in registers.

It has no remedies. It marks the queries that need one, and `attend` does those again. With a tensor
core's products it is the only pass, on every target.
"""

from __future__ import annotations

import ml_dtypes
import numpy as np

from ... import core as sf
from ..matmul.operands import Matrix, corner
from ..matmul.schedules import TileSchedule
from ..order import filled, peak_of
from .products import Chains, Unit
from .schedules import KEYS
from .scores import biased, capped, scaled


def _hide_later_keys(scores: sf.Value, count: sf.Scalar, seen: sf.Scalar) -> sf.Value:
    """The block has `count` keys. The first query sees `seen`, and each next one more."""
    height = scores.shape[0]
    if sf.minimum(count, seen) < KEYS:
        queries = sf.Array[np.int32, height].iota().reshape(height, 1)
        stops = queries + sf.clip(seen, -height, KEYS).astype(np.int32)
        visible = sf.Array[np.int32, KEYS].iota() < sf.minimum(stops, count.astype(np.int32))
        scores = sf.where(visible, scores, -np.inf)
    return scores


@sf.program
def attend_tiles(
    q: sf.Memory,
    k: sf.Memory,
    v: sf.Memory,
    mask: sf.Memory | None,
    reach: sf.Scalar,
    scale: sf.Scalar,
    softcap: sf.Scalar | None,
    out: sf.Memory,
    failed: sf.Memory | None,
    *,
    schedule: TileSchedule,
    unit: Unit | None,
) -> None:
    """`failed` has a row for each query, and a column for each tile across `out`."""
    (height, width, depth, warps), wide = schedule, scale.dtype
    sf.use_warps(warps)
    multiply = unit or Chains()
    top, left = corner(out, height, width)
    top = (out.shape[2] - 1) // height * height - top  # if it is causal, the longest start first
    peak, total = filled(wide, (height, 1), -np.inf), filled(wide, (height, 1), 0)
    sums, clamped = filled(wide, (height, width), 0), sf.Tile[np.bool_, height, 1].zeros()
    stop = sf.minimum(v.shape[2], sf.minimum(top + height, out.shape[2]) + reach)
    for first in sf.range(0, stop, KEYS):
        products = multiply.scores(q, k, top, first, filled(wide, (height, KEYS), 0), depth)
        scores = scaled(products, scale)
        if softcap is not None:
            scores = scaled(capped(scores, softcap), 1)
        count = sf.minimum(KEYS, stop - first)
        scores = _hide_later_keys(scores, count, top + reach + 1 - first)
        if mask is not None:
            terms = Matrix(mask).load(top, first, (height, KEYS))
            if mask.dtype == np.bool_:
                scores = sf.where(terms, scores, -np.inf)
            else:
                scores, low = biased(scores, terms)
                clamped |= low.any(-1, keepdims=True)

        earlier, peak = peak, sf.maximum(peak, peak_of(scores))
        base = sf.where(peak == -np.inf, 0, peak)
        decay, weights = sf.exp(earlier - base), sf.exp(scores - base)
        total = sf.mac(total, decay, weights.sum(-1, keepdims=True))
        carried = multiply.weighted(weights, v, first, left, sums * decay)
        if unit:  # 0 times infinity is NaN, so a query must take in only the blocks that it reaches
            queries = sf.Array[np.int64, height].iota().reshape(height, 1) + top
            carried = sf.where(queries + reach >= first, carried, sums)
        sums = carried

    # Adding 0 drops the sign of a zero, which a masked value could have set.
    mean = (sums + 0) / sf.where(total == 0, 1, total)
    clamped &= peak == np.finfo(wide).min
    if failed is None:
        mean = sf.where(clamped, np.nan, mean)
    else:
        fits = (abs(mean) <= float(ml_dtypes.finfo(out.dtype).max)).all(-1, keepdims=True)
        failed.store(Matrix(failed).place(top, left // width), ~fits | clamped)
    out.store(Matrix(out).place(top, left), mean.astype(out.dtype))
