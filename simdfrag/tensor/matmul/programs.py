"""Three programs for a matrix product. All of them compute this, bit for bit:

    for i in range(m):
        for j in range(n):
            total = accumulator.type(0)
            for step in range(k):
                x, y = a[i, step].astype(accumulator), b[step, j].astype(accumulator)
                total = sf.mac(x, y, total)
            if len(bias):
                total += bias[j]
            out[i, j] = total.astype(out.dtype)

An output is one chain of macs, which cannot be reordered. So the speed comes from running many
chains side by side, and from using each element that is loaded in many of them.

`matmul_warps`, for a GPU, is the nearest to the loop above, and the one to read first. An instance
runs the chains of a tile of outputs, and each step adds a column of `a` times a row of `b`.

`matmul_blocks`, for a CPU, has the same innermost loop, and adds blocking for the caches. It takes
k in parts, and first packs each part of `a` and `b`: converts it, and lays it out in scratch in
the order in which that loop reads it.

`matmul_vector`, for a CPU when m is 1, uses each element of `b` once. It packs nothing, and reads
a few rows of `b` at a time in the order of memory.

Arrays have two batch axes and then a matrix. `bias` is empty when there is nothing to add. On a
CPU, an operand whose columns lie along memory is passed as its transpose, so that loads follow
memory. Both are seen at run time, so that one compiled program serves all cases.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ... import core as sf
from ..accumulators import DType, is_float
from ..order import identity
from .formats import Paired, Widened, is_exact, mac
from .schedules import BlockSchedule, VectorSchedule, WarpSchedule

PACK_ROWS = 4  # rows of `b` that are converted together; divides a schedule's `square`
PREFETCH_ROWS = 16  # how far below those the prefetch runs


class _Matrix:
    """This instance's matrix of a batch."""

    def __init__(self, batch: sf.Memory, fill: np.generic | int = 0) -> None:
        self._batch, self._fill = batch, fill

    def load(
        self, row: sf.Scalar | int, column: sf.Scalar, lanes: int | tuple[int, ...] = ()
    ) -> sf.Value:
        """Transpose the result before it is widened: narrow lanes are cheaper to move."""
        return self._batch.load(_place(row, column), lanes, fill=self._fill)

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


def _finish(
    out: sf.Memory, row: sf.Scalar | int, column: sf.Scalar, sums: sf.Value, bias: sf.Memory
) -> None:
    """Adds the bias, and makes the one rounding to the type of `out`."""
    if bias.shape[0] > 0:
        sums += bias.load(column, sums.shape[-1])
    out.store(_place(row, column), sums.astype(out.dtype))


class _PackedRows:
    """A few rows of `a`, converted once and then multiplied by every panel of `b`."""

    def __init__(
        self, a: sf.Memory, transposed: sf.Scalar, form: Widened | Paired, schedule: BlockSchedule
    ) -> None:
        self._a, self._transposed, self._schedule = _Matrix(a), transposed, schedule
        self._line, self.form = schedule.line_bytes // a.dtype.itemsize, form
        padded = schedule.max_depth + schedule.square  # against cache-set conflicts
        self._packed = sf.scratch(form.dtype, (schedule.strip, padded), zeroed=False)
        self._height: sf.Scalar = sf.where(transposed, schedule.strip, schedule.rows)

    def tiles(
        self, top: sf.Scalar, height: sf.Scalar, start: sf.Scalar, depth: sf.Scalar
    ) -> Iterator[tuple[sf.Scalar, sf.Scalar]]:
        """A loop down a block a tile at a time, which packs each strip of rows as it gets there.

        It gives the strip's first row in the block, and the tile's first row in the strip.
        """
        for strip in sf.range(0, height, self._height):
            count = sf.minimum(self._height, height - strip)
            self._pack(top + strip, count, start, depth)
            for i in sf.range(0, count, self._schedule.rows):
                yield strip, i

    def _pack(self, top: sf.Scalar, height: sf.Scalar, start: sf.Scalar, depth: sf.Scalar) -> None:
        """Takes `height` rows from `top` on, and of each `depth` elements from `start` on."""
        rows, square, steps = self._schedule.rows, self._schedule.square, self.form.steps
        if self._transposed:
            for k in sf.range(0, depth, square):
                for i in sf.range(0, height, square):
                    tile = self._a.load((start + k) * steps, top + i, (square * steps, square))
                    self._packed.store((i, k), self.form.pack(tile, 0).T, bounds_check=False)
        else:
            for k in sf.range(0, depth, square):
                tile = self._a.load(top, (start + k) * steps, (rows, square * steps))
                self._packed.store((0, k), self.form.pack(tile, 1), bounds_check=False)

    def prefetch_next(
        self, top: sf.Scalar, strip: sf.Scalar, start: sf.Scalar, depth: sf.Scalar
    ) -> None:
        """Asks for `depth` elements, from `start` on, of each row of the strip after this one."""
        below, steps = top + strip + self._schedule.rows, self.form.steps
        if not self._transposed:
            for k in sf.range(start * steps, (start + depth) * steps, self._line):
                self._a.prefetch(below, k, self._schedule.rows)

    def column(self, i: sf.Scalar, k: sf.Scalar) -> sf.Tile:
        """Element `k` of the rows of one tile, from row `i` on."""
        return self._packed.load((i, k), (self._schedule.rows, 1), bounds_check=False)


