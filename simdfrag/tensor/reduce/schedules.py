"""The sizes that a reduction is tuned by. None changes a result."""

from __future__ import annotations

import functools
from typing import NamedTuple

from ... import core as sf
from ..order import CHAINS
from ..schedules import floats_in

FAN_IN = 256  # partial results for each instance; any power of two gives the same tree


class Schedule(NamedTuple):
    columns: int  # reductions side by side in an instance that goes by columns


@functools.cache
def schedule_for(target: sf.Target) -> Schedule:
    return Schedule(columns=floats_in(target.l1_bytes) // CHAINS)  # their chains fill the cache
