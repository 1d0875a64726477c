"""How a program walks a row of any length, so that its op can be written as plain formulas.

A walk visits the row a step at a time. A term is a function from a step's place `j` to lanes.
`Row` and `Columns` both sum in the order of order.py, so the choice is a matter of speed alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..lang.arrays import on_device
from ..lang.control import Carry, loop, program_id, when
from ..lang.fragments import Array
from ..lang.math import minimum, where
from ..lang.memory import scratch
from .accumulators import mean_types
from .order import BLOCK, LANES, first_lanes, greater_of, peak_of
from .reducing import by_columns
from .views import LINE, batches, pieces

Term: TypeAlias = Callable[[Any], Any]
Terms: TypeAlias = Iterator[tuple[Any, Any]]

DEPTH = 64 - BLOCK.bit_length()  # the bits in the number of a block
KEPT = 32 * BLOCK  # terms that a CPU holds between passes: they fit a second-level cache


class Walk:
    """What the two walks share. Values are in `dtype`, the wide type that the op works in."""

    step: int

    def __init__(self, x: Any, length: Any) -> None:
        self.dtype = mean_types("a row", x.dtype).accumulator
        self.length = length

    def index(self, j: Any) -> tuple[Any, ...]:
        raise NotImplementedError

    def peak(self, term: Term) -> Any:
        """The greatest term, passing over NaN. A zero may have either sign."""
        raise NotImplementedError

    def sum(self, term: Term) -> Any:
        raise NotImplementedError

    def prefetch(self, x: Any, j: Any, rows_on: Any = 0) -> None:
        """Asks for a step of this row or a later one, so that it arrives during other work."""

    def steps(self) -> Iterator[Any]:
        return loop(0, self.length, self.step)

    def load(self, x: Any, j: Any) -> Any:
        return x.load(self.index(j), LANES).astype(self.dtype)

    def keeps(self, mask: Any, j: Any) -> Any:
        return mask.load(self.index(j), LANES)

    def store(self, out: Any, j: Any, value: Any) -> None:
        """The one rounding to the result's type."""
        out.store(self.index(j), value.astype(out.dtype))

    def mean(self, term: Term) -> Any:
        return self.sum(term) / self.length.astype(self.dtype)

    def sum_and_terms(self, term: Term) -> tuple[Any, Terms]:
        """The sum, and a loop over each place with its term, for a term that is dear to compute."""
        return self.sum(term), self._recomputed(term, 0)

    def _recomputed(self, term: Term, start: int) -> Terms:
        for j in loop(start, self.length, self.step):
            yield j, term(j)

    def _full(self, value: float) -> Any:
        return Array[self.dtype, LANES].full(value)

    def _pairwise(self, lanes: int, block_sum: Callable[[Any, Any], Any]) -> Any:
        """Adds neighbouring blocks in pairs, as a binary counter carries.

        The stack holds one finished subtree for each set bit in the number of the current block.
        """
        stack = scratch(self.dtype, (DEPTH + 1, lanes), zeroed=False)
        total, depth = Carry(Array[self.dtype, lanes].zeros()), Carry(np.int64(0))
        blocks = pieces(self.length, BLOCK)
        for block in loop(blocks):
            first = block * BLOCK
            total.value = block_sum(first, minimum(BLOCK, self.length - first))
            # Adding 1 clears the bits that carry. The last block takes in all that is left.
            ready = where(block == blocks - 1, block, block & ~(block + 1))
            for level in loop(minimum(ready, DEPTH)):
                with when((ready >> level) & 1 == 1):
                    depth.value -= 1
                    total.value = stack.load((depth.value, 0), lanes) + total.value
            stack.store((depth.value, 0), total.value)
            depth.value += 1
        return total.value


