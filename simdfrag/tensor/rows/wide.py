"""The two walks of a GPU, whose steps are wide enough for several warps."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np

from ... import core as sf
from ..accumulators import mean_types
from ..order import BLOCK, CHAINS, filled, greater_of, peak_of, sum_of_blocks
from ..schedules import WARP, ColumnTile, Index
from .row import Row, Term, Terms
from .segments import Segment, Span
from .walks import ByRows

THREAD_BYTES = 128  # of the terms that one thread holds
MAX_WARPS = 16  # with more, a thread would have too few registers
_NEIGHBOURS = 3  # halvings that stay within a thread's run of 16-bit elements


def whole_row(target: sf.Target, x: sf.Tensor) -> int:
    """The lanes of a step that holds all of a row of (outer, inner, length), or 0 if none does.

    There are few such numbers, since each is a program to compile.
    """
    size, length = mean_types("a row", x.dtype).accumulator.itemsize, x.shape[2]
    longest = min(MAX_WARPS * WARP * THREAD_BYTES, target.shared_bytes * 7 // 8) // size
    short = (64, 128, 256, 512, 768, 1024, 1536, 2048, 3072)
    choices = (*short, *range(BLOCK, longest + 1, BLOCK))
    return next((lanes for lanes in choices if 0 < length <= lanes), 0)


class ByBlocks(ByRows):
    """Row `inner` of (outer, inner, length), a block of order.py at a time.

    With `whole`, it has one step of that many lanes instead. The compiler then sees that each pass
    loads the same, so the row is read once and stays in registers.
    """

    def __init__(self, x: sf.Memory, inner: sf.Scalar, segment: Segment | None, whole: int) -> None:
        super().__init__(x, inner, segment)
        self._step = whole or BLOCK
        self._shape = (self._step,)
        self._only = sf.Carry(0).value if whole else None  # a place is a run-time value
        warps = sf.cdiv(self._step * self._dtype.itemsize, WARP * THREAD_BYTES)
        sf.use_warps(1 << (warps - 1).bit_length())

    def _steps(self, span: Span) -> Iterable[sf.Scalar]:
        return sf.range(*span, self._step) if self._only is None else [self._only]

    def steps(self) -> Iterable[sf.Scalar]:
        return self._steps(self._span())

    def peak(self, term: Term) -> sf.Value:
        def over(span: Span) -> sf.Value:
            peaks = self._full(-np.inf)
            for j in self._steps(span):
                inside = sf.tail_mask(span[1] - j, self._step)
                peaks = greater_of(peaks, sf.where(inside, term(j), -np.inf))
            for _ in range(_NEIGHBOURS):
                peaks = greater_of(peaks[0::2], peaks[1::2])
            rows = peaks.reshape(-1, len(peaks) & -len(peaks))
            return peak_of(functools.reduce(greater_of, rows))

        return self._fold(over, peak=True)

    def _step_sum(self, terms: sf.Value, count: sf.Scalar) -> sf.Value:
        """A chain's terms lie in many threads, so they meet in scratch. A row there is a block."""
        blocks, size = sf.cdiv(self._step, BLOCK), min(self._step, BLOCK)
        staged = sf.scratch(self._dtype, (blocks, size), zeroed=False)
        terms = sf.where(sf.tail_mask(count, self._step), terms, -0.0)
        staged.store((0, 0), terms.reshape(blocks, size), bounds_check=False)
        chains = filled(self._dtype, (blocks, CHAINS), -0.0)
        for i in sf.range(0, size, CHAINS):
            chains += staged.load((0, i), (blocks, CHAINS), bounds_check=False)
        sums = [*chains.sum(-1, keepdims=True)]
        while len(sums) > 1:
            sums = [functools.reduce(sf.add, sums[i : i + 2]) for i in range(0, len(sums), 2)]
        return sums[0]

    def sum(self, term: Term) -> sf.Value:
        if self._only is not None:
            return self._step_sum(term(self._only), self._length)[0]

        def block_sum(first: sf.Scalar, count: sf.Scalar) -> sf.Value:
            return self._step_sum(term(first), count)

        return self._fold(
            lambda span: sum_of_blocks(self._dtype, 1, block_sum, *span)[0], peak=False
        )

    def sum_and_terms(self, term: Term) -> tuple[sf.Value, Terms]:
        if self._only is None:
            return super().sum_and_terms(term)
        terms = term(self._only)
        return self.sum(lambda _: terms), iter([(self._only, terms)])


class ByColumnTiles(Row):
    """Neighbouring rows of (outer, length, inner), as the columns of tiles.

    A peak or a sum is a fragment, with a lane for each.
    """

    def __init__(self, x: sf.Memory, tile: ColumnTile) -> None:
        super().__init__(x, axis=1)
        self._tile, self._shape, self._step = tile, (*tile,), tile.height
        self._outer, self._left = sf.program_id(1), sf.program_id(0) * tile.columns
        sf.use_warps(tile.warps)

    def _index(self, j: Index) -> tuple[Index, ...]:
        return self._outer, j, self._left

    def peak(self, term: Term) -> sf.Value:
        peaks = self._full(-np.inf)
        for j in self.steps():
            inside = self._tile.inside(self._length - j)
            peaks = greater_of(peaks, sf.where(inside, term(j), -np.inf))
        return peak_of(peaks.T).reshape(-1)

    def sum(self, term: Term) -> sf.Value:
        def block_sum(first: sf.Scalar, count: sf.Scalar) -> sf.Value:
            chains = self._full(-0.0)
            for i in self._tile.steps(count):
                chains += sf.where(self._tile.inside(count - i), term(first + i), -0.0)
            return chains.sum(0)

        return sum_of_blocks(self._dtype, self._tile.columns, block_sum, 0, self._length)
