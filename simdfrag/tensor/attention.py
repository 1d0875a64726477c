"""Scaled dot-product attention, by an online softmax over blocks of keys."""

from __future__ import annotations

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from ..jit.program import program
from ..lang.arrays import as_array, broadcast_to, empty, on_device, promote_types
from ..lang.control import Carry, loop, program_id, when
from ..lang.fragments import Array, Tile
from ..lang.math import exp, isfinite, mac, maximum, minimum, where
from ..lang.memory import scratch
from .accumulators import mean_types
from .order import peak_of
from .output import Output
from .views import batches, pieces

KEYS = 64
"""The keys in a block. This is part of the result; nothing in a `Schedule` is."""

TURN = 8  # features of k that are transposed at a time


class Schedule(NamedTuple):
    rows: int  # of the tile of sums that stays in registers
    lanes: int  # of that tile; divides KEYS and width
    height: int  # queries for each instance; a multiple of rows
    width: int  # features of v for each instance; a wider v has its scores computed again
    depth: int  # features of q and k packed at a time; a multiple of lanes and TURN


CPU = Schedule(rows=6, lanes=16, height=132, width=256, depth=128)  # 12 of AVX2's 16 registers
GPU = Schedule(rows=4, lanes=64, height=8, width=128, depth=64)  # within 48 KiB of shared memory


