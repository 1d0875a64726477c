"""The sizes that a reduction is tuned by. None changes a result."""

from __future__ import annotations

import functools
from typing import NamedTuple

from ... import core as sf
from ..order import CHAINS
from ..schedules import floats_in, has_special_cases

FAN_IN = 256  # partial results for each instance; any power of two gives the same tree
STREAMS = 4  # runs of memory that are read together


class Schedule(NamedTuple):
    columns: int  # reductions side by side in an instance that goes by columns
    narrow: int  # the most columns that one instance takes in the order of memory


@functools.cache
def schedule_for(target: sf.Target) -> Schedule:
    return Schedule(
        columns=floats_in(target.l1_bytes) // CHAINS,  # their chains fill the cache
        narrow=floats_in(target.l2_bytes // 4) // CHAINS if has_special_cases(target) else 0,
    )
