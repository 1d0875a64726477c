"""Two matrices on a CPU: the innermost loop of tiles.py, with blocking for the caches.

An instance packs a part of `a`: converts it, and lays it out in scratch in the order in which that
loop reads it. That stays in the second-level cache. It then packs one small piece of `b` after
another into the first level, and takes all its rows through each. So `b` is read once, in step with
the arithmetic, however few the rows are.
"""

from __future__ import annotations

from collections.abc import Sequence

from ... import core as sf
from ..accumulators import DType
from ..schedules import Index
from .formats import Paired, PairedPanels, PairedRows, Widened
from .operands import PANEL, Matrix, ReadAhead, corner, finish
from .schedules import BlockSchedule

PACK_ROWS = 4  # rows of `b` that are converted together; divides a schedule's `square`

_Span = tuple[sf.Scalar, sf.Scalar]  # a start and a stop


class _PackedRows:
    """A part of the block's rows of `a`. The rows of each piece of k lie together."""

    def __init__(
        self,
        a: sf.Memory,
        transposed: sf.Scalar,
        pitch: sf.Scalar,
        form: Widened | Paired,
        schedule: BlockSchedule,
    ) -> None:
        self._a, self._transposed, self._pitch = Matrix(a), transposed, pitch
        self._last_row, self._form, self._schedule = a.shape[2] - 1, form, schedule
        shape = schedule.max_packed // schedule.piece, schedule.piece
        self._packed = sf.scratch(form.dtype, shape, zeroed=False)

    def _place(self, i: sf.Scalar, k: sf.Scalar) -> tuple[sf.Scalar, sf.Scalar]:
        return k // self._schedule.piece * self._pitch + i, k % self._schedule.piece

    def pack(self, top: sf.Scalar, height: sf.Scalar, start: sf.Scalar, depth: sf.Scalar) -> None:
        """Takes `height` rows from `top` on, and of each `depth` elements from `start` on."""
        a, form, square = self._a, self._form, self._schedule.square
        if self._transposed:
            for k in sf.range(0, depth, square):
                for i in sf.range(0, height, square):
                    tile = a.load((start + k) * form.steps, top + i, (square * form.steps, square))
                    self._packed.store(self._place(i, k), form.pack(tile, 0).T, bounds_check=False)
        else:
            run = 1, self._schedule.run * form.steps
            band = a._replace(left=start * form.steps)
            ahead = ReadAhead(band, depth * form.steps)
            ahead.start(top + PACK_ROWS)
            for i in sf.range(height):
                row = sf.minimum(top + i, self._last_row)  # a load past the edge is slow
                for k in sf.range(0, depth, self._schedule.run):
                    ahead.fetch(run[1])
                    tile = a.load(row, (start + k) * form.steps, run)
                    self._packed.store(self._place(i, k), form.pack(tile, 1), bounds_check=False)

    def column(self, piece: sf.Scalar, i: sf.Scalar, k: sf.Scalar, rows: int) -> sf.Tile:
        """Element `k` of a piece, for the rows from `i` on."""
        return self._packed.load((piece * self._pitch + i, k), (rows, 1), bounds_check=False)


