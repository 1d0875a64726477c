"""The op table, and the casts and mixed forms that half-precision code uses most."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.ops import OPS
from ...lang import math
from . import TYPES


def exercise(dtype: np.dtype[Any]) -> None:
    x, mask = np.ones(1, dtype), np.ones(1, bool)
    for op in OPS.values():
        for operand, kind in ((x, "f"), (mask, "b")):
            if kind in op.kinds and (op.public or op.name == "gelu_tanh"):
                first = mask if op.name == "where" else operand
                math.apply(op.name, (first, *[operand] * (op.arity - 1)))
    math.astype(np.ones(1), dtype)
    for other in (*TYPES, np.float64, np.bool_):
        math.astype(x, other)
    for y in (np.ones(1, other) for other in TYPES):
        math.mac(x, x, y)
        for function in (math.add, math.subtract, math.multiply):
            function(x, y)
