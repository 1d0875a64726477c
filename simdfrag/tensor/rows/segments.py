"""A row so long, among so few, that several instances share it.

An instance cannot wait for another. So the program is launched once for each peak or sum, to make
the segments' parts of it, and once more for what follows. All its other loops are empty meanwhile.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from ... import core as sf
from ..accumulators import mean_types
from ..order import BLOCK, identity, in_pairs, peak_of
from ..schedules import MULTIPROCESSORS, Index


class Limits(NamedTuple):
    """Of the segments of one row."""

    most: int
    least_size: int  # doubled until it is long enough, so that it is a subtree of the order


ON_A_CPU, ON_A_GPU = Limits(64, 4 * BLOCK), Limits(1024, BLOCK)
MIN_SEGMENTS = 8  # of a row that pays for the launches

Span: TypeAlias = tuple[Index, sf.Scalar]


def launches(x: sf.Tensor, folds: int) -> Iterator[tuple[int, sf.Tensor]]:
    """For (outer, inner, length): the third axis of each launch's grid, and its `partials`."""
    (outer, inner, length), wide = x.shape, mean_types("a row", x.dtype).accumulator
    is_gpu = sf.target_of(x).is_gpu
    most, size = ON_A_GPU if is_gpu else ON_A_CPU
    workers = 4 * MULTIPROCESSORS if is_gpu else sf.get_num_threads()
    if length < MIN_SEGMENTS * size or 2 * outer * inner > workers:
        yield 1, sf.empty((0, 0, 1, 0), wide, like=x)
        return
    while size * most < length:
        size *= 2
    segments = sf.cdiv(length, size)
    partials = sf.empty((outer, inner, folds + 1, segments), wide, like=x)
    for launch in range(folds + 1):
        yield segments, partials[:, :, : launch + 1]


class Segment:
    """This instance's part of a row, which is all of it unless the grid has a third axis."""

    def __init__(
        self,
        partials: sf.Memory,
        folds: int,
        length: sf.Scalar,
        *,
        on_gpu: bool,
        more: bool = False,
    ) -> None:
        """With `more`, peaks and sums may follow those that `folds` counts, and each instance
        makes them whole. They must read nothing that the program writes.
        """
        self._partials, self._length = partials, length
        self._traced, self._most = itertools.count(), math.inf if more else folds
        self.is_whole = sf.num_programs(2) == 1
        self._folds, self._made = sf.where(self.is_whole, 0, folds), sf.Carry(0)
        self._limits = ON_A_GPU if on_gpu else ON_A_CPU
        size: Index = self._limits.least_size
        while size * sf.num_programs(2) < length:
            size *= 2
        self._start = sf.program_id(2) * size
        self._stop = sf.minimum(self._start + size, length)

    def is_due(self) -> sf.Scalar:
        """Whether this is the launch for what follows the peaks and sums so far."""
        return self._made.value == self._partials.shape[2] - 1

    def span(self) -> Span:
        return self._start, sf.where(self.is_due(), self._stop, self._start)

    def owns(self, j: int) -> sf.Scalar:
        """Whether to store at `j` now. Rows of a result may be longer, so the last has no end."""
        before_stop = (j < self._stop) | (self._stop == self._length)
        return self.is_due() & (self._start <= j) & before_stop

    def fold(self, row: sf.Scalar, over: Callable[[Span], sf.Value], *, peak: bool) -> sf.Value:
        """A row's peak or sum, from a function that gives that of a span."""
        if next(self._traced) >= self._most:
            raise ValueError(f"the program makes more peaks and sums than folds={self._most}")
        number, due = self._made.value, self.is_due()
        shared = number < self._folds
        start, stop = sf.where(shared, self._start, 0), sf.where(shared, self._stop, self._length)
        result = over((start, sf.where(due, stop, start)))
        if shared:
            place = sf.program_id(1), row, number
            if due:
                self._partials[(*place, sf.program_id(2))] = result
            elif number < self._partials.shape[2]:
                fill = -np.inf if peak else identity(sf.add, result.dtype)
                parts = self._partials.load((*place, 0), self._limits.most, fill=fill)
                result = peak_of(parts) if peak else in_pairs(sf.add, parts)
            self._made.value = number + 1
        return result
