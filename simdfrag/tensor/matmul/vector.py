"""One row times a matrix on a CPU. Each element is used once, so nothing is worth packing."""

from __future__ import annotations

from ... import core as sf
from ..accumulators import DType, is_float
from ..order import identity
from ..schedules import MIN_TILE_LANES
from .formats import mac
from .operands import PANEL, Matrix, ReadAhead, finish
from .schedules import VectorSchedule

SAME_SETS = 4096  # rows this many bytes apart evict each other, so fewer are read together
STEPS_AHEAD = 48  # of packed weights that are asked for, as a CPU stops at the end of each page


@sf.program
def matmul_vector(
    x: sf.Memory,
    b: sf.Memory,
    b_transposed: sf.Scalar,
    b_packed: sf.Scalar,
    bias: sf.Memory,
    out: sf.Memory,
    block_width: sf.Scalar,
    *,
    accumulator: DType,
    schedule: VectorSchedule,
) -> None:
    """Some outputs. Each layout of `b` has its own loops, which read it in the order of memory."""
    streams, (tallest, side) = schedule.streams, schedule.tile
    steps, left = x.shape[3], sf.program_id(0) * block_width
    width = sf.minimum(block_width, out.shape[3] - left)
    # Past the last k, -0 times +0 changes no sum. Only a float can be filled with -0.
    vector = Matrix(x, fill=identity(sf.add, x.dtype))
    fill = 0 if is_float(x.dtype) else identity(sf.add, b.dtype)
    matrix = Matrix(b, fill=fill)
    sums = sf.scratch(accumulator, schedule.max_width, zeroed=False)
    factors = sf.scratch(accumulator, schedule.max_depth, zeroed=False)

    def along_columns(part: sf.Scalar, depth: sf.Scalar, height: int) -> None:
        span = sf.where(b_packed, PANEL, depth)
        for first in sf.range(0, depth, span):
            columns = matrix.from_column(part + first, b_packed)
            length = sf.minimum(span, depth - first)
            ahead = ReadAhead(columns, length, level=1)
            for j in sf.range(0, width, height):
                ahead.start(left + j + height)
                total = sums.load(j, height, bounds_check=False)
                for k in sf.range(0, length, MIN_TILE_LANES):
                    ahead.fetch(height * MIN_TILE_LANES)
                    for offset in range(0, MIN_TILE_LANES, side):
                        tile = columns.load(left + j, k + offset, (height, side))
                        for i, row in enumerate(tile.T, offset):
                            factor = factors.load(first + k + i, bounds_check=False)
                            total = mac(factor, row.astype(accumulator), total)
                sums.store(j, total, bounds_check=False)

    def down_panels(part: sf.Scalar, depth: sf.Scalar) -> None:
        for j in sf.range(0, width, PANEL):
            panel = matrix.from_column(left + j, b_packed)
            total = sums.load(j, PANEL, bounds_check=False)
            for k in sf.range(depth):
                b.prefetch(panel.place(part + k + STEPS_AHEAD, 0), PANEL)
                row = panel.load(part + k, 0, PANEL).astype(accumulator)
                total = mac(factors.load(k, bounds_check=False), row, total)
            sums.store(j, total, bounds_check=False)

    def along_rows(part: sf.Scalar, depth: sf.Scalar) -> None:
        for start in sf.range(0, depth, streams):
            scales = [factors.load(start + k, bounds_check=False) for k in range(streams)]
            for j in sf.range(0, width, schedule.lanes):
                rows = matrix.load(part + start, left + j, (streams, schedule.lanes))
                total = sums.load(j, schedule.lanes, bounds_check=False)
                for k, scale in enumerate(scales):
                    total = mac(scale, rows[k].astype(accumulator), total)
                sums.store(j, total, bounds_check=False)

    for j in sf.range(0, width, PANEL):
        sums.store(j, sf.Array[accumulator, PANEL].zeros(), bounds_check=False)
    for part in sf.range(0, steps, schedule.max_depth):
        depth = sf.minimum(schedule.max_depth, steps - part)
        for k in sf.range(0, depth, PANEL):
            factors.store(
                k, vector.load(0, part + k, PANEL).astype(accumulator), bounds_check=False
            )
        if b_transposed:
            if tallest > MIN_TILE_LANES and b.shape[3] * b.dtype.itemsize % SAME_SETS == 0:
                along_columns(part, depth, MIN_TILE_LANES)
            else:
                along_columns(part, depth, tallest)
        elif b_packed:
            down_panels(part, depth)
        else:
            along_rows(part, depth)
    for j in sf.range(0, width, PANEL):
        finish(out, 0, left + j, sums.load(j, PANEL, bounds_check=False), bias)
