"""Attention. One program serves every shape, with or without a mask."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...tensor.attention.ops import attention


def exercise(dtype: np.dtype[Any]) -> None:
    x = np.ones((1, 1), dtype)
    attention(x, x, x)
