"""Three programs for a matrix product. Each gives an output one chain of macs, k ascending.

Arrays have two batch axes and then a matrix. `bias` has the accumulator's type, and is empty when
there is nothing to add. An operand whose columns lie along memory is passed as its transpose, so
that loads follow memory. The flag that says so is read at run time, so that one compiled program
serves all layouts.
"""

from __future__ import annotations

import numpy as np

from ... import core as sf
from ..accumulators import DType, is_float
from ..order import identity
from .schedules import BlockSchedule, VectorSchedule, WarpSchedule

PACK_ROWS = 4  # rows of `b` that are converted together; divides a schedule's `square`
PREFETCH_ROWS = 16  # how far below them the next are fetched


class _Matrix:
    """This instance's matrix of a batch, read in the accumulator's type."""

    def __init__(self, batch: sf.Memory, dtype: DType, fill: np.generic | int = 0) -> None:
        self._batch, self._dtype, self._fill = batch, dtype, fill

    def load(
        self, row: sf.Scalar | int, column: sf.Scalar, lanes: int | tuple[int, ...] = ()
    ) -> sf.Value:
        return self._batch.load(_place(row, column), lanes, fill=self._fill).astype(self._dtype)

    def prefetch(self, row: sf.Scalar, column: sf.Scalar, rows: int) -> None:
        """Asks for one cache line in each of `rows` rows."""
        for i in range(rows):
            self._batch.prefetch(_place(row + i, column))


def _place(row: sf.Scalar | int, column: sf.Scalar) -> tuple[sf.Scalar | int, ...]:
    return sf.program_id(2), sf.program_id(1), row, column


def _corner(
    out: sf.Memory, height: sf.Scalar | int, width: sf.Scalar | int
) -> tuple[sf.Scalar, sf.Scalar]:
    """The first row and column of this instance's block."""
    across = sf.cdiv(out.shape[3], width)
    return sf.program_id(0) // across * height, sf.program_id(0) % across * width


def _mac(a: sf.Value, b: sf.Value, total: sf.Value) -> sf.Value:
    """One step of a chain. The product of bools is logical, as in NumPy."""
    return total | (a & b) if total.dtype == np.bool_ else sf.mac(a, b, total)


def _finish(
    out: sf.Memory, row: sf.Scalar | int, column: sf.Scalar, sums: sf.Value, bias: sf.Memory
) -> None:
    """Adds the bias, and makes the one rounding to the type of `out`."""
    total = sf.Carry(sums)
    with sf.when(bias.shape[0] > 0):
        total.value = sums + bias.load(column, sums.shape[-1])
    out.store(_place(row, column), total.value.astype(out.dtype))


class _PackedRows:
    """A few rows of `a`, converted once and then multiplied by every panel of `b`."""

    def __init__(
        self, a: sf.Memory, transposed: sf.Scalar, dtype: DType, schedule: BlockSchedule
    ) -> None:
        self._a, self._transposed, self._schedule = _Matrix(a, dtype), transposed, schedule
        self._line = schedule.line_bytes // a.dtype.itemsize
        padded = schedule.max_depth + schedule.square  # against cache-set conflicts
        self._packed = sf.scratch(dtype, (schedule.strip, padded), zeroed=False)
        self.height: sf.Scalar = sf.where(transposed, schedule.strip, schedule.rows)

    def pack(self, top: sf.Scalar, height: sf.Scalar, start: sf.Scalar, depth: sf.Scalar) -> None:
        """Takes `height` rows from `top` on, and of each `depth` elements from `start` on."""
        rows, square = self._schedule.rows, self._schedule.square
        with sf.when(self._transposed):
            for k in sf.range(0, depth, square):
                for i in sf.range(0, height, square):
                    self._packed.store((i, k), self._a.load(start + k, top + i, (square, square)).T)
        with sf.when(~self._transposed):
            for k in sf.range(0, depth, square):
                self._packed.store((0, k), self._a.load(top, start + k, (rows, square)))

    def prefetch(self, top: sf.Scalar, start: sf.Scalar, stop: sf.Scalar) -> None:
        """Asks for a part of the rows that will be packed next."""
        with sf.when(~self._transposed):
            for k in sf.range(start, stop, self._line):
                self._a.prefetch(top, k, self._schedule.rows)

    def column(self, i: sf.Scalar, k: sf.Scalar) -> sf.Tile:
        """Element `k` of the rows of one tile, from row `i` on."""
        return self._packed.load((i, k), (self._schedule.rows, 1), bounds_check=False)


