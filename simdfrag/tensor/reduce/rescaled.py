"""Sums of elements, squares or squared deviations that neither overflow nor underflow.

Each block of order.py is first summed plainly. If that sum is out of range, the instance sums its
block again, while it is in cache, in a `unit` that is a power of two. Blocks are then brought to
the greatest of their units and joined as ever. A unit of 1 leaves every bit as it was.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ... import core as sf
from ..accumulators import DType
from ..order import BLOCK, in_pairs
from ..ranges import magnitude
from ..schedules import LANES, by_columns
from .launch import runs
from .programs import DEVIATIONS, SUM, Block, Elements, Reducer, column_block, row_block
from .schedules import Schedule, column_schedule

# The planes of the partial results. The drift is the sum of the deviations, which is what the
# rounding of their centre adds up to. It is NaN unless every block was rescaled.
UNIT, TOTAL, DRIFT = range(3)


class Limits(NamedTuple):
    """Powers of two, which follow from the length of the whole reduction."""

    low: np.generic  # a block's sum below this may have lost bits to underflow
    high: np.generic  # and one above this for each element may overflow, alone or with the others
    unit: np.generic  # for the second kind of block; the first takes its reciprocal


@functools.cache
def _limits(wide: DType, count_bits: int, squares: bool, headroom: int) -> Limits:
    info = np.finfo(wide)
    # A plain sum never underflows, and is scaled no further than it must be, to keep small terms.
    low = math.ldexp(1, info.minexp + count_bits) if squares else 0
    high = math.ldexp(1, info.maxexp - 1 - count_bits - headroom)
    unit = math.ldexp(1, info.maxexp * 3 // 4 if squares else count_bits + 1)
    return Limits(*map(wide.type, (low, high, unit)))


def _sum_block(
    block: Block,
    store: Callable[[sf.Scalar | int, sf.Value | float], None],
    inside: sf.Value | bool,
    limits: tuple[sf.Scalar, sf.Scalar, sf.Scalar],
    reducer: Reducer,
) -> None:
    """Stores the planes of a block: of one row, or of a row in each lane."""
    (block_sum, count), (low, high, large) = block, limits
    plain = block_sum(reducer)
    over = magnitude(plain) > magnitude(high * count.astype(high.dtype))
    wrong = over if reducer is SUM else over | (magnitude(plain) < magnitude(low)) & inside
    store(UNIT, 1)
    store(TOTAL, plain)
    if reducer is DEVIATIONS:
        store(DRIFT, np.nan)

    if wrong.any():
        unit = sf.where(wrong, sf.where(over, large, 1 / large), 1)
        store(UNIT, unit)
        scale = 1 / unit
        if reducer is not DEVIATIONS:
            store(TOTAL, block_sum(_scaled(reducer, scale)))
            return
        # A row's drift must not depend on whether a row in another lane is rescaled.
        unknown = sf.where(wrong, plain.dtype.type(0), np.nan)
        store(DRIFT, unknown)
        for plane in sf.range(TOTAL, DRIFT + 1):  # one copy of the code serves both
            total = block_sum(_scaled_deviations(scale, squared=plane == TOTAL))
            store(plane, sf.where(plane == TOTAL, total, total + unknown))
            if not (wrong & (total != 0)).any():
                break


def _scaled(reducer: Reducer, scale: sf.Value) -> Reducer:
    def step(total: sf.Value, elements: Elements) -> sf.Value:
        values = elements.values.astype(total.dtype) * scale
        return reducer.take(total, elements._replace(values=values))

    return Reducer(sf.add, step)


def _scaled_deviations(scale: sf.Value, squared: sf.Scalar) -> Reducer:
    # Down comes first, as a difference may overflow. Up comes last, as large elements may be equal.
    down, up = sf.minimum(scale, 1), sf.maximum(scale, 1)

    def step(total: sf.Value, elements: Elements) -> sf.Value:
        values = (elements.values.astype(total.dtype) * down - elements.given * down) * up
        values = sf.where(elements.inside, values, 0)
        return sf.mac(values, sf.where(squared, values, 1), total)

    return Reducer(sf.add, step)


@sf.program
def rescaled_rows(
    x: sf.Memory,
    given: sf.Memory | None,
    low: sf.Scalar,
    high: sf.Scalar,
    unit: sf.Scalar,
    partials: sf.Memory,
    *,
    reducer: Reducer,
) -> None:
    block, inner, outer = map(sf.program_id, range(3))

    def store(plane: sf.Scalar | int, value: sf.Value | float) -> None:
        partials.store((plane, outer, inner, block), value, bounds_check=False)

    _sum_block(row_block(x, given, partials.dtype), store, True, (low, high, unit), reducer)


@sf.program
def rescaled_columns(
    x: sf.Memory,
    given: sf.Memory | None,
    low: sf.Scalar,
    high: sf.Scalar,
    unit: sf.Scalar,
    partials: sf.Memory,
    *,
    reducer: Reducer,
    schedule: Schedule,
) -> None:
    lanes = schedule.columns
    left, block, outer = sf.program_id(0) * lanes, sf.program_id(1), sf.program_id(2)

    def store(plane: sf.Scalar | int, value: sf.Value | float) -> None:
        if not isinstance(value, sf.Value):
            value = sf.Array[partials.dtype, lanes].full(value)
        partials.store((plane, outer, block, left), value)

    inside = sf.tail_mask(x.shape[2] - left, lanes)
    _sum_block(
        column_block(x, given, partials.dtype, schedule), store, inside, (low, high, unit), reducer
    )


@sf.program
def combine_rescaled(partials: sf.Memory, squares: sf.Scalar, out: sf.Memory) -> None:
    """Joins LANES neighbours on the last axis in pairs, in the greatest of their units."""
    group, inner, outer = map(sf.program_id, range(3))
    units = partials.load((UNIT, outer, inner, group * LANES), LANES)
    out[UNIT, outer, inner, group] = unit = units.max()
    ratios = units / unit
    for plane in sf.range(TOTAL, partials.shape[0]):
        values = partials.load((plane, outer, inner, group * LANES), LANES, fill=-0.0) * ratios
        values = sf.where(squares & (plane == TOTAL), values * ratios, values)
        out[plane, outer, inner, group] = in_pairs(sf.add, values)


def reduce_rescaled(
    x: sf.Tensor, reducer: Reducer, wide: DType, centre: sf.Tensor | None = None, headroom: int = 0
) -> list[sf.Tensor]:
    """As `reduce` for SUM, SQUARES or DEVIATIONS, but gives the planes.

    The total can be doubled `headroom` times and stay finite.
    """
    outer, inner, *reduced = x.shape
    count, planes = math.prod(reduced), 1 + (DRIFT if reducer is DEVIATIONS else TOTAL)
    squares, blocks = reducer is not SUM, max(1, sf.cdiv(count, BLOCK))
    limits = _limits(wide, (count - 1).bit_length(), squares, headroom)
    partials = sf.empty((planes, outer, blocks, inner), wide, like=x)
    for run, _, these in runs(x):
        results = partials[:, :, these]
        if by_columns(run):
            schedule = column_schedule(sf.target_of(x), run)
            launch = rescaled_columns[sf.cdiv(inner, schedule.columns), results.shape[2], outer]
            run = run.transpose(0, 2, 1)
            launch(run, centre, *limits, results, reducer=reducer, schedule=schedule)
        else:
            launch = rescaled_rows[results.shape[2], inner, outer]
            launch(run, centre, *limits, results.transpose(0, 1, 3, 2), reducer=reducer)
    partials = partials.transpose(0, 1, 3, 2)
    while blocks > 1:
        blocks = sf.cdiv(blocks, LANES)
        results = sf.empty((planes, outer, inner, blocks), wide, like=x)
        combine_rescaled[blocks, inner, outer](partials, np.bool_(squares), results)
        partials = results
    return [partials[plane, :, :, 0] for plane in range(planes)]
