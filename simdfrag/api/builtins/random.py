"""The random generators, dropout, and stochastic rounding among the built-in types."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...tensor.random.ops import dropout, normal, round_stochastically, uniform


def exercise(dtype: np.dtype[Any]) -> None:
    uniform(1, seed=0, dtype=dtype)
    normal(1, seed=0, dtype=dtype)
    dropout(np.ones(1, dtype), 0.5, seed=0)
    for source in (np.float16, "bfloat16", np.float32):
        round_stochastically(np.ones(1, source), dtype, saturate=False, seed=0)
