"""How a matrix product is cut up for each target. None of it changes a result."""

from __future__ import annotations

import functools
from typing import NamedTuple

from ... import core as sf
from ..accumulators import DType, is_float
from ..schedules import MIN_TILE_LANES, MULTIPROCESSORS, WARP, floats_in, register_tile
from .operands import PANEL

BLOCK_HEIGHT = 192  # at most. To pack `b` again for each so many rows adds about 2%
MAX_PIECE = 256  # steps of k: more would save little
MIN_SIDE_TO_SPLIT = 96  # up to this, halving a side costs more in packing than threads gain
MIN_DEPTH_TO_PAIR = 32  # below this, the packing costs more than the pairs save
BLOCKS_PER_THREAD = 4  # blocks shrink until there are this many for each thread
TINY_PRODUCT = 2048  # multiply-adds that take less time than an instance of blocks takes to start


class Block(NamedTuple):
    """The outputs of one instance, and the order in which it goes through `b`."""

    height: int
    width: int
    depth: int  # steps of k for which `a` is packed at a time
    sweep: int  # columns that each piece of k goes across before the next one starts


class BlockSchedule(NamedTuple):
    """For two matrices on a CPU."""

    rows: int  # of the tile of sums that stays in registers
    few_rows: int  # of a short tile, for a height that is no multiple of `rows`
    lanes: int  # of both tiles, and of a panel of `b`; divides PANEL
    few_lanes: int  # of a narrow tile, for the last columns; 0 if there is none
    square: int  # the side of the tiles that are transposed in packing; divides `lanes`
    run: int  # elements of a row of `a` that are converted together
    piece: int  # steps of k of one panel that are packed at a time; a multiple of `run`
    max_packed: int  # the most elements of `a` packed at a time
    max_sums: int  # the most partial sums held from one piece to the next
    paired: bool = False  # whether two steps of bfloat16 are packed into one element

    def tiled(self, height: sf.Scalar) -> tuple[sf.Scalar, sf.Scalar]:
        """The rows that full tiles cover, and those that they and the short ones do."""
        tiles = sf.cdiv(height, self.rows)
        short = sf.minimum(tiles, (tiles * self.rows - height) // (self.rows - self.few_rows))
        tall = (tiles - short) * self.rows
        return tall, tall + short * self.few_rows

    def block(self, m: int, n: int, k: int, wanted: int) -> Block:
        """The block that gives about `wanted` instances, and fits the program's scratch."""
        rows = self.rows
        room = min(self.max_packed // self.piece, self.max_sums // PANEL) - self.square
        height = _side(m, max(rows, min(BLOCK_HEIGHT, room) // rows * rows), rows)
        held = self.max_sums // height // PANEL * PANEL  # columns whose sums fit
        depth = self.max_packed // (sf.cdiv(height, self.square) * self.square) // self.piece
        depth *= self.piece
        width = _side(n, n if k <= depth else held, PANEL)
        while sf.cdiv(m, height) * sf.cdiv(n, width) < wanted:
            can_narrow = width > max(MIN_SIDE_TO_SPLIT, PANEL)
            can_shorten = height > max(MIN_SIDE_TO_SPLIT, rows)
            if can_narrow and not (can_shorten and height > 2 * width):
                # `b` is dearer to convert again than `a`, so columns are shared out first.
                width = _side(n, sf.cdiv(width, 2), PANEL)
            elif can_shorten:
                height = _side(m, sf.cdiv(height, 2), rows)
            else:
                break
        return Block(height, width, depth, _side(width, held, PANEL))


@functools.cache
def block_schedule(target: sf.Target, accumulator: DType) -> BlockSchedule:
    rows, lanes = register_tile(target, accumulator)
    lanes = min(lanes, PANEL)
    return BlockSchedule(
        rows=rows,
        few_rows=rows - 2,
        lanes=lanes,
        few_lanes=lanes // 2 if lanes > MIN_TILE_LANES else 0,
        square=MIN_TILE_LANES,
        run=2 * MIN_TILE_LANES,
        # A piece stays in half of the first-level cache while the rows of `a` go past it,
        piece=max(2 * MIN_TILE_LANES, min(MAX_PIECE, floats_in(target.l1_bytes // 2) // lanes)),
        # and those stay in half of the second level while the pieces go past them.
        max_packed=floats_in(target.l2_bytes // 2),
        max_sums=floats_in(target.l2_bytes // 4),
    )


class VectorSchedule(NamedTuple):
    """For one row times a matrix on a CPU."""

    lanes: int  # outputs that are updated together; divides PANEL
    streams: int  # rows of the matrix that are read together
    tile: tuple[int, int]  # of a transposed matrix: two vectors of outputs, and some steps of k
    max_width: int  # the most outputs of one instance
    max_depth: int  # the most elements of the row that are converted at a time

    def width(self, n: int, instances: int, *, along_rows: bool) -> int:
        """The outputs of each instance, for about that many instances."""
        # Short parts of long rows defeat the prefetcher.
        narrowest = self.max_width // 8 if along_rows else PANEL
        per_instance = _side(n, sf.cdiv(n, instances), PANEL)
        return _side(n, min(self.max_width, max(narrowest, per_instance)), PANEL)


@functools.cache
def vector_schedule(target: sf.Target, accumulator: DType) -> VectorSchedule:
    lanes = min(PANEL, max(MIN_TILE_LANES, 2 * target.lanes[accumulator]))
    return VectorSchedule(
        lanes=lanes,
        streams=8,  # a cache set has eight ways, so more rows could evict each other
        tile=(lanes, min(MIN_TILE_LANES, lanes // 2)),
        max_width=floats_in(target.l1_bytes // 2),  # the sums are visited for every few rows
        max_depth=floats_in(target.l2_bytes // 8),
    )


class BatchSchedule(NamedTuple):
    """For many tiny matrices on a CPU."""

    lanes: int  # matrices side by side, and the side of the tiles that are transposed
    sums: int  # outputs of a row whose chains take turns
    max_size: int  # of any of the three matrices; a multiple of `lanes`
    max_columns: int  # with more, the other schedules have enough of their lanes busy

    def suits(self, matrices: int, m: int, n: int, k: int) -> bool:
        fits = 2 * matrices >= self.lanes and max(m * k, k * n, m * n) <= self.max_size
        return fits and k > 0 and (n <= self.max_columns or m * n * k <= TINY_PRODUCT)


@functools.cache
def batch_schedule(target: sf.Target, accumulator: DType) -> BatchSchedule:
    lanes = max(8, target.lanes[accumulator])
    return BatchSchedule(
        lanes=lanes,
        sums=4,
        max_size=floats_in(target.l2_bytes // 16) // lanes,
        max_columns=register_tile(target, accumulator)[1] // 4,
    )


class TileSchedule(NamedTuple):
    """For a GPU, and for a tensor core's arithmetic."""

    rows: int  # of the tile of sums that an instance keeps in its registers
    columns: int
    depth: int  # steps of k that go to shared memory at a time
    warps: int

    def tiles(self, m: int, n: int) -> int:
        return sf.cdiv(m, self.rows) * sf.cdiv(n, self.columns)


def tile_schedule(
    target: sf.Target, shape: tuple[int, ...], accumulator: DType, packed: bool
) -> TileSchedule:
    """The largest tile that the results, of this shape, have enough of to fill the card."""
    outer, inner, m, n = shape
    size = accumulator.itemsize
    # Where it can, a thread has 64 registers of sums. 16 steps of half are a sector of memory.
    large = TileSchedule(128, PANEL if packed else 128, 16, 4 if packed or size == 2 else 8)
    is_quick = size == 4 or (target.lanes[accumulator] > WARP and target.arch != 61)
    # These take many instructions for a `mac`, and so many registers.
    is_slow = accumulator.kind == "b" or (size == 8 and not is_float(accumulator))
    for schedule in [large] * is_quick + [TileSchedule(64, 64, 16, 4)] * (not is_slow):
        fits = 2 * m > schedule.rows and 2 * n > schedule.columns
        if fits and schedule.tiles(m, n) * outer * inner >= MULTIPROCESSORS:
            return schedule
    if is_slow:
        return TileSchedule(16 if m <= 16 else 32, 32, 8, 2)
    return TileSchedule(16, 32, 256 // max(size, 4), 2) if m <= 16 else TileSchedule(32, 32, 16, 2)


def row_schedule(shape: tuple[int, ...], weights: DType) -> TileSchedule:
    """For one row times a matrix. A warp asks for 8 KiB of that at a time."""
    outer, inner, _, n = shape
    lanes = 32 if sf.cdiv(n, 32) * outer * inner >= 2 * MULTIPROCESSORS else 16
    return TileSchedule(1, lanes, 8192 // lanes // max(2, weights.itemsize), 1)


def has_unit(target: sf.Target, tensor_core: str | None, dtype: DType) -> bool:
    """Whether `sf.mma` is the card's own instruction."""
    return bool(tensor_core) and target.tensor_core == tensor_core and dtype.itemsize > 1


def unit_schedule(
    target: sf.Target, shape: tuple[int, ...], dtype: DType, *, is_real: bool, packed: bool
) -> TileSchedule:
    """For a tensor core's arithmetic, on any target. Each depth is a whole number of its steps."""
    outer, inner, m, n = shape
    if not target.is_gpu:  # large tiles spread the cost of taking the operands apart
        return TileSchedule(1 if m == 1 else 16 if m <= 48 else 128, PANEL, 64, 1)
    if not is_real:
        return TileSchedule(32, 32, 32, 4)
    # The four stages of the large tile take 36 KiB, or twice that where two blocks have as much.
    depth = (128 if target.shared_bytes > 3 * target.l1_bytes else 64) // dtype.itemsize
    large = TileSchedule(128, PANEL if packed else 128, depth, 4)
    if m > 64 and large.tiles(m, n) * outer * inner >= MULTIPROCESSORS:
        return large
    return (
        TileSchedule(16, 32, 256 // dtype.itemsize, 2)
        if m <= 16
        else TileSchedule(64, 64, depth, 4)
    )


def _side(length: int, most: int, unit: int) -> int:
    """A multiple of `unit` that cuts `length` evenly, into as many parts as `most` would."""
    parts = sf.cdiv(length, most)
    return sf.cdiv(sf.cdiv(length, parts), unit) * unit
