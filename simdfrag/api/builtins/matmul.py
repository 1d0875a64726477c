"""Products of two matrices, of a vector and a matrix, and of tiny ones, each in any layout."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...tensor.matmul.ops import matmul
from ...tensor.matmul.schedules import MIN_DEPTH_TO_PAIR
from ...tensor.schedules import SHORT_AXIS


def exercise(dtype: np.dtype[Any]) -> None:
    matrix = np.ones((MIN_DEPTH_TO_PAIR, MIN_DEPTH_TO_PAIR), dtype)
    tiny = np.ones((SHORT_AXIS, 2, 2), dtype)
    for a, b in ((matrix, matrix), (matrix[0], matrix), (tiny, tiny)):
        matmul(a, b)
        matmul(a, b, dtype=np.float32)
        if dtype == np.float16:
            matmul(a, b, accumulate=dtype)
