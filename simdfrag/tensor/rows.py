"""The walk along a row, which lets an op such as softmax be written as plain formulas.

`Row` and `launch_rows` are public. softmax.py shows how they are used.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import core as sf
from .accumulators import DType, mean_types
from .order import BLOCK, CHAINS, ColumnChains, greater_of, peak_of
from .packing import needs_packing, packed_batches
from .schedules import by_columns, floats_in
from .views import axis_last, batches

Term: TypeAlias = Callable[[sf.Scalar], sf.Value]
"""A function from the place `j` of a step to lanes in the row's `dtype`."""

Terms: TypeAlias = Iterator[tuple[sf.Scalar, sf.Value]]

_LEVELS = 64 - BLOCK.bit_length()  # the bits in the number of a block


class Row:
    """One row of an array, of any length and along any axis, as a program sees it.

    A program that `sf.launch_rows` runs gets one from `walk(x)`. It visits the row a step at a
    time. A term is a function from a step's place `j` to lanes of type `dtype`, such as
    `lambda j: sf.exp(row.load(x, j))`. Treat lanes, and the results of `sum` and `peak`, lane by
    lane only: for speed, the lanes may belong to several rows.
    """

    _lanes: int  # in each value
    _step: int  # from one place to the next

    def __init__(self, x: sf.Memory, axis: int) -> None:
        self._dtype = mean_types("a row", x.dtype).accumulator
        self._length: sf.Scalar = x.shape[axis]

    @property
    def dtype(self) -> DType:
        """The type to compute in: float32, or float64 for a row of float64 or integers."""
        return self._dtype

    @property
    def length(self) -> sf.Scalar:
        """The number of elements in the row."""
        return self._length

    def steps(self) -> Iterable[sf.Scalar]:
        """A run-time loop over the place `j` of each step."""
        return sf.range(0, self._length, self._step)

    def load(self, x: sf.Memory, j: sf.Scalar) -> sf.Value:
        """The step at `j` of this row of `x`, converted to `dtype`."""
        return x.load(self._index(j), self._lanes).astype(self._dtype)

    def load_mask(self, mask: sf.Memory, j: sf.Scalar) -> sf.Value:
        """The step at `j` of this row of an array of bools, for `sf.where`."""
        return mask.load(self._index(j), self._lanes)

    def store(self, out: sf.Memory, j: sf.Scalar | int, value: sf.Value) -> None:
        """Rounds `value` to the type of `out`, and writes it as the step at `j`.

        To give one result for each row, store it at 0 in an array whose rows have one element.
        """
        out.store(self._index(j), value.astype(out.dtype))

    def prefetch(self, x: sf.Memory, j: sf.Scalar, rows_ahead: sf.Scalar | int = 0) -> None:
        """Asks for a step of this row or a later one, so that it arrives during other work."""

    def peak(self, term: Term) -> sf.Value:
        """The greatest term, passing over NaN; -inf if there is none. A zero has either sign."""
        raise NotImplementedError

    def sum(self, term: Term) -> sf.Value:
        """The sum of the terms, in the order of `sf.sum`: the same bits on every target."""
        raise NotImplementedError

    def mean(self, term: Term) -> sf.Value:
        """`sum(term)` over the length."""
        return self.sum(term) / self._length.astype(self._dtype)

    def sum_and_terms(self, term: Term) -> tuple[sf.Value, Terms]:
        """`sum(term)`, and a loop over each `(j, term(j))`, for a term that is dear to compute.

        As many terms as fit the cache are kept from the sum, and the rest are computed again.
        """
        return self.sum(term), self._recomputed(term, 0)

    def _index(self, j: sf.Scalar | int) -> tuple[sf.Scalar | int, ...]:
        raise NotImplementedError

    def _recomputed(self, term: Term, start: int) -> Terms:
        for j in sf.range(start, self._length, self._step):
            yield j, term(j)

    def _full(self, value: float) -> sf.Array:
        return sf.Array[self._dtype, self._lanes].full(value)

    def _pairwise(
        self, lanes: int, block_sum: Callable[[sf.Scalar, sf.Scalar], sf.Value]
    ) -> sf.Value:
        """Adds neighbouring blocks in pairs, as a binary counter carries.

        The stack holds one finished subtree for each set bit in the number of the current block.
        """
        stack = sf.scratch(self._dtype, (_LEVELS + 1, lanes), zeroed=False)
        total: sf.Value = sf.Array[self._dtype, lanes].zeros()
        depth: sf.Scalar | int = 0
        blocks = sf.cdiv(self._length, BLOCK)
        for block in sf.range(blocks):
            first = block * BLOCK
            total = block_sum(first, sf.minimum(BLOCK, self._length - first))
            # Adding 1 clears the bits that carry. The last block takes in all that is left.
            ready = sf.where(block == blocks - 1, block, block & ~(block + 1))
            while ready:
                depth, ready = depth - 1, ready & (ready - 1)
                total = stack.load((depth, 0), lanes) + total
            stack.store((depth, 0), total)
            depth += 1
        return total


