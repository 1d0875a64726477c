"""The program: each instance takes some queries through all the blocks of keys that they see.

One pass is the rule. A query whose result is not finite may have met an overflow that the true
answer does not have, so it gets up to three more, each with one more remedy. An element takes the
first finite result, which leaves it independent of the passes that its neighbours need.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import ml_dtypes
import numpy as np

from ... import core as sf
from ..accumulators import DType
from ..order import peak_of
from ..schedules import Index
from .schedules import KEYS, WEIGHT_SHRINK, Schedule
from .scores import Scoring, biased, capped, narrowed, scaled

# The first pass that has each remedy.
RESCORED = 1  # a score that overflowed is computed again in float64
SHIFTED = 2  # the query's greatest score, known by now, is taken off in float64
SHRUNK = 3  # the weights are scaled down, so that no sum of values can overflow
PASSES = 4

_Values: TypeAlias = Callable[[sf.Scalar, sf.Scalar], sf.Value]  # of a key, from some feature on


class _Queries:
    """Where one instance's queries are, and what it knows of them from pass to pass."""

    def __init__(self, schedule: Schedule, out: sf.Memory) -> None:
        self.schedule = schedule
        self.batch = sf.program_id(2), sf.program_id(1)
        across = sf.cdiv(out.shape[3], schedule.width)
        self.top = sf.program_id(0) // across * schedule.height
        self.left = sf.program_id(0) % across * schedule.width
        self.height = sf.minimum(schedule.height, out.shape[2] - self.top)
        self.width = sf.minimum(schedule.width, out.shape[3] - self.left)
        self.pending = sf.scratch(np.bool_, schedule.height, zeroed=False)
        self.peaks64 = sf.scratch(np.float64, schedule.height, zeroed=False)
        for i in sf.range(self.height):
            self.pending[i], self.peaks64[i] = True, -np.inf


