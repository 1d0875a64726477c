"""The arguments of `attention`, and its launches."""

from __future__ import annotations

import math
import numbers
from typing import SupportsFloat

import numpy as np

from ... import core as sf
from ..accumulators import mean_types, promoted, rounded_option
from ..views import batches, common_shape, spread
from .programs import attend
from .schedules import schedule_for


def _batch_shape(
    q: sf.Tensor, k: sf.Tensor, v: sf.Tensor, mask: sf.Tensor | None
) -> tuple[int, ...]:
    """The leading axes of the result, if the arguments fit together."""
    shapes = f"q {q.shape}, k {k.shape} and v {v.shape}"
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            f"attention takes the shapes (..., L, E), (..., S, E) and (..., S, Ev), not {shapes}"
        )
    try:
        batch = common_shape(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    except ValueError:
        raise ValueError(f"the batch axes of {shapes} do not broadcast") from None
    if mask is not None:
        if mask.dtype != np.bool_:
            raise TypeError(f"mask must hold bools, where true keeps a key, not {mask.dtype}")
        scores = (*batch, q.shape[-2], k.shape[-2])
        ends = zip(reversed(mask.shape), reversed(scores), strict=False)
        if mask.ndim > len(scores) or any(own not in (1, full) for own, full in ends):
            raise ValueError(f"mask of shape {mask.shape} does not broadcast to {scores}")
    return batch


def _scale(scale: SupportsFloat | None, features: int) -> float:
    if scale is None:
        return 1 / math.sqrt(max(features, 1))
    if isinstance(scale, str | bytes | np.complexfloating) or not (
        isinstance(scale, numbers.Real) or getattr(scale, "shape", None) == ()
    ):
        raise TypeError(f"scale must be one real number, not {scale!r}")
    return float(scale)


@sf.op(arrays=("q", "k", "v", "mask"))
def attention(
    q: sf.Tensor,
    k: sf.Tensor,
    v: sf.Tensor,
    mask: sf.Tensor | None = None,
    causal: bool = False,
    scale: SupportsFloat | None = None,
    *,
    out: sf.Tensor | None = None,
) -> sf.Tensor:
    """`softmax(q @ k.mT * scale) @ v` in float32, rounded once, without storing the scores.

    The shapes are (..., L, E), (..., S, E) and (..., S, Ev), and the batch axes broadcast. Query i
    sees key j if `mask[..., i, j]` is true and, with `causal`, if j <= i. One that sees no key
    gives zeros. `scale` defaults to 1 / sqrt(E).
    """
    batch = _batch_shape(q, k, v, mask)
    wide, dtype = mean_types("attention", promoted(q.dtype, k.dtype, v.dtype))
    wide_scale = rounded_option(_scale(scale, q.shape[-1]), wide)
    length, keys, width = q.shape[-2], v.shape[-2], v.shape[-1]
    reach = np.int64(0 if causal else keys)
    y = sf.empty((*batch, length, width), dtype, like=q, out=out)

    schedule = schedule_for(sf.target_of(q), wide)
    blocks = sf.cdiv(length, schedule.height) * sf.cdiv(width, schedule.width)
    inputs = [spread(x, (*batch, *x.shape[-2:])) for x in (q, k, v)]
    if mask is not None:
        inputs.append(spread(mask, (*batch, length, keys)))
    for results, *views in batches([y, *inputs], len(batch)):
        if mask is None:  # an empty one in its place, so that one program serves both cases
            views.append(sf.empty((0, 0, 0, 0), np.bool_, like=q))
        outer, inner = results.shape[:2]
        attend[blocks, inner, outer](*views, reach, wide_scale, results, schedule=schedule)
    return y
