"""The programs behind every reduction, and what each reduction gives them to do.

`along_rows` and `along_columns` see an array as (outer, inner, reduced) and give one result for
each block of order.py. `combine_pairs` joins those.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from ... import core as sf
from ..accumulators import DType
from ..order import (
    BLOCK,
    CHAINS,
    TILE_LANES,
    ColumnChains,
    Combine,
    filled,
    fold,
    identity,
    in_pairs,
    reduce_tiles,
)
from ..schedules import ColumnTile, Tiles
from .schedules import FAN_IN, STREAMS, Schedule


class Elements(NamedTuple):
    """What one step of a reduction sees."""

    values: sf.Value
    place: sf.Value  # in the block
    inside: sf.Value | bool  # whether each is in the array
    earlier: sf.Value | None

    @property
    def given(self) -> sf.Value:
        """The result of an earlier pass, such as the mean."""
        assert self.earlier is not None
        return self.earlier


class Reducer(NamedTuple):
    """`op` joins two partial results. `step` takes elements into one, if `op` alone will not do."""

    op: Combine
    step: Callable[[sf.Value, Elements], sf.Value] | None = None
    locates: bool = False  # whether the result is a position

    def accumulator(self, result: DType) -> DType:
        # Within a block a position fits int32, which has twice the lanes.
        return np.dtype(np.int32) if self.locates else result

    def start(self, result: DType, *shape: int) -> sf.Value:
        dtype = self.accumulator(result)
        return filled(dtype, shape, identity(self.op, dtype))

    def take(self, total: sf.Value, elements: Elements) -> sf.Value:
        if self.step:
            return self.step(total, elements)
        return self.op(total, elements.values.astype(total.dtype))

    def end(self, total: sf.Value, first: sf.Scalar) -> sf.Value:
        if not self.locates:
            return total
        nowhere = identity(sf.minimum, np.dtype(np.int64))
        return sf.where(total < BLOCK, total.astype(np.int64) + first, nowhere)


def _square(total: sf.Value, elements: Elements) -> sf.Value:
    values = elements.values.astype(total.dtype)
    return sf.mac(values, values, total)


def _squared_deviation(total: sf.Value, elements: Elements) -> sf.Value:
    deviation = sf.where(elements.inside, elements.values.astype(total.dtype) - elements.given, 0)
    return sf.mac(deviation, deviation, total)


def _first_match(total: sf.Value, elements: Elements) -> sf.Value:
    # If there is a NaN then it is the extreme, and it equals nothing.
    values = elements.values.astype(elements.given.dtype)
    found = (values == elements.given) | (values != values)
    return sf.minimum(total, sf.where(found, elements.place, total))


SUM, PRODUCT = Reducer(sf.add), Reducer(sf.multiply)
GREATEST, LEAST = Reducer(sf.maximum), Reducer(sf.minimum)
SQUARES = Reducer(sf.add, _square)
DEVIATIONS = Reducer(sf.add, _squared_deviation)
FIRST_MATCH = Reducer(sf.minimum, _first_match, locates=True)


Block: TypeAlias = tuple[Callable[[Reducer], sf.Value], sf.Scalar]
"""A function that reduces this instance's block, and the number of elements in that."""


def row_block(x: sf.Memory, given: sf.Memory | None, result: DType) -> Block:
    """On a grid of (block, inner, outer). The lanes run along the reduced axis."""
    block, inner, outer = map(sf.program_id, range(3))
    first = block * BLOCK
    count = sf.minimum(BLOCK, x.shape[2] - first)
    earlier = None if given is None else given[outer, inner]

    def total(reducer: Reducer) -> sf.Value:
        chains: sf.Value = reducer.start(result, CHAINS)
        for i in sf.range(0, count, CHAINS):
            values = x.load((outer, inner, first + i), CHAINS, fill=identity(reducer.op, x.dtype))
            place = sf.Array[np.int32, CHAINS].iota() + i
            elements = Elements(values, place, sf.tail_mask(count - i, CHAINS), earlier)
            chains = reducer.take(chains, elements)
        return fold(reducer.op, chains)

    return total, count


def column_block(x: sf.Memory, given: sf.Memory | None, result: DType, schedule: Schedule) -> Block:
    """On a grid of (inner, block, outer). The lanes run along the inner axis, which comes last."""
    lanes = schedule.columns
    left, block, outer = sf.program_id(0) * lanes, sf.program_id(1), sf.program_id(2)
    first = block * BLOCK
    count = sf.minimum(BLOCK, x.shape[1] - first)
    earlier = None if given is None else given.load((outer, left), lanes)
    chains_of = functools.cache(ColumnChains)  # a second pass takes the scratch of the first

    def total(reducer: Reducer) -> sf.Value:
        def take(chain: sf.Value, i: sf.Scalar) -> sf.Value:
            x.prefetch((outer, first + i + 1, left), lanes)  # for the next chain
            values = x.load((outer, first + i, left), lanes)
            return reducer.take(chain, Elements(values, i.astype(np.int32), True, earlier))

        return chains_of(reducer.accumulator(result), lanes).reduce(reducer.op, take, count)

    def in_registers(tile: ColumnTile, reducer: Reducer) -> sf.Value:
        sf.use_warps(tile.warps)
        chains, fill = reducer.start(result, *tile), identity(reducer.op, x.dtype)
        for i in tile.steps(count):
            values = x.load((outer, first + i, left), (*tile,), fill=fill)
            place = sf.Array[np.int32, tile.height].iota().reshape(-1, 1) + i
            chains = reducer.take(chains, Elements(values, place, tile.inside(count - i), earlier))
        return fold(reducer.op, chains.T).reshape(-1)

    return functools.partial(in_registers, schedule.tile) if schedule.tile else total, count


