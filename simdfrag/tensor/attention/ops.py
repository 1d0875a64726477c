"""`attention`, and its launches."""

from __future__ import annotations

from typing import SupportsFloat

import numpy as np

from ... import core as sf
from ..accumulators import DType, mean_types, promoted, rounded_option, scalar
from ..matmul.schedules import has_unit
from ..packing import packed_batches
from ..views import spread
from . import heads, options
from .options import Causal
from .products import Unit
from .programs import attend
from .schedules import schedule_for, tile_schedule, unit_schedule
from .tiles import attend_tiles

_BOOL, _FLOAT32, _FLOAT64 = map(np.dtype, (np.bool_, np.float32, np.float64))


def _mask_slots(mask: sf.Tensor | None, result: sf.Tensor) -> list[sf.Tensor | None]:
    """An array for each usual type of mask, so that one program serves all. The rest are empty."""
    usual = _BOOL, _FLOAT32, _FLOAT64
    narrow = result.dtype if mask is None or mask.dtype in usual else mask.dtype

    def slot(dtype: DType) -> sf.Tensor:
        if mask is not None and mask.dtype == dtype:
            return mask
        return sf.empty((0, 0, 0, 0), dtype, like=result)

    if sf.target_of(result).is_gpu:  # where each array takes registers, and nothing is built in
        return [slot(_BOOL), None, None, None if mask is None or mask.dtype == _BOOL else mask]
    return [*map(slot, usual), None if narrow in usual else slot(narrow)]


def _launch(
    views: heads.Views, scalars: tuple[np.generic, ...], wide: DType, tensor_core: str | None
) -> None:
    keys, values, y, *rows = views
    target = sf.target_of(y)
    for results, k, v, q, *masks in packed_batches([y, keys, values, *rows], y.ndim - 2, [0]):
        outer, inner, length, width = results.shape
        mask, schedule, failed = masks[0] if masks else None, schedule_for(target, wide), None
        if target.is_gpu or tensor_core:
            tiles = tile_schedule(target, results.shape, wide)
            if tensor_core:
                tiles = unit_schedule(target, results.shape, v.dtype, tensor_core)
            else:
                shape = outer, inner, length, sf.cdiv(width, tiles.columns)
                failed = sf.empty(shape, _BOOL, like=results)
            reach, scale, _, softcap = scalars
            attend_tiles[tiles.tiles(length, width), inner, outer](
                *(q, k, v, mask, reach, scale, softcap or None, results, failed),
                schedule=tiles,
                unit=Unit(tensor_core, has_unit(target, tensor_core, v.dtype))
                if tensor_core
                else None,
            )
            if tensor_core:
                continue
            schedule = schedule._replace(width=tiles.columns)
        blocks = sf.cdiv(length, schedule.height) * sf.cdiv(width, schedule.width)
        arguments = q, k, v, *_mask_slots(mask, results), *scalars, results, failed
        attend[blocks, inner, outer](*arguments, schedule=schedule)


@sf.op(arrays=("q", "k", "v"))
def attention(
    q: sf.Tensor,
    k: sf.Tensor,
    v: sf.Tensor,
    mask: sf.Tensor | None = None,
    causal: Causal = False,
    scale: SupportsFloat | None = None,
    *,
    softcap: SupportsFloat | None = None,
    grouped: bool = False,
    out: sf.Tensor | None = None,
    tensor_core: str | None = None,
) -> sf.Tensor:
    """`softmax(q @ k.mT * scale + mask) @ v` in float32, rounded once, without storing the scores.

    The shapes are (..., L, E), (..., S, E) and (..., S, Ev), and the batch axes broadcast. With
    `grouped`, k and v may have fewer heads (axis -3) than q, each for a run of q's heads.

    `scale` defaults to 1 / sqrt(E). `softcap` makes a score `softcap * tanh(score / softcap)`. Then
    a float `mask` is added, and a bool one keeps the keys where it is true. With `causal` True or
    "upper_left", query i sees key j only if j <= i. With "lower_right", for decoding against a
    cache, it is j <= i + S - L. A query that sees no key gives zeros.

    With `tensor_core`, both products are that generation's, and the weights are rounded to the
    type of `v` for the second, as in flash attention.
    """
    batch = heads.batch_shape(q, k, v, options.checked_grouped(grouped))
    if tensor_core is not None:
        for x in (q, v):
            sf.TensorCore.of(tensor_core, x.dtype, k.dtype, np.float32)
    wide, dtype = mean_types("attention", promoted(q.dtype, k.dtype, v.dtype))
    (length, features), (keys, width) = q.shape[-2:], v.shape[-2:]
    reach = options.checked_reach(causal, length, keys)
    factor, cap = options.checked_scale(scale, features), options.checked_softcap(softcap, wide)
    rows = [spread(q, (*batch, length, features))]
    if mask is not None:
        scores = (*batch, length, keys)
        rows.append(spread(options.checked_mask(mask, scores), scores))
    scalars = scalar(reach, np.int64), rounded_option(factor, wide), np.float64(factor), cap
    y = sf.empty((*batch, length, width), dtype, like=q, out=out)
    if not y.size:
        return y

    views = [k, v, y, *rows]
    for group in map(heads.broadcast, heads.in_groups(views) if grouped else [views]):
        sees_all = length == 1 and reach >= keys - 1  # and so would as any later query
        _launch(heads.heads_as_queries(group) if sees_all else group, scalars, wide, tensor_core)
    return y
