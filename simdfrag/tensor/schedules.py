"""What the schedules of several ops have in common. Nothing here changes a result.

A schedule is a record of sizes, which a memoised function chooses from the `sf.Target` and a
program takes as a compile-time argument. The constants that do change results are in order.py,
attention/schedules.py and random/, each marked as such.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from .. import core as sf
from .accumulators import DType
from .order import CHAINS

Index: TypeAlias = sf.Scalar | int

LANES = 64
"""The lanes of a fragment where any number would do: a warp of pairs, or a few CPU vectors."""

GRAIN_SIZE = 4096
"""About how many elements go to one instance of a program that handles each on its own."""

SLAB_SIZE = 1 << 18
"""The most results held in a wide type, and the most elements copied, at a time."""

SHORT_AXIS = 16
"""With fewer elements than this along an axis, most lanes laid along it would be idle."""

MIN_TILE_LANES = 16
"""The fewest lanes of a tile of sums. Fewer were slower for float64, though they spill less."""

MULTIPROCESSORS = 132
"""Of a large GPU. A launch with fewer instances leaves some of it idle."""

WARP = 32
"""The threads in one."""

RUN_BYTES = 16
"""What a GPU's thread loads with one instruction."""


def has_special_cases(target: sf.Target) -> bool:
    """Whether short rows, narrow matrices and tiny ones get programs of their own."""
    return not (target.is_gpu or target.general_only)


def by_columns(x: sf.Tensor) -> bool:
    """The choice of rows or columns, for an op along the last axis of (outer, inner, length).

    By rows, a fragment holds neighbours in one row. By columns, it holds one element of each of
    many rows, which is faster where the rows are short or lie across memory. Either way the
    elements of a row meet in the order of order.py, so the bits are the same.
    """
    _, inner, length = x.shape
    return inner >= SHORT_AXIS and (length <= SHORT_AXIS or abs(x.strides[1]) < abs(x.strides[2]))


class Tiles(NamedTuple):
    """A third choice, for short rows that lie along memory: several are the rows of a tile."""

    height: int
    longest: int  # row; a multiple of 64, and at most a block

    def suit(self, x: sf.Tensor) -> bool:
        _, inner, length = x.shape
        along = abs(x.strides[2]) <= abs(x.strides[1])
        return 0 < length <= self.longest and inner >= self.height and along


@functools.cache
def tiles_for(target: sf.Target) -> Tiles:
    """Eight vectors keep the adders busy. With much longer rows, a pass would miss the cache."""
    lanes = target.lanes[np.dtype(np.float32)]
    return Tiles(max(4, lanes // 2), 896 if has_special_cases(target) and lanes > 1 else 0)


class ColumnTile(NamedTuple):
    """How a GPU goes by columns: each row of a tile is a chain, or an element of a short axis."""

    height: int
    columns: int

    @property
    def warps(self) -> int:
        """A thread has eight lanes."""
        return self.height * self.columns // (8 * WARP)

    def steps(self, count: sf.Scalar) -> Iterable[Index]:
        """The first row of each tile. A short axis has one."""
        return sf.range(0, count, self.height) if self.height == CHAINS else [0]

    def inside(self, count: sf.Scalar) -> sf.Value:
        """A column that is true in the rows before `count`."""
        return sf.tail_mask(count, self.height).reshape(self.height, 1)


def column_tile(x: sf.Tensor, parts: int = 1) -> ColumnTile:
    """For (outer, inner, length), if `parts` instances share each length."""
    outer, inner, length = x.shape
    if length <= SHORT_AXIS:
        return ColumnTile(4, 256) if length <= 4 else ColumnTile(SHORT_AXIS, 64)
    is_wide = sf.cdiv(inner, 32) * outer * parts >= 2 * MULTIPROCESSORS
    return ColumnTile(CHAINS, 32 if is_wide else 16)


def floor_power_of_two(count: int) -> int:
    return 1 << count.bit_length() - 1


def floats_in(size: int) -> int:
    """How many float32 values fit in `size` bytes of cache, rounded down to a power of two.

    Nearly every op accumulates in float32, so the blocks of the other types are as long as its.
    """
    return floor_power_of_two(size // 4)


def register_tile(target: sf.Target, dtype: DType) -> tuple[int, int]:
    """The rows and lanes of the largest tile of sums that a CPU keeps in its registers.

    Each step adds a column times a row to the tile. The row needs a register for each of its
    vectors, and two more take the column's values in turn. That leaves 6 rows of 2 vectors with
    16 registers, and 6 of 4 with 32. Where the whole column is held, it leaves 5 of 4.
    """
    vectors = floor_power_of_two(target.registers // 8)
    rows = (target.registers - vectors - 2) // vectors
    if target.holds_factors:
        rows = (target.registers - vectors) // (vectors + 1)
    return rows, max(MIN_TILE_LANES, vectors * target.lanes[dtype])