class _PackedPanels:
    """A part of `b`, converted once into panels that are as wide as the tile of sums.

    Each panel is one run of memory, so the innermost loop reads it from end to end.
    """

    def __init__(
        self, b: sf.Memory, transposed: sf.Scalar, dtype: DType, schedule: BlockSchedule
    ) -> None:
        self._b, self._transposed, self._schedule = _Matrix(b, dtype), transposed, schedule
        rows = (
            schedule.max_packed + schedule.max_width
        ) // schedule.lanes  # with each one's padding
        self._packed = sf.scratch(dtype, (rows, schedule.lanes), zeroed=False)

    def pack(self, left: sf.Scalar, panels: sf.Scalar, start: sf.Scalar, depth: sf.Scalar) -> None:
        """Takes `panels` panels from column `left` on, and of each `depth` rows from `start` on."""
        b, lanes, square = self._b, self._schedule.lanes, self._schedule.square
        self._pitch = sf.cdiv(depth, square) * square + 1  # padded against cache-set conflicts
        with sf.when(self._transposed):
            for panel in sf.range(panels):
                for k in sf.range(0, depth, square):
                    b.prefetch(left + (panel + 1) * lanes, start + k, rows=lanes)
                    tile = b.load(left + panel * lanes, start + k, (lanes, square))
                    self._packed.store((panel * self._pitch + k, 0), tile.T, bounds_check=False)
        with sf.when(~self._transposed):
            for k in sf.range(0, depth, PACK_ROWS):
                for panel in sf.range(panels):
                    b.prefetch(start + k + PREFETCH_ROWS, left + panel * lanes, rows=PACK_ROWS)
                    tile = b.load(start + k, left + panel * lanes, (PACK_ROWS, lanes))
                    self._packed.store((panel * self._pitch + k, 0), tile, bounds_check=False)

    def row(self, panel: sf.Scalar, k: sf.Scalar) -> sf.Array:
        place = panel * self._pitch + k, 0
        return self._packed.load(place, self._schedule.lanes, bounds_check=False)


