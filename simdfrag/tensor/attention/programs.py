"""The program: each instance takes some queries through all the blocks of keys that they see."""

from __future__ import annotations

import numpy as np

from ... import core as sf
from ..accumulators import DType
from ..order import peak_of
from .schedules import KEYS, TRANSPOSE_DEPTH, Schedule


class _Queries:
    """The running state of one instance's queries, and the steps that take in a block of keys."""

    def __init__(self, schedule: Schedule, wide: DType, out: sf.Memory) -> None:
        self.schedule, self.wide = schedule, wide
        self.batch = sf.program_id(2), sf.program_id(1)
        across = sf.cdiv(out.shape[3], schedule.width)
        self.top = sf.program_id(0) // across * schedule.height
        self.left = sf.program_id(0) % across * schedule.width
        self.height = sf.minimum(schedule.height, out.shape[2] - self.top)
        self.width = sf.minimum(schedule.width, out.shape[3] - self.left)
        self.scores = sf.scratch(wide, (schedule.height, KEYS), zeroed=False)
        self.weights = sf.scratch(wide, (schedule.height, KEYS))
        self.sums = sf.scratch(wide, (schedule.height, schedule.width), zeroed=False)
        self.peaks, self.bases, self.totals = (sf.scratch(wide, schedule.height) for _ in range(3))
        self.decays = sf.scratch(wide, (schedule.height, 1))
        self.peak = sf.Carry(sf.Array[wide, schedule.height].full(-np.inf))
        for i in sf.range(0, self.height, schedule.rows):
            for j in sf.range(0, self.width, schedule.lanes):
                self.sums.store((i, j), sf.Tile[wide, schedule.rows, schedule.lanes].zeros())

    def score(self, q: sf.Memory, k: sf.Memory, first: sf.Scalar, count: sf.Scalar) -> None:
        """Each score is one chain over the features."""
        rows, lanes, most = self.schedule.rows, self.schedule.lanes, self.schedule.depth
        packed_q = sf.scratch(self.wide, (rows, most), zeroed=False)
        packed_k = sf.scratch(self.wide, (KEYS // lanes, most, lanes), zeroed=False)
        panels = sf.cdiv(count, lanes)
        for start in sf.range(0, sf.maximum(q.shape[3], 1), most):
            depth = sf.minimum(most, q.shape[3] - start)
            for p in sf.range(panels):
                for e in sf.range(0, depth, TRANSPOSE_DEPTH):
                    keys = k.load(
                        (*self.batch, first + p * lanes, start + e), (lanes, TRANSPOSE_DEPTH)
                    )
                    packed_k.store((p, e, 0), keys.astype(self.wide).T)
            for i in sf.range(0, self.height, rows):
                for e in sf.range(0, depth, lanes):
                    queries = q.load((*self.batch, self.top + i, start + e), (rows, lanes))
                    packed_q.store((0, e), queries.astype(self.wide))
                for p in sf.range(panels):
                    tile = sf.Carry(sf.Tile[self.wide, rows, lanes].zeros())
                    with sf.when(start > 0):
                        tile.value = self.scores.load((i, p * lanes), (rows, lanes))
                    for e in sf.range(depth):
                        column = packed_q.load((0, e), (rows, 1), bounds_check=False)
                        keys = packed_k.load((p, e, 0), lanes, bounds_check=False)
                        tile.value = sf.mac(column, keys, tile.value)
                    self.scores.store((i, p * lanes), tile.value, bounds_check=False)

    def scale_and_mask(
        self,
        scale: sf.Scalar,
        mask: sf.Memory,
        reach: sf.Scalar,
        first: sf.Scalar,
        count: sf.Scalar,
    ) -> None:
        """A key that a query does not see gets the score -inf."""
        for i in sf.range(self.height):
            row = sf.Carry(self.scores.load((i, 0), KEYS) * scale)
            seen = sf.minimum(count, self.top + i + reach + 1 - first)
            with sf.when(seen < KEYS):
                row.value = sf.where(sf.tail_mask(seen, KEYS), row.value, -np.inf)
            with sf.when(mask.shape[3] > 0):
                visible = mask.load((*self.batch, self.top + i, first), KEYS, fill=False)
                row.value = sf.where(visible, row.value, -np.inf)
            self.scores.store((i, 0), row.value)
            self.peaks[i] = peak_of(row.value)

    def weigh(self) -> None:
        """Takes each query's greatest score so far off the block, so that exp cannot overflow."""
        height = self.schedule.height
        peak = sf.maximum(self.peak.value, self.peaks.load(0, height))
        base = sf.where(peak == -np.inf, 0, peak)
        self.decays.store((0, 0), sf.exp(self.peak.value - base).reshape(height, 1))
        self.bases.store(0, base)
        self.peak.value = peak
        for i in sf.range(self.height):
            self.weights.store((i, 0), sf.exp(self.scores.load((i, 0), KEYS) - self.bases[i]))
        for i in sf.range(self.height):  # apart, so that the folds overlap
            total = self.weights.load((i, 0), KEYS).sum()
            self.totals[i] = sf.mac(self.totals[i], self.decays[i, 0], total)

    def accumulate(self, v: sf.Memory, first: sf.Scalar, count: sf.Scalar) -> None:
        """Carries each chain of weighted values on through the block."""
        rows, lanes = self.schedule.rows, self.schedule.lanes
        packed = sf.scratch(self.wide, (KEYS, lanes), zeroed=False)
        for p in sf.range(0, self.width, lanes):
            finite = sf.Carry(sf.Array[np.bool_, lanes].full(True))
            for j in sf.range(count):
                values = v.load((*self.batch, first + j, self.left + p), lanes).astype(self.wide)
                packed.store((j, 0), values)
                finite.value &= sf.isfinite(values)
            # A masked key has the weight 0, which hides a finite value and no other.
            harmless = finite.value.all()
            with sf.when(harmless):
                for i in sf.range(0, self.height, rows):
                    decay = self.decays.load((i, 0), (rows, 1))
                    tile = sf.Carry(self.sums.load((i, p), (rows, lanes)) * decay)
                    for j in sf.range(count):
                        column = self.weights.load((i, j), (rows, 1))
                        tile.value = sf.mac(column, packed.load((j, 0), lanes), tile.value)
                    self.sums.store((i, p), tile.value)
            with sf.when(~harmless):
                for i in sf.range(self.height):
                    row = sf.Carry(self.sums.load((i, p), lanes) * self.decays[i, 0])
                    for j in sf.range(count):
                        with sf.when(self.scores[i, j] != -np.inf):
                            values = packed.load((j, 0), lanes)
                            row.value = sf.mac(self.weights[i, j], values, row.value)
                    self.sums.store((i, p), row.value)

    def store(self, out: sf.Memory) -> None:
        lanes = self.schedule.lanes
        for i in sf.range(self.height):
            total = sf.where(self.totals[i] == 0, 1, self.totals[i])
            for p in sf.range(0, self.width, lanes):
                # Adding 0 drops the sign of a zero, which a masked value could have set.
                mean = (self.sums.load((i, p), lanes) + 0) / total
                out.store((*self.batch, self.top + i, self.left + p), mean.astype(out.dtype))


@sf.program
def attend(
    q: sf.Memory,
    k: sf.Memory,
    v: sf.Memory,
    mask: sf.Memory,
    reach: sf.Scalar,
    scale: sf.Scalar,
    out: sf.Memory,
    *,
    schedule: Schedule,
) -> None:
    """Query i sees the keys up to i + `reach` that `mask` keeps. An empty mask keeps all."""
    queries = _Queries(schedule, scale.dtype, out)
    stop = sf.minimum(v.shape[2], queries.top + queries.height + reach)
    for first in sf.range(0, stop, KEYS):
        count = sf.minimum(KEYS, stop - first)
        queries.score(q, k, first, count)
        queries.scale_and_mask(scale, mask, reach, first, count)
        queries.weigh()
        queries.accumulate(v, first, count)
    queries.store(out)