class _Pass:
    """The running state of one pass, and the steps that take in a block of keys."""

    def __init__(self, queries: _Queries, scoring: Scoring, number: sf.Scalar) -> None:
        self.queries, self.scoring, self.number = queries, scoring, number
        self.batch, self.top, self.left = queries.batch, queries.top, queries.left
        self.height, self.width = queries.height, queries.width
        schedule = self.schedule = queries.schedule
        wide: DType = scoring.scale.dtype
        self.wide, self.lowest = wide, np.finfo(wide).min
        self.scores = sf.scratch(wide, (schedule.height, KEYS), zeroed=False)
        self.weights = sf.scratch(wide, (schedule.height, KEYS), zeroed=False)
        self.sums = sf.scratch(wide, (schedule.height, schedule.width), zeroed=False)
        self.peaks, self.bases, self.totals = (sf.scratch(wide, schedule.height) for _ in range(3))
        self.decays = sf.scratch(wide, (schedule.height, 1))
        self.clamped = sf.scratch(np.bool_, schedule.height)
        start = sf.where(number >= SHIFTED, wide.type(0), -np.inf)
        self.peak = sf.Carry(sf.Array[wide, schedule.height].full(start))
        for i in sf.range(self.height + schedule.rows - 1):  # a tile may pass the last query
            for j in sf.range(0, self.width, schedule.lanes):
                self.sums.store((i, j), sf.Array[wide, schedule.lanes].zeros())
            if i >= self.height:
                self.weights.store((i, 0), sf.Array[wide, KEYS].zeros())
        self.has_few = self.height <= schedule.few if schedule.few else False

    def score(self, first: sf.Scalar, count: sf.Scalar) -> None:
        """Each score is one chain over the features."""
        q, k = self.scoring.q, self.scoring.k
        rows, lanes, most = self.schedule.rows, self.schedule.lanes, self.schedule.depth
        packed_q = sf.scratch(self.wide, (rows, most), zeroed=False)
        packed_k = sf.scratch(self.wide, (KEYS // lanes, most, lanes), zeroed=False)
        panels, square = sf.cdiv(count, lanes), self.schedule.square

        def multiply(start: sf.Scalar, depth: sf.Scalar, rows: int) -> None:
            for i in sf.range(0, self.height, rows):
                for e in sf.range(0, depth, lanes):
                    queries = q.load((*self.batch, self.top + i, start + e), (rows, lanes))
                    packed_q.store((0, e), queries.astype(self.wide))
                for p in sf.range(panels):
                    tile = sf.Tile[self.wide, rows, lanes].zeros()
                    if start > 0:
                        tile = self.scores.load((i, p * lanes), (rows, lanes))
                    for e in sf.range(depth):
                        column = packed_q.load((0, e), (rows, 1), bounds_check=False)
                        keys = packed_k.load((p, e, 0), lanes, bounds_check=False)
                        tile = sf.mac(column, keys, tile)
                    self.scores.store((i, p * lanes), tile, bounds_check=False)

        for start in sf.range(0, sf.maximum(q.shape[3], 1), most):
            depth = sf.minimum(most, q.shape[3] - start)
            for j in sf.range(0, panels * lanes, square[0]):
                for e in sf.range(0, depth, square[1]):
                    keys = k.load((*self.batch, first + j, start + e), square)
                    place = j // lanes, e, j % lanes
                    packed_k.store(place, keys.T.astype(self.wide), bounds_check=False)
            if self.has_few:
                multiply(start, depth, rows // 2)
            else:
                multiply(start, depth, rows)

    def seen(self, i: sf.Scalar, first: sf.Scalar, count: sf.Scalar) -> sf.Scalar:
        """How many keys of the block `causal` leaves to a query. It may be negative."""
        return sf.minimum(count, self.top + i + self.scoring.reach + 1 - first)

    def cap_and_mask(self, first: sf.Scalar, count: sf.Scalar) -> None:
        """A key that a query does not see gets the score -inf, and no other does."""
        scoring, lanes = self.scoring, self.schedule.lanes
        scale: sf.Scalar | int = scoring.scale
        if scoring.softcap > 0:
            for i in sf.range(self.height):
                for j in sf.range(0, count, lanes):
                    products = self.scores.load((i, j), lanes, bounds_check=False)
                    scores = capped(scaled(products, scoring.scale), scoring.softcap)
                    self.scores.store((i, j), scores, bounds_check=False)
            scale = 1
        for i in sf.range(self.height):
            row = scaled(self.scores.load((i, 0), KEYS, bounds_check=False), scale)
            seen = self.seen(i, first, count)
            if seen < KEYS:
                row = sf.where(sf.tail_mask(seen, KEYS), row, -np.inf)
            if scoring.keep.shape[3] > 0:
                visible = scoring.keep.load((*self.batch, self.top + i, first), KEYS, fill=False)
                row = sf.where(visible, row, -np.inf)
            self.scores.store((i, 0), row, bounds_check=False)
            self.peaks[i] = peak_of(row)

    def add(self, bias: sf.Memory, first: sf.Scalar, count: sf.Scalar) -> None:
        """Adds a float mask."""
        lanes = self.schedule.lanes
        for i in sf.range(self.height):
            clamped = sf.Array[np.bool_, lanes].full(self.clamped[i])
            for j in sf.range(0, count, lanes):
                scores = self.scores.load((i, j), lanes, bounds_check=False)
                terms = bias.load((*self.batch, self.top + i, first + j), lanes)
                scores, low = biased(scores, terms)
                self.scores.store((i, j), scores, bounds_check=False)
                clamped |= low
            self.clamped[i] = clamped.any()

    def rescore(self, first: sf.Scalar, count: sf.Scalar) -> None:
        """The remedies for scores, a key at a time. The sound ones keep their bits."""
        peaks = self.queries.peaks64
        for i in sf.range(self.height):
            shift = sf.where(self.number >= SHIFTED, peaks[i], 0)
            for j in sf.range(sf.where(self.queries.pending[i], self.seen(i, first, count), 0)):
                place = (*self.batch, self.top + i, first + j)
                bias = self.scoring.bias64(place)
                score = self.scores[i, j].astype(np.float64)
                hidden = bias == -np.inf
                unsound = ~(abs(self.scores[i, j]) < -self.lowest)
                if unsound & ~hidden & ~sf.isnan(peaks[i]):  # NaN is for good
                    exact, minus_infinity = self.scoring.score64(place)
                    score = exact + bias
                    hidden = minus_infinity & sf.isfinite(bias)
                narrow, low = narrowed(score - shift, self.wide)
                self.scores[i, j] = sf.where(hidden, -np.inf, narrow)
                self.clamped[i] |= low & ~hidden
                peaks[i] = sf.maximum(peaks[i], score)

    def weigh(self) -> None:
        """Takes each query's greatest score so far off the block, so that exp cannot overflow."""
        height, lanes = self.schedule.height, self.schedule.lanes
        has_bias = sum(bias.shape[3] for bias in self.scoring.biases) > 0
        if has_bias | (self.number >= RESCORED):  # the scores have changed since
            for i in sf.range(self.height):
                self.peaks[i] = peak_of(self.scores.load((i, 0), KEYS, bounds_check=False))
        peak = sf.maximum(self.peak.value, self.peaks.load(0, height))
        base = sf.where(peak == -np.inf, 0, peak)
        self.decays.store((0, 0), sf.exp(self.peak.value - base).reshape(height, 1))
        self.bases.store(0, base)
        self.peak.value = peak
        for i in sf.range(self.height):
            self.weights.store((i, 0), sf.exp(self.scores.load((i, 0), KEYS) - self.bases[i]))
        if self.number >= SHRUNK:
            for i in sf.range(self.height):
                for j in sf.range(0, KEYS, lanes):
                    weights = self.weights.load((i, j), lanes, bounds_check=False)
                    self.weights.store((i, j), weights * WEIGHT_SHRINK, bounds_check=False)
        for i in sf.range(self.height):  # apart, so that the folds overlap
            total = self.weights.load((i, 0), KEYS).sum()
            self.totals[i] = sf.mac(self.totals[i], self.decays[i, 0], total)

    def accumulate(self, v: sf.Memory, first: sf.Scalar, count: sf.Scalar) -> None:
        """Carries each chain of weighted values on through the block.

        A masked key has the weight 0, which hides a finite value and no other. So tiles are for
        finite values, and where there is another the queries go one by one.
        """
        rows, lanes = self.schedule.rows, self.schedule.lanes
        packed = sf.scratch(self.wide, (KEYS, lanes), zeroed=False)

        def values(j: sf.Scalar, p: sf.Scalar) -> sf.Value:
            return v.load((*self.batch, first + j, self.left + p), lanes).astype(self.wide)

        def streamed(j: sf.Scalar, p: sf.Scalar) -> sf.Value:
            self.scoring.k.prefetch((*self.batch, first + KEYS + j, p), lanes, level=2)
            v.prefetch((*self.batch, first + KEYS + j, self.left + p), lanes, level=2)
            return values(j, p)

        def repeated(j: sf.Scalar, _: sf.Scalar) -> sf.Value:
            return packed.load((j, 0), lanes, bounds_check=False)

        def carried(i: sf.Scalar, p: sf.Scalar, rows: int, source: _Values) -> sf.Value:
            tile = self.sums.load((i, p), (rows, lanes)) * self.decays.load((i, 0), (rows, 1))
            for j in sf.range(count):
                column = self.weights.load((i, j), (rows, 1), bounds_check=False)
                tile = sf.mac(column, source(j, p), tile)
            return tile

        for p in sf.range(0, self.width, lanes):
            done: Index = 0
            if self.has_few:  # packing would cost more than it saves
                for i in sf.range(0, self.height, rows // 2):
                    tile = carried(i, p, rows // 2, streamed)
                    if sf.isnan(sum(tile * 0)).any():
                        break
                    self.sums.store((i, p), tile)
                    done = i + rows // 2
            else:
                zeros: sf.Value = sf.Array[self.wide, lanes].zeros()
                for j in sf.range(count):
                    packed.store((j, 0), row := values(j, p), bounds_check=False)
                    zeros = sf.mac(row, 0, zeros)
                if not sf.isnan(zeros).any():
                    for i in sf.range(0, self.height, rows):
                        self.sums.store((i, p), carried(i, p, rows, repeated))
                    done = self.height
            for i in sf.range(done, self.height):
                sums = self.sums.load((i, p), lanes) * self.decays[i, 0]
                for j in sf.range(count):
                    if self.scores[i, j] != -np.inf:
                        sums = sf.mac(self.weights[i, j], values(j, p), sums)
                self.sums.store((i, p), sums)

    def store(self, out: sf.Memory) -> sf.Scalar | bool:
        """Stores the results of the pending queries, and says whether any needs another pass."""
        queries, lanes = self.queries, self.schedule.lanes
        largest = float(ml_dtypes.finfo(out.dtype).max)
        self.peaks.store(0, self.peak.value)
        any_pending = False
        for i in sf.range(self.height):
            if queries.pending[i]:
                total = sf.where(self.totals[i] == 0, 1, self.totals[i])
                total = sf.where(self.clamped[i] & (self.peaks[i] == self.lowest), np.nan, total)
                fits = sf.Array[np.bool_, lanes].full(True)
                for p in sf.range(0, self.width, lanes):
                    place = (*self.batch, self.top + i, self.left + p)
                    sums = self.sums.load((i, p), lanes, bounds_check=False)
                    # Adding 0 drops the sign of a zero, which a masked value could have set.
                    mean = (sums + 0) / total
                    if self.number > 0:
                        # Only rounding takes a mean of finite values out of their range.
                        new = sf.clip(mean, -largest, largest)
                        new = sf.where(sf.isfinite(sums), new, mean)
                        mean = _better(out.load(place, lanes).astype(self.wide), new)
                    out.store(place, mean.astype(out.dtype))
                    fits &= abs(mean) <= largest
                hopeless = (self.number >= RESCORED) & ~sf.isfinite(queries.peaks64[i])
                queries.pending[i] = ~(fits.all() | hopeless)
                any_pending |= queries.pending[i]
        return any_pending


def _better(old: sf.Value, new: sf.Value) -> sf.Value:
    """The earlier result if it is finite. An infinity beats NaN, and every NaN is the same one."""
    better = sf.where(sf.isfinite(old) | sf.isnan(new), old, new)
    return sf.where(sf.isnan(better), np.nan, better)


@sf.program
def attend(
    q: sf.Memory,
    k: sf.Memory,
    v: sf.Memory,
    keep: sf.Memory,
    bias32: sf.Memory | None,
    bias64: sf.Memory | None,
    narrow_bias: sf.Memory | None,
    reach: sf.Scalar,
    scale: sf.Scalar,
    scale64: sf.Scalar,
    softcap: sf.Scalar,
    out: sf.Memory,
    failed: sf.Memory | None,
    *,
    schedule: Schedule,
) -> None:
    """If `failed` is given, the first pass has been made, and left only those queries to do."""
    biases = [bias for bias in (bias32, bias64, narrow_bias) if bias is not None]
    scoring = Scoring(q, k, keep, biases, reach, scale, scale64, softcap)
    queries = _Queries(schedule, out)
    sf.use_warps(schedule.warps)
    if failed is not None:
        place = *queries.batch, queries.top, queries.left // schedule.width
        if not failed.load(place, (schedule.height, 1)).any():
            return
    stop = sf.minimum(v.shape[2], queries.top + queries.height + reach)
    for number in sf.range(PASSES):
        state = _Pass(queries, scoring, number)
        for first in sf.range(0, stop, KEYS):
            count = sf.minimum(KEYS, stop - first)
            state.score(first, count)
            state.cap_and_mask(first, count)
            for bias in biases:
                if bias.shape[3] > 0:
                    state.add(bias, first, count)
            if number >= RESCORED:
                state.rescore(first, count)
            state.weigh()
            state.accumulate(v, first, count)
        if not state.store(out):
            break