class ByRows(Row):
    """Row `inner` of (outer, inner, length), a chain in each lane. A peak or a sum is a scalar."""

    _lanes = _step = CHAINS

    def __init__(self, x: sf.Memory, inner: sf.Scalar, schedule: Schedule) -> None:
        super().__init__(x, axis=2)
        self._outer, self._inner, self._schedule = sf.program_id(1), inner, schedule

    def _index(self, j: sf.Scalar | int) -> tuple[sf.Scalar | int, ...]:
        return self._outer, self._inner, j

    def prefetch(self, x: sf.Memory, j: sf.Scalar, rows_ahead: sf.Scalar | int = 0) -> None:
        for lane in range(0, CHAINS, self._schedule.line_bytes // x.dtype.itemsize):
            x.prefetch((self._outer, self._inner + rows_ahead, j + lane))

    def peak(self, term: Term) -> sf.Value:
        peaks: sf.Value = self._full(-np.inf)
        for j in self.steps():
            inside = sf.tail_mask(self._length - j, CHAINS)
            peaks = greater_of(peaks, sf.where(inside, term(j), -np.inf))
        return peak_of(peaks)

    def sum(self, term: Term) -> sf.Value:
        return self._sum(lambda first, i: term(first + i))

    def sum_and_terms(self, term: Term) -> tuple[sf.Value, Terms]:
        room = self._schedule.cached_terms
        if not room:
            return super().sum_and_terms(term)
        cache = sf.scratch(self._dtype, room + BLOCK, zeroed=False)

        def keep(first: sf.Scalar, i: sf.Scalar) -> sf.Value:
            value = term(first + i)
            cache.store(sf.minimum(first, room) + i, value)  # later blocks land in the spare one
            return value

        def terms() -> Terms:
            for j in sf.range(0, sf.minimum(self._length, room), CHAINS):
                yield j, cache.load(j, CHAINS)
            yield from self._recomputed(term, room)

        return self._sum(keep), terms()

    def _sum(self, term: Callable[[sf.Scalar, sf.Scalar], sf.Value]) -> sf.Value:
        """`term` is given the start of a block and a place in it."""

        def block_sum(first: sf.Scalar, count: sf.Scalar) -> sf.Value:
            chains = self._full(-0.0)
            for i in sf.range(0, count, CHAINS):
                chains += sf.where(sf.tail_mask(count - i, CHAINS), term(first, i), -0.0)
            return chains.sum(keepdims=True)

        return self._pairwise(1, block_sum)[0]


class ByColumns(Row):
    """Neighbouring rows of (outer, length, inner), one in each lane of every value."""

    _step = 1

    def __init__(self, x: sf.Memory, schedule: Schedule) -> None:
        super().__init__(x, axis=1)
        self._lanes = schedule.columns
        self._outer, self._left = sf.program_id(1), sf.program_id(0) * self._lanes
        self._chains = ColumnChains(self._dtype, self._lanes)

    def _index(self, j: sf.Scalar | int) -> tuple[sf.Scalar | int, ...]:
        return self._outer, j, self._left

    def peak(self, term: Term) -> sf.Value:
        peaks: sf.Value = self._full(-np.inf)
        for j in self.steps():
            peaks = greater_of(peaks, term(j))
        return peaks

    def sum(self, term: Term) -> sf.Value:
        chains = self._chains

        def block_sum(first: sf.Scalar, count: sf.Scalar) -> sf.Value:
            for chain in sf.range(sf.minimum(count, CHAINS)):
                chains[chain] = self._full(-0.0)
            for i in sf.range(count):
                chains[i % CHAINS] += term(first + i)
            return chains.fold(sf.add, count)

        return self._pairwise(self._lanes, block_sum)


class Schedule(NamedTuple):
    """How rows are walked. A program is given one as `walk`, and calls it to get its `Row`."""

    columns: int  # rows side by side in an instance that goes by columns; 0 to go by rows
    cached_terms: int  # held from one pass to the next; a multiple of BLOCK
    line_bytes: int  # that one prefetch brings

    def __call__(self, x: sf.Memory) -> Row:
        return ByColumns(x, self) if self.columns else ByRows(x, sf.program_id(0), self)


@functools.cache
def schedule_for(target: sf.Target, use_columns: bool) -> Schedule:
    if use_columns:  # the chains take half of the first-level cache, and the elements the rest
        return Schedule(floats_in(target.l1_bytes // 2) // CHAINS, 0, target.line_bytes)
    terms = 0 if target.is_gpu else floats_in(target.l2_bytes)  # a GPU has too little scratch
    return Schedule(0, terms // BLOCK * BLOCK, target.line_bytes)


def launch_rows(
    program: sf.Program,
    x: sf.Tensor,
    /,
    *others: sf.Tensor | np.generic | float | None,
    axis: int = -1,
    **constants: object,
) -> None:
    """Runs `program(x, *others, walk=..., **constants)` on each row of `x` along `axis`.

    Call it in the body of an `@sf.op`. In the program, `walk(x)` gives the `sf.Row`, through which
    every array is loaded and stored. The arrays among `others` have the shape of `x`, except that
    their length along `axis` may differ. Scalars and None are passed as they are. An array without
    axes is a row of one element.
    """
    given = [x, *others]
    arrays = {i: a for i, a in enumerate(given) if not isinstance(a, NOT_ARRAYS)}
    axis = normalize_axis_index(axis, x.ndim or 1)
    order = axis_last(x.ndim or 1, axis)
    for a in arrays.values():
        if a.shape != x.shape and _across(a, axis) != _across(x, axis):
            raise ValueError(
                f"launch_rows along axis {axis} needs the other axes to match, but got arrays of "
                f"shapes {x.shape} and {a.shape}; use sf.broadcast_to to repeat one"
            )
    rows = [a.transpose(order) if a.ndim else a.reshape(1) for a in arrays.values()]
    target, rank = sf.target_of(x), len(order) - 1

    def arguments(views: Sequence[sf.Tensor]) -> tuple[list[object], Schedule]:
        walk = schedule_for(target, by_columns(views[0]))
        laid = (view.transpose(0, 2, 1) if walk.columns else view for view in views)
        return [next(laid) if i in arrays else a for i, a in enumerate(given)], walk

    written: list[int] = []
    if needs_packing(rows, rank):  # only the program's trace tells which copies must go back
        args, walk = arguments(next(batches(rows, rank)))
        variant = program._specialize(args, {"walk": walk, **constants})[0]  # noqa: SLF001
        passed = [i for i, a in enumerate(given) if a is not None]
        written = [[*arrays].index(passed[parameter]) for parameter in variant.function.written]
    for views in packed_batches(rows, rank, written, read=written):
        outer, inner, _ = views[0].shape
        args, walk = arguments(views)
        program[sf.cdiv(inner, walk.columns or 1), outer](*args, walk=walk, **constants)


NOT_ARRAYS = int, float, np.generic, type(None)


def _across(x: sf.Tensor, axis: int) -> tuple[int, ...]:
    """The shape, with 1 for the length along `axis`."""
    return tuple(1 if i == axis else length for i, length in enumerate(x.shape))
