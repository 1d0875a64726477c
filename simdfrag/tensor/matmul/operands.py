"""How an instance of a product's program finds its matrices, and stores its results.

Arrays have two batch axes and then a matrix. `bias` is empty when there is nothing to add. An
operand whose columns lie along memory is passed as its transpose, so that loads follow memory. On a
CPU these are seen at run time, so that one compiled program serves all cases.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ... import core as sf
from ..schedules import Index

PANEL = 64
"""The columns in a panel of packed weights: enough chains for one row to fill any CPU's adders."""


class Matrix(NamedTuple):
    """This instance's matrix of a batch, from some column on."""

    batch: sf.Memory
    fill: np.generic | int = 0
    inner: sf.Scalar | None = None  # its place on the second axis, if not the instance's
    left: Index = 0

    def from_column(self, column: Index, packed: sf.Scalar | np.bool_) -> Matrix:
        """If it is `packed`, the second batch axis counts its panels, and only one is in reach."""
        inner = sf.where(packed, column // PANEL, sf.program_id(1))
        return self._replace(inner=inner, left=sf.where(packed, column % PANEL, column))

    def place(self, row: Index, column: Index) -> tuple[Index, ...]:
        inner = sf.program_id(1) if self.inner is None else self.inner
        return sf.program_id(2), inner, row, self.left + column

    def load(self, row: Index, column: Index, lanes: int | tuple[int, ...] = ()) -> sf.Value:
        return self.batch.load(self.place(row, column), lanes, fill=self.fill)


class ReadAhead:
    """Fetches a band of a matrix in the order of memory, a little at a time.

    Products read many rows in turn, which memory serves at half the speed, and which are more
    streams than a CPU follows by itself.
    """

    def __init__(self, matrix: Matrix, length: Index, level: int = 2) -> None:
        """A band has `length` elements of each row, from the first column of `matrix` on."""
        self._matrix, self._length, self._level = matrix, length, level
        self._row, self._column = sf.Carry(0), sf.Carry(0)

    def start(self, top: Index) -> None:
        self._row.value, self._column.value = top, 0

    def fetch(self, count: int) -> None:
        """The next `count` elements. They may pass the end of a row, as if the rows adjoined."""
        row, column = self._row.value, self._column.value
        self._matrix.batch.prefetch(self._matrix.place(row, column), count, level=self._level)
        wraps = column + count >= self._length
        self._row.value = sf.where(wraps, row + 1, row)
        self._column.value = sf.where(wraps, column + count - self._length, column + count)


def corner(out: sf.Memory, height: Index, width: Index) -> tuple[sf.Scalar, sf.Scalar]:
    """The first row and column of this instance's block."""
    across = sf.cdiv(out.shape[3], width)
    return sf.program_id(0) // across * height, sf.program_id(0) % across * width


def finish(out: sf.Memory, row: Index, column: Index, sums: sf.Value, bias: sf.Memory) -> None:
    """Adds the bias, and makes the one rounding to the type of `out`."""
    if bias.shape[0] > 0:
        sums += bias.load(column, sums.shape[-1])
    out.store(Matrix(out).place(row, column), sums.astype(out.dtype))