@sf.program
def matmul_blocks(
    a: sf.Memory,
    a_transposed: sf.Scalar,
    b: sf.Memory,
    b_transposed: sf.Scalar,
    bias: sf.Memory,
    out: sf.Memory,
    block_height: sf.Scalar,
    block_width: sf.Scalar,
    block_depth: sf.Scalar,
    *,
    schedule: BlockSchedule,
) -> None:
    """One block of outputs, `block_depth` steps of k at a time.

    The converted part of `b` stays in the second-level cache while the rows of `a` go past it,
    each few of them converted into the first level just before they are used.
    """
    dtype, rows, lanes = bias.dtype, schedule.rows, schedule.lanes
    steps = sf.where(a_transposed, a.shape[2], a.shape[3])
    top, left = _corner(out, block_height, block_width)
    height = sf.minimum(block_height, out.shape[2] - top)
    panels = sf.cdiv(sf.minimum(block_width, out.shape[3] - left), lanes)
    kept = sf.scratch(dtype, (schedule.max_sums // lanes, lanes), zeroed=False)  # tile after tile
    packed_a = _PackedRows(a, a_transposed, dtype, schedule)
    packed_b = _PackedPanels(b, b_transposed, dtype, schedule)

    for start in sf.range(0, sf.maximum(steps, 1), block_depth):  # with no steps, zeros are stored
        depth = sf.minimum(block_depth, steps - start)
        share = sf.cdiv(depth, panels)
        packed_b.pack(left, panels, start, depth)
        for first in sf.range(0, height, packed_a.height):
            count = sf.minimum(packed_a.height, height - first)
            packed_a.pack(top + first, count, start, depth)
            for i in sf.range(0, count, rows):
                for panel in sf.range(panels):
                    # A chain goes on from where the last part of k left it, so that the bits do
                    # not depend on the depth.
                    slot = (first + i) * panels + panel * rows
                    sums = sf.Carry(sf.Tile[dtype, rows, lanes].zeros())
                    with sf.when(start > 0):
                        sums.value = kept.load((slot, 0), (rows, lanes), bounds_check=False)
                        for j in range(rows):
                            kept.prefetch((slot + rows + j, 0))

                    # Each panel asks for its share of the next rows, which arrive meanwhile.
                    ahead = start + panel * share
                    packed_a.prefetch(top + first + rows, ahead, ahead + share)

                    # Nearly all of the time goes here. The tile stays in registers, so each
                    # element that is loaded serves a full row or column of it.
                    for k in sf.range(depth):
                        sums.value = _mac(packed_a.column(i, k), packed_b.row(panel, k), sums.value)

                    with sf.when(start + block_depth < steps):
                        kept.store((slot, 0), sums.value, bounds_check=False)
                    with sf.when(start + block_depth >= steps):
                        _finish(out, top + first + i, left + panel * lanes, sums.value, bias)


@sf.program
def matmul_vector(
    x: sf.Memory,
    b: sf.Memory,
    b_transposed: sf.Scalar,
    bias: sf.Memory,
    out: sf.Memory,
    block_width: sf.Scalar,
    *,
    schedule: VectorSchedule,
) -> None:
    """Some outputs of one row times a matrix, which is read once and so is not worth packing."""
    dtype, lanes, streams = bias.dtype, schedule.lanes, schedule.streams
    steps, left = x.shape[3], sf.program_id(0) * block_width
    width = sf.minimum(block_width, out.shape[3] - left)
    sums = sf.scratch(dtype, schedule.max_width, zeroed=False)
    # Past the last k, -0 times +0 changes no sum. Only a float can be filled with -0.
    vector = _Matrix(x, dtype, fill=identity(sf.add, x.dtype))
    matrix = _Matrix(b, dtype, fill=0 if is_float(x.dtype) else identity(sf.add, b.dtype))

    for j in sf.range(0, width, lanes):
        sums.store(j, sf.Array[dtype, lanes].zeros())

    with sf.when(b_transposed):
        factors = sf.scratch(dtype, streams, zeroed=False)  # a lane broadcasts faster from memory
        for j in sf.range(0, width, streams):
            total = sf.Carry(sums.load(j, streams))
            for start in sf.range(0, steps, streams):
                factors.store(0, vector.load(0, start, streams))
                rows = matrix.load(left + j, start, (streams, streams)).T
                for k in range(streams):
                    total.value = _mac(factors[k], rows[k], total.value)
            sums.store(j, total.value)

    with sf.when(~b_transposed):
        for start in sf.range(0, steps, streams):
            scales = [vector.load(0, start + k) for k in range(streams)]
            for j in sf.range(0, width, lanes):
                rows = matrix.load(start, left + j, (streams, lanes))
                partial = sums.load(j, lanes)
                for k, scale in enumerate(scales):
                    partial = _mac(scale, rows[k], partial)
                sums.store(j, partial)

    for j in sf.range(0, width, lanes):
        _finish(out, 0, left + j, sums.load(j, lanes), bias)


@sf.program
def matmul_warps(
    a: sf.Memory, b: sf.Memory, bias: sf.Memory, out: sf.Memory, *, schedule: WarpSchedule
) -> None:
    """For a GPU: a warp keeps one tile of sums in its registers for all of k."""
    dtype, (rows, lanes) = bias.dtype, schedule
    top, left = _corner(out, rows, lanes)
    sums = sf.Carry(sf.Tile[dtype, rows, lanes].zeros())
    for k in sf.range(a.shape[3]):
        column = _Matrix(a, dtype).load(top, k, (rows, 1))
        row = _Matrix(b, dtype).load(k, left, lanes)
        sums.value = _mac(column, row, sums.value)
    _finish(out, top, left, sums.value, bias)
