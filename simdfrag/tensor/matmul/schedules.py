"""How a matrix product is cut up for each target. None of it changes a result."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from ... import core as sf
from ..accumulators import DType
from ..schedules import LANES, MIN_TILE_LANES, floats_in, floor_power_of_two, register_tile

MAX_BLOCK_SIDE = 512  # in columns and in steps of k: more would save little packing
MAX_BLOCK_HEIGHT = 1536  # Ctrl-C has to wait for a block
MIN_SIDE_TO_SPLIT = 96  # up to this, halving a side costs more in packing than threads gain
MIN_DEPTH_TO_PAIR = 32  # below this, the packing costs more than the pairs save
BLOCKS_PER_THREAD = 4  # blocks shrink until there are this many for each thread


class Block(NamedTuple):
    """The outputs of one instance, and the steps of k that it takes at a time."""

    height: int
    width: int
    depth: int


class BlockSchedule(NamedTuple):
    """For two matrices on a CPU."""

    rows: int  # of the tile of sums that stays in registers
    lanes: int  # of that tile, and of a panel of `b`
    square: int  # the side of the tiles that are transposed in packing; divides `lanes`
    strip: int  # rows of a transposed `a` packed at a time; a multiple of `2 * rows` and `square`
    max_width: int  # of a block
    max_depth: int  # of a block
    max_packed: int  # the most elements of `b` converted at a time
    max_sums: int  # the most partial sums held from one part of k to the next
    line_bytes: int  # that one prefetch brings
    paired: bool = False  # whether two steps of bfloat16 are packed into one element

    def block(self, m: int, n: int, k: int, wanted: int, steps: int = 1) -> Block:
        """The block that gives about `wanted` instances, and fits the program's scratch.

        Its depth suits packed elements of `steps` steps each, and it fits with one step too.
        """
        lanes, unit = self.lanes, self.strip // 2
        depth = _side(max(sf.cdiv(k, steps), 1), self.max_depth, self.square)
        width = _side(n, min(self.max_width, self.max_packed // depth // lanes * lanes), lanes)
        # If k is taken in one part, no sums are held, and any height fits.
        tallest = (
            MAX_BLOCK_HEIGHT if k <= depth else self.max_sums // width // self.strip * self.strip
        )
        height = _side(m, tallest, unit)
        while sf.cdiv(m, height) * sf.cdiv(n, width) < wanted:
            can_narrow = width > max(MIN_SIDE_TO_SPLIT, lanes)
            can_shorten = height > max(MIN_SIDE_TO_SPLIT, unit)
            if can_narrow and not (can_shorten and height > 4 * width):
                # `b` is dearer to convert again than `a`, so columns are shared out first.
                width = _side(n, sf.cdiv(width, 2), lanes)
            elif can_shorten:
                height = _side(m, sf.cdiv(height, 2), unit)
            else:
                break
        return Block(height, width, depth)


@functools.cache
def block_schedule(target: sf.Target, accumulator: DType) -> BlockSchedule:
    rows, lanes = register_tile(target, accumulator)
    strip = math.lcm(8 * rows, MIN_TILE_LANES)
    max_sums = floats_in(target.l2_bytes)
    return BlockSchedule(
        rows=rows,
        lanes=lanes,
        square=MIN_TILE_LANES,
        strip=strip,
        # There must be room for the partial sums of one strip.
        max_width=min(MAX_BLOCK_SIDE, max_sums // strip // lanes * lanes),
        # The tile's rows of `a` stay in half of the first-level cache while `b` goes past them,
        max_depth=min(MAX_BLOCK_SIDE, floor_power_of_two(floats_in(target.l1_bytes // 2) // rows)),
        # and `b` stays in half of the second-level cache while the rows of `a` go past it.
        max_packed=floats_in(target.l2_bytes // 2),
        max_sums=max_sums,
        line_bytes=target.line_bytes,
    )


class VectorSchedule(NamedTuple):
    """For one row times a matrix on a CPU."""

    lanes: int  # outputs that are updated together
    streams: int  # rows of the matrix that are read together
    max_width: int  # the most outputs of one instance

    def width(self, n: int, instances: int, transposed: bool) -> int:
        """The outputs of each instance, for about that many instances."""
        # Short parts of long rows defeat the prefetcher. If the matrix is transposed, an instance
        # reads its rows from end to end, however few they are.
        narrowest = self.lanes if transposed else self.max_width // 8
        per_instance = _side(n, sf.cdiv(n, instances), self.lanes)
        return _side(n, min(self.max_width, max(narrowest, per_instance)), self.lanes)


@functools.cache
def vector_schedule(target: sf.Target, accumulator: DType) -> VectorSchedule:
    return VectorSchedule(
        lanes=max(MIN_TILE_LANES, 2 * target.lanes[accumulator]),
        streams=8,  # a cache set has eight ways, so more rows could evict each other
        max_width=floats_in(target.l1_bytes // 2),  # the sums are visited for every few rows
    )


class WarpSchedule(NamedTuple):
    """For a GPU: the tile of sums that one warp keeps in its registers."""

    rows: int
    lanes: int


@functools.cache
def warp_schedule(target: sf.Target, one_row: bool) -> WarpSchedule:
    # Each thread has two lanes of each row. The sums take a sixteenth of its registers, which
    # leaves room for enough warps to hide the wait for memory.
    return WarpSchedule(rows=1 if one_row else sf.cdiv(target.registers, 2 * 16), lanes=LANES)


def _side(length: int, most: int, unit: int) -> int:
    """A multiple of `unit` that cuts `length` evenly, into as many parts as `most` would."""
    parts = sf.cdiv(length, most)
    return sf.cdiv(sf.cdiv(length, parts), unit) * unit