class _Queries:
    """The running state of one instance's queries, and the steps that take in a block of keys."""

    def __init__(self, plan: Schedule, wide: Any, out: Any) -> None:
        self.plan, self.wide = plan, wide
        self.batch = program_id(2), program_id(1)
        across = (out.shape[3] + plan.width - 1) // plan.width
        self.top = program_id(0) // across * plan.height
        self.left = program_id(0) % across * plan.width
        self.height = minimum(plan.height, out.shape[2] - self.top)
        self.width = minimum(plan.width, out.shape[3] - self.left)
        self.scores = scratch(wide, (plan.height, KEYS), zeroed=False)
        self.weights = scratch(wide, (plan.height, KEYS))
        self.sums = scratch(wide, (plan.height, plan.width), zeroed=False)
        self.peaks, self.bases, self.totals = (scratch(wide, plan.height) for _ in range(3))
        self.decays = scratch(wide, (plan.height, 1))
        self.peak = Carry(Array[wide, plan.height].full(-np.inf))
        for i in loop(0, self.height, plan.rows):
            for j in loop(0, self.width, plan.lanes):
                self.sums.store((i, j), Tile[wide, plan.rows, plan.lanes].zeros())

    def score(self, q: Any, k: Any, first: Any, count: Any) -> None:
        """Each score is one chain over the features."""
        rows, lanes, _, _, most = self.plan
        packed_q = scratch(self.wide, (rows, most), zeroed=False)
        packed_k = scratch(self.wide, (KEYS // lanes, most, lanes), zeroed=False)
        panels = (count + lanes - 1) // lanes
        for start in loop(0, maximum(q.shape[3], 1), most):
            depth = minimum(most, q.shape[3] - start)
            for p in loop(panels):
                for e in loop(0, depth, TURN):
                    piece = k.load((*self.batch, first + p * lanes, start + e), (lanes, TURN))
                    packed_k.store((p, e, 0), piece.astype(self.wide).T)
            for i in loop(0, self.height, rows):
                for e in loop(0, depth, lanes):
                    piece = q.load((*self.batch, self.top + i, start + e), (rows, lanes))
                    packed_q.store((0, e), piece.astype(self.wide))
                for p in loop(panels):
                    tile = Carry(Tile[self.wide, rows, lanes].zeros())
                    with when(start > 0):
                        tile.value = self.scores.load((i, p * lanes), (rows, lanes))
                    for e in loop(depth):
                        column = packed_q.load((0, e), (rows, 1), bounds_check=False)
                        keys = packed_k.load((p, e, 0), lanes, bounds_check=False)
                        tile.value = mac(column, keys, tile.value)
                    self.scores.store((i, p * lanes), tile.value, bounds_check=False)

    def scale_and_mask(self, scale: Any, mask: Any, reach: Any, first: Any, count: Any) -> None:
        """A key that a query does not see gets the score -inf."""
        for i in loop(self.height):
            row = Carry(self.scores.load((i, 0), KEYS) * scale)
            seen = minimum(count, self.top + i + reach + 1 - first)
            with when(seen < KEYS):
                inside = Array[np.int32, KEYS].iota() < maximum(seen, 0).astype(np.int32)
                row.value = where(inside, row.value, -np.inf)
            with when(mask.shape[3] > 0):
                kept = mask.load((*self.batch, self.top + i, first), KEYS, fill=False)
                row.value = where(kept, row.value, -np.inf)
            self.scores.store((i, 0), row.value)
            self.peaks[i] = peak_of(row.value)

    def weigh(self) -> None:
        """Takes each query's greatest score so far off the block, so that exp cannot overflow."""
        peak = maximum(self.peak.value, self.peaks.load(0, self.plan.height))
        base = where(peak == -np.inf, 0, peak)
        self.decays.store((0, 0), exp(self.peak.value - base).reshape(self.plan.height, 1))
        self.bases.store(0, base)
        self.peak.value = peak
        for i in loop(self.height):
            self.weights.store((i, 0), exp(self.scores.load((i, 0), KEYS) - self.bases[i]))
        for i in loop(self.height):  # apart, so that the folds overlap
            total = self.weights.load((i, 0), KEYS).sum()
            self.totals[i] = mac(self.totals[i], self.decays[i, 0], total)

    def accumulate(self, v: Any, first: Any, count: Any) -> None:
        """Carries each chain of weighted values on through the block."""
        rows, lanes = self.plan[:2]
        packed = scratch(self.wide, (KEYS, lanes), zeroed=False)
        for p in loop(0, self.width, lanes):
            finite = Carry(Array[np.bool_, lanes].full(True))
            for j in loop(count):
                piece = v.load((*self.batch, first + j, self.left + p), lanes).astype(self.wide)
                packed.store((j, 0), piece)
                finite.value &= isfinite(piece)
            # A masked key has the weight 0, which hides a finite value and no other.
            harmless = finite.value.all()
            with when(harmless):
                for i in loop(0, self.height, rows):
                    decay = self.decays.load((i, 0), (rows, 1))
                    tile = Carry(self.sums.load((i, p), (rows, lanes)) * decay)
                    for j in loop(count):
                        column = self.weights.load((i, j), (rows, 1))
                        tile.value = mac(column, packed.load((j, 0), lanes), tile.value)
                    self.sums.store((i, p), tile.value)
            with when(~harmless):
                for i in loop(self.height):
                    row = Carry(self.sums.load((i, p), lanes) * self.decays[i, 0])
                    for j in loop(count):
                        with when(self.scores[i, j] != -np.inf):
                            values = packed.load((j, 0), lanes)
                            row.value = mac(self.weights[i, j], values, row.value)
                    self.sums.store((i, p), row.value)

    def store(self, out: Any) -> None:
        for i in loop(self.height):
            total = where(self.totals[i] == 0, 1, self.totals[i])
            for p in loop(0, self.width, self.plan.lanes):
                # Adding 0 drops the sign of a zero, which a masked value could have set.
                mean = (self.sums.load((i, p), self.plan.lanes) + 0) / total
                out.store((*self.batch, self.top + i, self.left + p), mean.astype(out.dtype))


@program
def attend(
    q: Any, k: Any, v: Any, mask: Any, reach: Any, scale: Any, out: Any, *, plan: Schedule
) -> None:
    """Query i sees the keys up to i + `reach` that `mask` keeps. An empty mask keeps all."""
    queries = _Queries(plan, scale.dtype, out)
    stop = minimum(v.shape[2], queries.top + queries.height + reach)
    for first in loop(0, stop, KEYS):
        count = minimum(KEYS, stop - first)
        queries.score(q, k, first, count)
        queries.scale_and_mask(scale, mask, reach, first, count)
        queries.weigh()
        queries.accumulate(v, first, count)
    queries.store(out)


def _batch_shape(q: Any, k: Any, v: Any, mask: Any) -> tuple[int, ...]:
    """The leading axes of the result, if the arguments fit together."""
    shapes = f"q {q.shape}, k {k.shape} and v {v.shape}"
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            f"attention takes the shapes (..., L, E), (..., S, E) and (..., S, Ev), not {shapes}"
        )
    try:
        batch = np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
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


def _scale(scale: Any, features: int) -> float:
    if scale is None:
        return 1 / math.sqrt(max(features, 1))
    if isinstance(scale, str | bytes | np.complexfloating) or not (
        isinstance(scale, numbers.Real) or getattr(scale, "shape", None) == ()
    ):
        raise TypeError(f"scale must be one real number, not {scale!r}")
    return float(scale)


def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    causal: bool = False,
    scale: Any = None,
    *,
    out: Any = None,
) -> Any:
    """`softmax(q @ k.mT * scale) @ v` in float32, rounded once, without storing the scores.

    The shapes are (..., L, E), (..., S, E) and (..., S, Ev), and the batch axes broadcast. Query i
    sees key j if `mask[..., i, j]` is true and, with `causal`, if j <= i. One that sees no key
    gives zeros. `scale` defaults to 1 / sqrt(E).
    """
    inputs = [as_array(x) for x in (q, k, v, *([] if mask is None else [mask]))]
    q, k, v = inputs[:3]
    batch = _batch_shape(q, k, v, None if mask is None else inputs[3])
    wide, dtype = mean_types("attention", promote_types(promote_types(q.dtype, k.dtype), v.dtype))
    scale = wide.type(_scale(scale, q.shape[-1]))
    length, keys, width = q.shape[-2], v.shape[-2], v.shape[-1]
    reach = np.int64(0 if causal else keys)
    output = Output((*batch, length, width), dtype, out, inputs)
    plan = GPU if on_device(q) else CPU
    blocks = pieces(length, plan.height) * pieces(width, plan.width)
    ends = [q.shape[-2:], k.shape[-2:], v.shape[-2:], (length, keys)]
    spread = [broadcast_to(x, (*batch, *end)) for x, end in zip(inputs, ends, strict=False)]
    for result, q, k, v, *masks in batches([output.array, *spread], len(batch)):
        mask = masks[0] if masks else empty((0, 0, 0, 0), np.bool_, like=q)
        launch = attend[blocks, result.shape[1], result.shape[0]]
        launch(q, k, v, mask, reach, scale, result, plan=plan)
    return output.done()
