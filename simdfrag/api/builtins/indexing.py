"""Ops that pick and move elements, and the plain initialisers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...tensor.indexing import NARROW, take
from ...tensor.initialisers import arange, zeros
from ...tensor.order import LANES


def exercise(dtype: np.dtype[Any]) -> None:
    x = zeros((1, LANES), dtype)  # by the kernel that every copy uses
    zeros(1, np.bool_)
    for index in (np.int32, np.int64):
        for width in (1, NARROW, LANES):
            take(x[:, :width], arange(1, dtype=index), 0)
    for stop in (1, 1.0):
        arange(stop, dtype=dtype)
