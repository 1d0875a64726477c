"""Products of two matrices, and of a vector and a matrix. One program serves every layout."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...tensor.matmul.ops import matmul
from ...tensor.matmul.schedules import MIN_DEPTH_TO_PAIR


def exercise(dtype: np.dtype[Any]) -> None:
    matrix = np.ones((MIN_DEPTH_TO_PAIR, MIN_DEPTH_TO_PAIR), dtype)
    for a in (matrix, matrix[0]):
        matmul(a, matrix)
        matmul(a, matrix, dtype=np.float32)
        if dtype == np.float16:
            matmul(a, matrix, accumulate=dtype)