class _Panels(NamedTuple):
    """A packed part of `b`, cut into panels that are as wide as the tile of sums.

    Each panel is one run of memory, so the innermost loop reads it from end to end.
    """

    packed: sf.Memory
    pitch: sf.Scalar  # rows of `packed` from one panel to the next
    lanes: int

    def row(self, panel: sf.Scalar, k: sf.Scalar) -> sf.Array:
        return self.packed.load((panel * self.pitch + k, 0), self.lanes, bounds_check=False)


class _PanelPacker:
    """Converts one part of `b` after another, into the same scratch."""

    def __init__(
        self, b: sf.Memory, transposed: sf.Scalar, form: Widened | Paired, schedule: BlockSchedule
    ) -> None:
        self._b, self._transposed, self._schedule = _Matrix(b), transposed, schedule
        self._form = form
        rows = (schedule.max_packed + schedule.max_width) // schedule.lanes  # with their padding
        self._packed = sf.scratch(form.dtype, (rows, schedule.lanes), zeroed=False)

    def pack(
        self, left: sf.Scalar, panels: sf.Scalar, start: sf.Scalar, depth: sf.Scalar
    ) -> _Panels:
        """Takes `panels` panels from column `left` on, and of each `depth` rows from `start` on."""
        b, lanes, square = self._b, self._schedule.lanes, self._schedule.square
        pitch = sf.cdiv(depth, square) * square + 1  # padded against cache-set conflicts
        form, steps = self._form, self._form.steps
        if self._transposed:
            for j in sf.range(0, panels * lanes, square):
                for k in sf.range(0, depth, square // steps):
                    b.prefetch(left + j + square, (start + k) * steps, rows=square)
                    tile = form.pack(b.load(left + j, (start + k) * steps, (square, square)).T, 0)
                    place = j // lanes * pitch + k, j % lanes
                    self._packed.store(place, tile, bounds_check=False)
        else:
            for k in sf.range(0, depth, PACK_ROWS // steps):
                for panel in sf.range(panels):
                    row, column = (start + k) * steps, left + panel * lanes
                    b.prefetch(row + PREFETCH_ROWS, column, rows=PACK_ROWS)
                    tile = form.pack(b.load(row, column, (PACK_ROWS, lanes)), 0)
                    self._packed.store((panel * pitch + k, 0), tile, bounds_check=False)
        return _Panels(self._packed, pitch, lanes)


class _PartialSums:
    """The tiles of sums of a block, between one part of k and the next.

    A chain goes on from where the last part left it, so the bits do not depend on the parts.
    """

    def __init__(self, panels: sf.Scalar, dtype: DType, schedule: BlockSchedule) -> None:
        self._panels, self._rows, self._lanes = panels, schedule.rows, schedule.lanes
        shape = schedule.max_sums // schedule.lanes, schedule.lanes
        self._saved = sf.scratch(dtype, shape, zeroed=False)

    def slot(self, row: sf.Scalar, panel: sf.Scalar) -> sf.Scalar:
        """The row of scratch for the tile that starts at `row` of the block, in `panel`.

        Tiles lie one under another in the order of their visits. Before this one come the `row`
        rows above it in every panel, and then the tiles to its left.
        """
        return row * self._panels + panel * self._rows

    def resume(self, slot: sf.Scalar, start: sf.Scalar) -> sf.Value:
        """A tile's sums over the steps before `start`."""
        rows, lanes = self._rows, self._lanes
        sums = sf.Tile[self._saved.dtype, rows, lanes].zeros()
        if start > 0:
            sums = self._saved.load((slot, 0), (rows, lanes), bounds_check=False)
            for i in range(rows):
                self._saved.prefetch((slot + rows + i, 0))  # the next tile
        return sums

    def save(self, slot: sf.Scalar, sums: sf.Value) -> None:
        self._saved.store((slot, 0), sums, bounds_check=False)


def _accumulate(
    sums: sf.Value, a: _PackedRows, i: sf.Scalar, b: _Panels, panel: sf.Scalar, depth: sf.Scalar
) -> sf.Value:
    """Takes one tile through `depth` steps of k. Nearly all of the time goes here.

    The tile stays in registers, so each element that is loaded serves a full row or column of it.
    """
    for k in sf.range(depth):
        sums = a.form.mac(a.column(i, k), b.row(panel, k), sums)
    return sums


@sf.program
def matmul_blocks(
    a: sf.Memory,
    a_transposed: sf.Scalar,
    b: sf.Memory,
    b_transposed: sf.Scalar,
    bias: sf.Memory,
    out: sf.Memory,
    done: sf.Memory,
    block_height: sf.Scalar,
    block_width: sf.Scalar,
    block_depth: sf.Scalar,
    *,
    accumulator: DType,
    schedule: BlockSchedule,
) -> None:
    """One block of outputs, `block_depth` steps of k at a time.

    The converted part of `b` stays in the second-level cache while the rows of `a` go past it,
    each few of them converted into the first level just before they are used.

    Depths count packed elements. With a paired schedule, `done` is set to whether the block came
    out exact. With any other, a block that it marks is left alone; it may be empty.
    """
    lanes, block = schedule.lanes, (sf.program_id(2), sf.program_id(1), sf.program_id(0))
    pairs = [Paired(schedule.square) for _ in "ab"] if schedule.paired else []
    forms: Sequence[Widened | Paired] = pairs or [Widened(accumulator)] * 2
    a_form, b_form = forms
    steps = sf.cdiv(sf.where(a_transposed, a.shape[2], a.shape[3]), a_form.steps)
    stop = sf.maximum(steps, 1)  # with no steps, zeros are stored
    if not pairs:
        stop = sf.where(done.load(block, fill=False), 0, stop)
    top, left = _corner(out, block_height, block_width)
    height = sf.minimum(block_height, out.shape[2] - top)
    panels = sf.cdiv(sf.minimum(block_width, out.shape[3] - left), lanes)
    partial_sums = _PartialSums(panels, accumulator, schedule)
    packed_a = _PackedRows(a, a_transposed, a_form, schedule)
    packer = _PanelPacker(b, b_transposed, b_form, schedule)

    for start in sf.range(0, stop, block_depth):
        depth = sf.minimum(block_depth, steps - start)
        prefetch_depth = sf.cdiv(depth, panels)  # spreads the fetch of a strip over the panels
        packed_b = packer.pack(left, panels, start, depth)
        for strip, i in packed_a.tiles(top, height, start, depth):
            for panel in sf.range(panels):
                slot = partial_sums.slot(strip + i, panel)
                sums = partial_sums.resume(slot, start)
                packed_a.prefetch_next(top, strip, start + panel * prefetch_depth, prefetch_depth)
                sums = _accumulate(sums, packed_a, i, packed_b, panel, depth)
                if start + block_depth < steps:
                    partial_sums.save(slot, sums)
                else:
                    _finish(out, top + strip + i, left + panel * lanes, sums, bias)
    if pairs:
        done[block] = is_exact(*pairs)


@sf.program
def matmul_vector(
    x: sf.Memory,
    b: sf.Memory,
    b_transposed: sf.Scalar,
    bias: sf.Memory,
    out: sf.Memory,
    block_width: sf.Scalar,
    *,
    accumulator: DType,
    schedule: VectorSchedule,
) -> None:
    """Some outputs of one row times a matrix, which is read once and so is not worth packing."""
    lanes, streams = schedule.lanes, schedule.streams
    steps, left = x.shape[3], sf.program_id(0) * block_width
    width = sf.minimum(block_width, out.shape[3] - left)
    sums = sf.scratch(accumulator, schedule.max_width, zeroed=False)
    # Past the last k, -0 times +0 changes no sum. Only a float can be filled with -0.
    vector = _Matrix(x, fill=identity(sf.add, x.dtype))
    matrix = _Matrix(b, fill=0 if is_float(x.dtype) else identity(sf.add, b.dtype))

    for j in sf.range(0, width, lanes):
        sums.store(j, sf.Array[accumulator, lanes].zeros())

    if b_transposed:
        # A lane broadcasts faster from memory.
        factors = sf.scratch(accumulator, streams, zeroed=False)
        for j in sf.range(0, width, streams):
            total = sums.load(j, streams)
            for start in sf.range(0, steps, streams):
                factors.store(0, vector.load(0, start, streams).astype(accumulator))
                rows = matrix.load(left + j, start, (streams, streams)).T.astype(accumulator)
                for k in range(streams):
                    total = mac(factors[k], rows[k], total)
            sums.store(j, total)
    else:
        for start in sf.range(0, steps, streams):
            scales = [vector.load(0, start + k).astype(accumulator) for k in range(streams)]
            for j in sf.range(0, width, lanes):
                rows = matrix.load(start, left + j, (streams, lanes)).astype(accumulator)
                partial = sums.load(j, lanes)
                for k, scale in enumerate(scales):
                    partial = mac(scale, rows[k], partial)
                sums.store(j, partial)

    for j in sf.range(0, width, lanes):
        _finish(out, 0, left + j, sums.load(j, lanes), bias)


@sf.program
def matmul_warps(
    a: sf.Memory,
    b: sf.Memory,
    bias: sf.Memory,
    out: sf.Memory,
    *,
    accumulator: DType,
    schedule: WarpSchedule,
) -> None:
    """For a GPU: a warp keeps one tile of sums in its registers for all of k."""
    rows, lanes = schedule
    top, left = _corner(out, rows, lanes)
    sums: sf.Value = sf.Tile[accumulator, rows, lanes].zeros()
    for k in sf.range(a.shape[3]):
        column = _Matrix(a).load(top, k, (rows, 1)).astype(accumulator)
        row = _Matrix(b).load(k, left, lanes).astype(accumulator)
        sums = mac(column, row, sums)
    _finish(out, top, left, sums, bias)
