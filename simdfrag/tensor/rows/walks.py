"""The three ways to lay lanes on rows on a CPU. Each adds in the order of order.py."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from ... import core as sf
from ..order import (
    BLOCK,
    CHAINS,
    TILE_LANES,
    ColumnChains,
    greater_of,
    peak_of,
    reduce_tiles,
    sum_of_blocks,
)
from ..schedules import Index
from .row import Row, Term, Terms
from .segments import Segment, Span


class ByRows(Row):
    """Row `inner` of (outer, inner, length), a chain in each lane. A peak or a sum is a scalar."""

    _shape, _step = (CHAINS,), CHAINS

    def __init__(
        self, x: sf.Memory, inner: sf.Scalar, segment: Segment | None, cached_terms: int = 0
    ) -> None:
        super().__init__(x, axis=2)
        self._outer, self._inner = sf.program_id(1), inner
        self._segment, self._room = segment, cached_terms

    def _index(self, j: Index) -> tuple[Index, ...]:
        return self._outer, self._inner, j

    def _span(self) -> Span:
        return self._segment.span() if self._segment else (0, self._length)

    def _fold(self, over: Callable[[Span], sf.Value], *, peak: bool) -> sf.Value:
        if self._segment:
            return self._segment.fold(self._inner, over, peak=peak)
        return over((0, self._length))

    def steps(self) -> Iterable[sf.Scalar]:
        return sf.range(*self._span(), CHAINS)

    def store(self, out: sf.Memory, j: Index, value: sf.Value) -> None:
        if not (self._segment and isinstance(j, int)) or self._segment.owns(j):
            super().store(out, j, value)

    def prefetch(self, x: sf.Memory, j: sf.Scalar, rows_ahead: Index = 0) -> None:
        x.prefetch((self._outer, self._inner + rows_ahead, j), CHAINS)

    def peak(self, term: Term) -> sf.Value:
        def over(span: Span) -> sf.Value:
            peaks = self._full(-np.inf)
            for j in sf.range(*span, CHAINS):
                inside = sf.tail_mask(span[1] - j, CHAINS)
                peaks = greater_of(peaks, sf.where(inside, term(j), -np.inf))
            return peak_of(peaks)

        return self._fold(over, peak=True)

    def sum(self, term: Term) -> sf.Value:
        return self._sum(lambda first, i: term(first + i))

    def sum_and_terms(self, term: Term) -> tuple[sf.Value, Terms]:
        room = self._room
        if not room:
            return super().sum_and_terms(term)
        cache = sf.scratch(self._dtype, room + BLOCK, zeroed=False)
        kept = sf.where(self._segment.is_whole, room, 0) if self._segment else room

        def keep(first: sf.Scalar, i: sf.Scalar) -> sf.Value:
            value = term(first + i)
            cache.store(sf.minimum(first, kept) + i, value)  # later blocks land in the spare one
            return value

        def terms() -> Terms:
            start, stop = self._span()
            for j in sf.range(0, sf.minimum(self._length, kept), CHAINS):
                yield j, cache.load(j, CHAINS)
            for j in sf.range(start + kept, stop, CHAINS):
                yield j, term(j)

        return self._sum(keep), terms()

    def _sum(self, term: Callable[[sf.Scalar, sf.Scalar], sf.Value]) -> sf.Value:
        """`term` is given the start of a block and a place in it."""

        def block_sum(first: sf.Scalar, count: sf.Scalar) -> sf.Value:
            chains = self._full(-0.0)
            for i in sf.range(0, count, CHAINS):
                chains += sf.where(sf.tail_mask(count - i, CHAINS), term(first, i), -0.0)
            return chains.sum(keepdims=True)

        return self._fold(
            lambda span: sum_of_blocks(self._dtype, 1, block_sum, *span)[0], peak=False
        )


class ByTiles(Row):
    """Neighbouring short rows of (outer, inner, length), as the rows of tiles.

    A peak or a sum is a column. The rows share the cost of each loop, and their folds overlap.
    """

    _step = TILE_LANES

    def __init__(self, x: sf.Memory, height: int, longest: int) -> None:
        super().__init__(x, axis=2)
        self._shape, self._longest = (height, TILE_LANES), longest
        self._outer, self._top = sf.program_id(1), sf.program_id(0) * height
        self._length = sf.minimum(self._length, longest)  # shows that the loops are short

    def _index(self, j: Index) -> tuple[Index, ...]:
        return self._outer, self._top, j

    def prefetch(self, x: sf.Memory, j: sf.Scalar, rows_ahead: Index = 0) -> None:
        height = self._shape[0]  # where the rows adjoin, this goes through them in order
        x.prefetch((self._outer, self._top + rows_ahead * height, j * height), height * TILE_LANES)

    def _inside(self, term: Term, j: sf.Scalar, fill: float) -> sf.Value:
        return sf.where(sf.tail_mask(self._length - j, TILE_LANES), term(j), fill)

    def peak(self, term: Term) -> sf.Value:
        peaks = self._full(-np.inf)
        for j in self.steps():
            peaks = greater_of(peaks, self._inside(term, j, -np.inf))
        return peak_of(peaks)

    def sum(self, term: Term) -> sf.Value:
        def take(total: sf.Value, j: sf.Scalar) -> sf.Value:
            return total + self._inside(term, j, -0.0)

        return reduce_tiles(sf.add, self._full(-0.0), take, self._length)

    def sum_and_terms(self, term: Term) -> tuple[sf.Value, Terms]:
        height, _ = self._shape
        steps = self._longest // TILE_LANES
        cache = sf.scratch(self._dtype, (steps * height, TILE_LANES), zeroed=False)

        def place(j: sf.Scalar) -> tuple[sf.Scalar, int]:
            return j // TILE_LANES * height, 0

        def keep(j: sf.Scalar) -> sf.Value:
            value = term(j)
            cache.store(place(j), value, bounds_check=False)
            return value

        def terms() -> Terms:
            for j in self.steps():
                yield j, cache.load(place(j), self._shape, bounds_check=False)

        return self.sum(keep), terms()


class ByColumns(Row):
    """Neighbouring rows of (outer, length, inner), one in each lane of every value."""

    _step = 1

    def __init__(self, x: sf.Memory, lanes: int) -> None:
        super().__init__(x, axis=1)
        self._shape = (lanes,)
        self._outer, self._left = sf.program_id(1), sf.program_id(0) * lanes
        self._chains = ColumnChains(self._dtype, lanes)

    def _index(self, j: Index) -> tuple[Index, ...]:
        return self._outer, j, self._left

    def peak(self, term: Term) -> sf.Value:
        peaks = self._full(-np.inf)
        for j in self.steps():
            peaks = greater_of(peaks, term(j))
        return peaks

    def sum(self, term: Term) -> sf.Value:
        def block_sum(first: sf.Scalar, count: sf.Scalar) -> sf.Value:
            return self._chains.reduce(sf.add, lambda total, i: total + term(first + i), count)

        return sum_of_blocks(self._dtype, self._shape[0], block_sum, 0, self._length)
