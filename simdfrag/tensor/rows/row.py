"""What a program sees of a row, however it is walked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from ... import core as sf
from ..accumulators import DType, mean_types
from ..order import filled
from ..schedules import Index

Term: TypeAlias = Callable[[sf.Scalar], sf.Value]
"""A function from the place `j` of a step to lanes in the row's `dtype`."""

Terms: TypeAlias = Iterator[tuple[sf.Scalar, sf.Value]]


class Row:
    """One row of an array, of any length and along any axis, as a program sees it.

    A program that `sf.launch_rows` runs gets one from `walk(x)`. It visits the row a step at a
    time. A term is a function from a step's place `j` to lanes of type `dtype`, such as
    `lambda j: sf.exp(row.load(x, j))`. Treat lanes, and the results of `sum` and `peak`, lane by
    lane only: for speed, the lanes may belong to several rows.
    """

    _shape: tuple[int, ...]  # of each value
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
        return x.load(self._index(j), self._shape).astype(self._dtype)

    def load_mask(self, mask: sf.Memory, j: sf.Scalar) -> sf.Value:
        """The step at `j` of this row of an array of bools, for `sf.where`."""
        return mask.load(self._index(j), self._shape)

    def store(self, out: sf.Memory, j: Index, value: sf.Value) -> None:
        """Rounds `value` to the type of `out`, and writes it as the step at `j`.

        To give one result for each row, store it at 0 in an array whose rows have one element.
        """
        if not isinstance(j, int):  # a sum or a peak fills the step, in every kind of walk
            value = sf.broadcast_to(value, self._shape)
        out.store(self._index(j), value.astype(out.dtype))

    def prefetch(self, x: sf.Memory, j: sf.Scalar, rows_ahead: Index = 0) -> None:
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
        return self.sum(term), ((j, term(j)) for j in self.steps())

    def _index(self, j: Index) -> tuple[Index, ...]:
        raise NotImplementedError

    def _full(self, value: float) -> sf.Value:
        return filled(self._dtype, self._shape, value)
