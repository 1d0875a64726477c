"""Reductions and running sums along both kinds of axis, and the dot products."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...tensor.cumsum import cumsum
from ...tensor.dot import dot
from ...tensor.order import BLOCK, CHAINS
from ...tensor.reduce import ops as r
from ...tensor.schedules import SHORT_AXIS


def exercise(dtype: np.dtype[Any]) -> None:
    wide, long = np.ones((2, SHORT_AXIS), dtype), np.ones(BLOCK + 1, dtype)
    # By columns, by rows, by tiles, and down a narrow matrix.
    layouts = wide, long, np.ones((SHORT_AXIS, 2), dtype).T, np.ones((CHAINS + 1, 2), dtype)
    for function in (r.sum, r.prod, r.var, r.std, r.norm, r.argmax, r.argmin, r.any, r.all):
        for x in layouts:
            function(x, axis=0)
    for x in layouts:
        r.max(x, axis=0)
        for function in (r.sum, r.any, r.all):
            function(x > 0, axis=0)
    for x in (wide, long[:1]):
        cumsum(x, axis=0)
        cumsum(x, axis=0, order="tree")
    r.sum(long[:0])
    accumulators = [np.float32, np.float16] if dtype == np.float16 else [np.float32]
    for accumulator in accumulators:
        for x in layouts:
            r.sum(x, axis=0, accumulate=accumulator)
        for lanes in (None, 1, 2):
            dot(long[:1], long[:1], accumulator(0), np.dtype(accumulator), lanes)
