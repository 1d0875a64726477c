"""How attention is cut up for each target."""

from __future__ import annotations

import functools
from typing import NamedTuple

from ... import core as sf
from ..accumulators import DType
from ..matmul.schedules import TileSchedule, has_unit
from ..schedules import MIN_TILE_LANES, MULTIPROCESSORS, floats_in, register_tile

# PART OF THE RESULT, on every target. These two are not for tuning; all else in this file is.
KEYS = 64  # in a block: the running sums are rescaled once for each
WEIGHT_SHRINK = 2.0**-32  # where a sum of values overflows: room for 2**31 of the largest

BLOCK_QUERIES = 128  # about this many share the work of packing a block of k and v on a CPU


class Schedule(NamedTuple):
    rows: int  # of the tile of sums that stays in registers
    lanes: int  # of that tile; divides KEYS and width
    height: int  # queries for each instance; a multiple of rows
    width: int  # features of v for each instance; a wider v has its scores computed again
    depth: int  # features of q and k packed at a time; a multiple of lanes
    square: tuple[int, int]  # keys and features that are transposed at a time; each divides lanes
    few: int  # up to this many queries, as in decoding, tiles are half as tall and v is not packed
    warps: int = 1


@functools.cache
def schedule_for(target: sf.Target, accumulator: DType) -> Schedule:
    if target.is_gpu:  # only for the queries that need a remedy
        return Schedule(
            rows=4, lanes=KEYS, height=8, width=128, depth=64, square=(KEYS, 8), few=0, warps=4
        )
    rows, lanes = register_tile(target, accumulator)
    lanes = min(lanes, KEYS)
    return Schedule(
        rows=rows,
        lanes=lanes,
        height=sf.cdiv(BLOCK_QUERIES, rows) * rows,
        # The sums take a quarter of the second-level cache, and the packed keys the first.
        width=max(lanes, floats_in(target.l2_bytes // 4) // BLOCK_QUERIES),
        depth=max(lanes, floats_in(target.l1_bytes) // KEYS),
        square=(MIN_TILE_LANES, MIN_TILE_LANES),
        few=rows // 2 * 3,
    )


def tile_schedule(target: sf.Target, shape: tuple[int, ...], accumulator: DType) -> TileSchedule:
    """For a GPU, and results of this shape. A thread has 32 registers of sums, or fewer."""
    outer, inner, length, features = shape
    size = accumulator.itemsize
    is_wide = features > KEYS and size == 4 and target.shared_bytes > target.l1_bytes
    width, warps = (2 * KEYS, 8) if is_wide else (KEYS, 4)
    tall = TileSchedule(64, width, 16, warps)
    fills = length > 16 and tall.tiles(length, features) * outer * inner >= MULTIPROCESSORS
    # With float64, a block of values leaves room for few weights.
    return tall if fills and size == 4 else TileSchedule(16, width, 16, warps)


def unit_schedule(
    target: sf.Target, shape: tuple[int, ...], dtype: DType, tensor_core: str
) -> TileSchedule:
    """For a tensor core's arithmetic, on any target."""
    length, features = shape[2:]
    if not target.is_gpu:
        return TileSchedule(
            4 if length <= 4 else 64, KEYS if features <= KEYS else 2 * KEYS, KEYS, 1
        )
    if not has_unit(target, tensor_core, dtype):
        return TileSchedule(16, KEYS, 32, 4)
    # A warp has 16 whole rows, so that its weights stay in its registers.
    height, width = 16 if length <= 16 else 64, KEYS if features <= KEYS else 2 * KEYS
    return TileSchedule(height, width, KEYS, height // 16)
