"""Which thread holds which lane of a value.

Each bit of a lane's row and of its column comes from a bit of the thread's number, or is local: it
counts the thread's own lanes. Those are a small tile of their own, which it keeps in registers.
Threads that differ only in bits that a layout does not use hold copies. Where a length is no power
of two, some threads have spare lanes, which hold anything.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...ir.dtypes import NDArray
from ...ir.nodes import Shape, rows_and_columns
from ..layout import Index, linear

LOCAL = -1
VECTOR_BYTES = 16  # the most that one instruction loads or stores
THREAD = "sf_thread()"


def bit_count(length: int) -> int:
    """Of the indices below `length`."""
    return (length - 1).bit_length()


def weighted_bits(number: Index, weights: Mapping[int, int]) -> Index:
    """The sum of the weights of the bits that are set in `number`."""
    if isinstance(number, int):
        return sum(weight for bit, weight in weights.items() if number >> bit & 1)
    fields: list[list[int]] = []  # as first bit, width and weight
    for bit, weight in sorted(weights.items()):
        if fields and (bit, weight) == (sum(fields[-1][:2]), fields[-1][2] << fields[-1][1]):
            fields[-1][1] += 1
        elif weight:
            fields.append([bit, 1, weight])
    shifted = (f"({number}){f' >> {bit}' * bool(bit)} & {(1 << n) - 1}" for bit, n, _ in fields)
    return linear(*((f"({text})", field[2]) for text, field in zip(shifted, fields, strict=True)))


def as_function_of_thread(values: NDArray, cares: NDArray) -> tuple[int, dict[int, int]] | None:
    """A constant and a weight for each bit of a thread, which give its value where that matters."""
    threads, values = np.flatnonzero(cares), values.astype(np.int64)
    weights, total = {}, np.zeros(len(threads), np.int64)
    for bit in range(bit_count(len(values))):
        lower = threads[(threads >> bit & 1 == 0) & cares[threads ^ 1 << bit]]
        if len(lower):
            weights[bit] = int(values[lower[0] | 1 << bit]) - int(values[lower[0]])
            total += (threads >> bit & 1) * weights[bit]
    rest = values[threads] - total
    return (int(rest[0]), weights) if (rest == rest[0]).all() else None


class AxisLayout(NamedTuple):
    """Of the rows or the columns."""

    length: int
    bits: tuple[int, ...]  # for each bit of an index from the lowest, a thread's bit or LOCAL

    @property
    def offsets(self) -> tuple[int, ...]:
        """The indices that a thread holds, less its first."""
        return _offsets(self)

    @property
    def held(self) -> int:
        return len(self.offsets)

    @property
    def run(self) -> int:
        """How many neighbours a thread holds, in runs that are never partly spare."""
        local = next((i for i, bit in enumerate(self.bits) if bit != LOCAL), len(self.bits))
        return min(1 << local, self.length & -self.length)

    def first(self, thread: Index = THREAD) -> Index:
        """The least index that a thread holds."""
        return weighted_bits(thread, {b: 1 << i for i, b in enumerate(self.bits) if b != LOCAL})

    def offset(self, local: Index) -> Index:
        places = (i for i, bit in enumerate(self.bits) if bit == LOCAL)
        return weighted_bits(local, {bit: 1 << i for bit, i in enumerate(places)})

    def is_real(self, local: Index) -> str:
        """The test that a thread's lane is not spare. It is empty if none is."""
        offset = self.offset(local)
        farthest = offset if isinstance(offset, int) else self.offsets[-1]
        if int(self.first(-1)) + farthest < self.length:
            return ""
        return f"({linear((self.first(), 1), (offset, 1))} < {self.length})"

    def cut(self, length: int) -> AxisLayout:
        return AxisLayout(length, self.bits[: bit_count(length)])


@functools.lru_cache(maxsize=1024)
def _offsets(axis: AxisLayout) -> tuple[int, ...]:
    every = (int(axis.offset(local)) for local in range(1 << axis.bits.count(LOCAL)))
    return tuple(offset for offset in every if offset < axis.length)


class ThreadLayout(NamedTuple):
    """Of a value, seen as a tile."""

    rows: AxisLayout
    columns: AxisLayout

    @staticmethod
    def of(shape: Shape, bits: tuple[int, ...]) -> ThreadLayout:
        rows, columns = rows_and_columns(shape)
        split = bit_count(columns)
        return ThreadLayout(AxisLayout(rows, bits[split:]), AxisLayout(columns, bits[:split]))

    @property
    def bits(self) -> tuple[int, ...]:
        """Those of the columns, and then those of the rows."""
        return self.columns.bits + self.rows.bits

    @property
    def used(self) -> int:
        """The bits of a thread's number that choose its lanes."""
        return sum(1 << bit for bit in self.bits if bit != LOCAL)

    def cut(self, shape: Shape) -> ThreadLayout:
        """Of the first rows and columns. That is also the one for an operand that broadcasts."""
        rows, columns = rows_and_columns(shape)
        return ThreadLayout(self.rows.cut(rows), self.columns.cut(columns))


UNIFORM = ThreadLayout.of((), ())
"""Of a value with one lane, which every thread holds."""


@functools.lru_cache(maxsize=256)
def lanes_held(layout: ThreadLayout, threads: int) -> NDArray:
    """For each thread, the numbers in C order of its lanes. A spare one has -1."""
    rows, columns = (
        np.add.outer([axis.first(thread) for thread in range(threads)], axis.offsets)
        for axis in layout
    )
    rows, columns = rows[:, :, None], columns[:, None, :]
    real = (rows < layout.rows.length) & (columns < layout.columns.length)
    return np.where(real, rows * layout.columns.length + columns, -1).reshape(threads, -1)


def coalesced(shape: Shape, item_size: int, threads: int) -> ThreadLayout:
    """For memory: a thread holds as long a run as it can load, and the next thread the next."""
    row_bits, column_bits = map(bit_count, rows_and_columns(shape))
    local = max(0, row_bits + column_bits - bit_count(threads))
    run = min(column_bits, bit_count(VECTOR_BYTES // item_size), local)
    bits = (LOCAL,) * run + tuple(range(bit_count(threads))) + (LOCAL,) * local
    return ThreadLayout.of(shape, bits[: row_bits + column_bits])


def blocked(shape: Shape, item_size: int, threads: int) -> ThreadLayout:
    """For a column times a row: a thread's tile is about square, so that it needs few of each.

    The columns take the lowest bits, which keeps a fold along them within a warp where it can be.
    """
    row_bits, column_bits = map(bit_count, rows_and_columns(shape))
    local = max(0, row_bits + column_bits - bit_count(threads))
    local_rows = min(row_bits, max(local // 2, local - column_bits))
    bits: list[int] = []
    numbers = iter(range(bit_count(threads)))
    for count, own in ((column_bits, local - local_rows), (row_bits, local_rows)):
        run = min(own, bit_count(VECTOR_BYTES // item_size))
        bits += [LOCAL] * run + [next(numbers) for _ in range(count - own)] + [LOCAL] * (own - run)
    return ThreadLayout.of(shape, tuple(bits))