class Row(Walk):
    """A row of (outer, inner, length), by default the instance's. A peak or a sum is a scalar."""

    step = LANES

    def __init__(self, x: Any, inner: Any = None) -> None:
        super().__init__(x, x.shape[2])
        self._row = program_id(1), program_id(0) if inner is None else inner

    def prefetch(self, x: Any, j: Any, rows_on: Any = 0) -> None:
        for lane in range(0, LANES, LINE // x.dtype.itemsize):
            x.prefetch((self._row[0], self._row[1] + rows_on, j + lane))

    def index(self, j: Any) -> tuple[Any, ...]:
        return (*self._row, j)

    def peak(self, term: Term) -> Any:
        peaks = Carry(self._full(-np.inf))
        for j in self.steps():
            inside = first_lanes(self.length - j)
            peaks.value = greater_of(peaks.value, where(inside, term(j), -np.inf))
        return peak_of(peaks.value)

    def sum(self, term: Term) -> Any:
        return self._sum(lambda first, i: term(first + i))

    def _sum(self, term: Callable[[Any, Any], Any]) -> Any:
        def block_sum(first: Any, count: Any) -> Any:
            chains = Carry(self._full(-0.0))
            for i in loop(0, count, LANES):
                chains.value += where(first_lanes(count - i), term(first, i), -0.0)
            return chains.value.sum()

        return self._pairwise(1, block_sum)[0]


class KeepingRow(Row):
    """A `Row` that holds its first KEPT terms in scratch, which a GPU has too little of."""

    def sum_and_terms(self, term: Term) -> tuple[Any, Terms]:
        kept = scratch(self.dtype, KEPT + BLOCK, zeroed=False)

        def keep(first: Any, i: Any) -> Any:
            value = term(first + i)
            kept.store(minimum(first, KEPT) + i, value)  # later blocks all land in the spare one
            return value

        def terms() -> Terms:
            for j in loop(0, minimum(self.length, KEPT), LANES):
                yield j, kept.load(j, LANES)
            yield from self._recomputed(term, KEPT)

        return self._sum(keep), terms()


class Columns(Walk):
    """An instance has LANES rows of (outer, length, inner), one in each lane of every value."""

    step = 1

    def __init__(self, x: Any) -> None:
        super().__init__(x, x.shape[1])
        self._outer, self._left = program_id(1), program_id(0) * LANES
        self._chains = scratch(self.dtype, (LANES, LANES), zeroed=False)

    def index(self, j: Any) -> tuple[Any, ...]:
        return self._outer, j, self._left

    def peak(self, term: Term) -> Any:
        peaks = Carry(self._full(-np.inf))
        for j in self.steps():
            peaks.value = greater_of(peaks.value, term(j))
        return peaks.value

    def sum(self, term: Term) -> Any:
        def chain(number: Any) -> Any:
            return self._chains.load((number, 0), LANES, bounds_check=False)

        def update(number: Any, value: Any) -> None:
            self._chains.store((number, 0), value, bounds_check=False)

        def block_sum(first: Any, count: Any) -> Any:
            for number in loop(minimum(count, LANES)):
                update(number, self._full(-0.0))
            for i in loop(count):
                update(i % LANES, chain(i % LANES) + term(first + i))
            for level in loop(LANES.bit_length() - 1):
                half = LANES // 2 >> level
                for number in loop(minimum(half, count - half)):  # an empty chain is skipped
                    update(number, chain(number) + chain(number + half))
            return chain(0)

        return self._pairwise(LANES, block_sum)


def launch(program: Any, arrays: Sequence[Any], axis: int) -> None:
    """Runs `program(*arrays, walk=)` on each row along `axis`. An array may be None."""
    rank = arrays[0].ndim - 1
    order = [*range(axis), *range(axis + 1, rank + 1), axis]
    for views in batches([a.transpose(order) for a in arrays if a is not None], rank):
        x = views[0]
        outer, inner, _ = x.shape
        walk: type[Walk] = Row if on_device(x) else KeepingRow
        if by_columns(x):
            walk, inner = Columns, pieces(inner, LANES)
            views = [view.transpose(0, 2, 1) for view in views]
        given = [None if a is None else views.pop(0) for a in arrays]
        program[inner, outer](*given, walk=walk)
