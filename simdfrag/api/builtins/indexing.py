"""Ops that pick and move elements, and the plain initialisers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core import target_of
from ...tensor.indexing import schedule_for, take
from ...tensor.initialisers import arange, zeros


def exercise(dtype: np.dtype[Any]) -> None:
    schedule = schedule_for(target_of(np.empty(0)))
    x = zeros((1, schedule.long), dtype)  # by the kernel that every copy uses
    zeros(1, np.bool_)
    for index in (np.int32, np.int64):
        for width in (1, schedule.short, schedule.long):
            take(x[:, :width], arange(1, dtype=index), 0)
    for stop in (1, 1.0):
        arange(stop, dtype=dtype)