class _PackedPiece:
    """Some steps of k of one panel of `b`, which is as wide as the tile of sums."""

    def __init__(
        self,
        b: sf.Memory,
        transposed: sf.Scalar,
        packed: sf.Scalar,
        form: Widened | Paired,
        schedule: BlockSchedule,
    ) -> None:
        self._b, self._transposed, self._in_panels = Matrix(b), transposed, packed
        self._form, self._schedule = form, schedule
        self._packed = sf.scratch(form.dtype, (schedule.piece, schedule.lanes), zeroed=False)

    def read_ahead(self, part: _Span, sweep: _Span) -> ReadAhead:
        """Its bands are panels if `b` is transposed, and else pieces across the whole sweep."""
        steps = self._form.steps
        first = sf.where(self._transposed, part[0] * steps, sweep[0])
        length = sf.where(self._transposed, (part[1] - part[0]) * steps, sweep[1] - sweep[0])
        length = sf.where(self._in_panels, PANEL, length)
        ahead = ReadAhead(self._from(first), length)
        ahead.start(sweep[1])
        return ahead

    def pack(self, start: sf.Scalar, depth: sf.Scalar, left: sf.Scalar, ahead: ReadAhead) -> None:
        """Takes `depth` steps from `start` on, of the panel at the column `left`."""
        lanes, square = self._schedule.lanes, self._schedule.square
        form, steps = self._form, self._form.steps
        if self._transposed:
            span = sf.where(self._in_panels, PANEL // steps, self._schedule.piece)
            for j in sf.range(0, lanes, square):
                for first in sf.range(0, depth, span):
                    b = self._from((start + first) * steps)
                    for k in sf.range(0, sf.minimum(span, depth - first), square):
                        ahead.fetch(square * square * steps)
                        tile = b.load(left + j, k * steps, (square, square * steps))
                        self._packed.store(
                            (first + k, j), form.transposed(tile), bounds_check=False
                        )
        else:
            b = self._from(left)
            for k in sf.range(0, depth, PACK_ROWS // steps):
                for _ in range(0, PACK_ROWS * lanes, PANEL):  # no band is narrower
                    ahead.fetch(PANEL)
                tile = b.load((start + k) * steps, 0, (PACK_ROWS, lanes))
                self._packed.store((k, 0), form.pack(tile, 0), bounds_check=False)

    def _from(self, column: sf.Scalar) -> Matrix:
        return self._b.from_column(column, self._in_panels)

    def row(self, k: sf.Scalar, columns: int) -> sf.Array:
        return self._packed.load((k, 0), columns, bounds_check=False)


@sf.program
def matmul_blocks(
    a: sf.Memory,
    a_transposed: sf.Scalar,
    b: sf.Memory,
    b_transposed: sf.Scalar,
    b_packed: sf.Scalar,
    bias: sf.Memory,
    out: sf.Memory,
    done: sf.Memory,
    block_height: sf.Scalar,
    block_width: sf.Scalar,
    block_depth: sf.Scalar,
    block_sweep: sf.Scalar,
    *,
    accumulator: DType,
    schedule: BlockSchedule,
) -> None:
    """One `Block` of outputs.

    Depths count packed elements. With a paired schedule, `done` is set to whether the block came
    out exact. With any other, a block that it marks is left alone; it may be empty.
    """
    lanes, piece = schedule.lanes, schedule.piece
    block = sf.program_id(2), sf.program_id(1), sf.program_id(0)
    pairs = (PairedRows(), PairedPanels()) if schedule.paired else None
    forms: Sequence[Widened | Paired] = pairs or [Widened(accumulator)] * 2
    steps = sf.cdiv(sf.where(a_transposed, a.shape[2], a.shape[3]), forms[0].steps)
    stop = sf.maximum(steps, 1)  # with no steps, zeros are stored
    if not pairs:
        stop = sf.where(done.load(block, fill=False), 0, stop)
    top, left = corner(out, block_height, block_width)
    height = sf.minimum(block_height, out.shape[2] - top)
    width = sf.minimum(block_width, out.shape[3] - left)
    tall, tiled = schedule.tiled(height)
    pitch = sf.cdiv(tiled, schedule.square) * schedule.square
    packed_a = _PackedRows(
        a, a_transposed, sf.where(a_transposed, pitch, tiled), forms[0], schedule
    )
    packed_b = _PackedPiece(b, b_transposed, b_packed, forms[1], schedule)
    # A chain goes on from where the last piece left it, so the bits do not depend on the pieces.
    sums = sf.scratch(accumulator, (schedule.max_sums // lanes, lanes), zeroed=False)

    def accumulate(
        j: sf.Scalar, slot: sf.Scalar, part: sf.Scalar, start: sf.Scalar, columns: int
    ) -> None:
        """Takes each tile of a panel through a piece. Nearly all of the time goes here.

        A tile stays in registers, so each element that is loaded serves a row or a column of it.
        """
        spans: list[tuple[Index, Index]] = [(0, tall), (tall, tiled)]
        for rows, span in zip((schedule.rows, schedule.few_rows), spans, strict=True):
            for i in sf.range(*span, rows):
                tile: sf.Value = sf.Tile[accumulator, rows, columns].zeros()
                if start > 0:
                    tile = sums.load((slot + i, 0), (rows, columns), bounds_check=False)
                for k in sf.range(sf.minimum(piece, steps - start)):
                    column = packed_a.column((start - part) // piece, i, k, rows)
                    tile = forms[0].mac(column, packed_b.row(k, columns), tile)
                sums.store((slot + i, 0), tile, bounds_check=False)
        if start + piece >= steps:
            for i in sf.range(height):
                row = sums.load((slot + i, 0), columns, bounds_check=False)
                finish(out, top + i, left + j, row, bias)

    for part in sf.range(0, stop, block_depth):
        end = sf.minimum(part + block_depth, stop)
        packed_a.pack(top, tiled, part, sf.minimum(end, steps) - part)
        if pairs:
            pairs[1].suit(pairs[0])
        for first in sf.range(0, width, block_sweep):
            last = sf.minimum(first + block_sweep, width)
            ahead = packed_b.read_ahead((part, end), (left + first, left + last))
            for start in sf.range(part, end, piece):
                if not b_transposed:
                    ahead.start((start + piece) * forms[1].steps)
                for j in sf.range(first, last, lanes):
                    packed_b.pack(start, sf.minimum(piece, steps - start), left + j, ahead)
                    slot = sf.where(steps > block_depth, j, j - first) // lanes * tiled
                    if schedule.few_lanes and width - j <= schedule.few_lanes:
                        accumulate(j, slot, part, start, schedule.few_lanes)
                    else:
                        accumulate(j, slot, part, start, lanes)
    if pairs:
        done[block] = pairs[1].is_exact()