@sf.program
def along_rows(
    x: sf.Memory,
    given: sf.Memory | None,
    offset: sf.Scalar,
    partials: sf.Memory,
    *,
    reducer: Reducer,
) -> None:
    """The first element of the reduced axis has the position `offset`."""
    block, inner, outer = map(sf.program_id, range(3))
    total, _ = row_block(x, given, partials.dtype)
    partials[outer, inner, block] = reducer.end(total(reducer), offset + block * BLOCK)


@sf.program
def along_tiles(
    x: sf.Memory, given: sf.Memory | None, out: sf.Memory, *, reducer: Reducer, tiles: Tiles
) -> None:
    """On a grid of (inner, outer), for rows of one block. `given` has a last axis of one."""
    outer, top = sf.program_id(1), sf.program_id(0) * tiles.height
    count, shape = sf.minimum(x.shape[2], tiles.longest), (tiles.height, TILE_LANES)
    earlier = None if given is None else given.load((outer, top, 0), (tiles.height, 1))

    def take(chains: sf.Value, i: sf.Scalar) -> sf.Value:
        values = x.load((outer, top, i), shape, fill=identity(reducer.op, x.dtype))
        place = sf.Array[np.int32, TILE_LANES].iota() + i
        inside = sf.tail_mask(count - i, TILE_LANES)
        return reducer.take(chains, Elements(values, place, inside, earlier))

    total = reduce_tiles(reducer.op, reducer.start(out.dtype, *shape), take, count)
    out.store((outer, top, 0), total)


@sf.program
def down_narrow(x: sf.Memory, partials: sf.Memory, *, op: Combine, schedule: Schedule) -> None:
    """Down the columns of matrices that are each one run of `x`, on a grid of (block, outer).

    The chains of all columns lie as CHAINS rows of the matrix do. So they fill the lanes however
    narrow it is, and it is read in the order of memory.
    """
    block, outer, dtype = sf.program_id(0), sf.program_id(1), partials.dtype
    columns = sf.minimum(partials.shape[2], schedule.narrow)
    span, first = CHAINS * columns, block * BLOCK * columns
    size = sf.minimum(BLOCK * columns, x.shape[1] - first)
    chains = sf.scratch(dtype, CHAINS * (schedule.narrow + 1), zeroed=False)
    for j in sf.range(0, span + CHAINS, CHAINS):
        chains.store(j, filled(dtype, (CHAINS,), identity(op, dtype)), bounds_check=False)

    # Stores are dear, so the chains take several elements at a time while there are as many.
    for streams, stop in ((STREAMS, size // (STREAMS * span)), (1, sf.cdiv(size, span))):
        for step in sf.range(size // (STREAMS * span) * STREAMS if streams == 1 else 0, stop):
            start = step * streams * span
            for j in sf.range(0, sf.minimum(span, size - start), CHAINS):
                total = chains.load(j, CHAINS, bounds_check=False)
                for stream in range(streams):
                    place = outer, first + start + stream * span + j
                    values = x.load(place, CHAINS, fill=identity(op, x.dtype))
                    total = op(total, values.astype(dtype))
                chains.store(j, total, bounds_check=False)

    for level in sf.range(1, CHAINS.bit_length()):
        half = span >> level
        for j in sf.range(0, half, CHAINS):  # what lands past the half has been read by then
            low, high = (chains.load(at, CHAINS, bounds_check=False) for at in (j, half + j))
            chains.store(j, op(low, high), bounds_check=False)
    for j in sf.range(0, columns, CHAINS):
        partials.store((outer, block, j), chains.load(j, CHAINS, bounds_check=False))


@sf.program
def along_columns(
    x: sf.Memory,
    given: sf.Memory | None,
    offset: sf.Scalar,
    partials: sf.Memory,
    *,
    reducer: Reducer,
    schedule: Schedule,
) -> None:
    left, block, outer = sf.program_id(0) * schedule.columns, sf.program_id(1), sf.program_id(2)
    total, _ = column_block(x, given, partials.dtype, schedule)
    partials.store((outer, block, left), reducer.end(total(reducer), offset + block * BLOCK))


@sf.program
def combine_pairs(partials: sf.Memory, last: sf.Scalar, out: sf.Memory, *, op: Combine) -> None:
    """Joins FAN_IN neighbours on the last axis, and then `last`."""
    group, inner, outer = map(sf.program_id, range(3))
    values = partials.load((outer, inner, group * FAN_IN), FAN_IN, fill=identity(op, out.dtype))
    out[outer, inner, group] = op(in_pairs(op, values), last)
