"""The sizes that a reduction is tuned by. None changes a result."""

from __future__ import annotations

import functools
from typing import NamedTuple

from ... import core as sf
from ..order import BLOCK, CHAINS
from ..schedules import ColumnTile, column_tile, floats_in, has_special_cases

FAN_IN = 256  # partial results for each instance; any power of two gives the same tree
STREAMS = 4  # runs of memory that are read together


class Schedule(NamedTuple):
    columns: int  # reductions side by side in an instance that goes by columns
    narrow: int  # the most columns that one instance takes in the order of memory
    tile: ColumnTile | None = None  # on a GPU, which keeps their chains in registers


@functools.cache
def schedule_for(target: sf.Target) -> Schedule:
    return Schedule(
        columns=floats_in(target.l1_bytes) // CHAINS,  # their chains fill the cache
        narrow=floats_in(target.l2_bytes // 4) // CHAINS if has_special_cases(target) else 0,
    )


def column_schedule(target: sf.Target, x: sf.Tensor) -> Schedule:
    """For going by columns through (outer, inner, length)."""
    if not target.is_gpu:
        return schedule_for(target)
    tile = column_tile(x, sf.cdiv(x.shape[2], BLOCK))
    return Schedule(tile.columns, 0, tile)
