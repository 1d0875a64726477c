"""Ops that pick and move elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...tensor.indexing import gather


def exercise(dtype: np.dtype[Any]) -> None:
    for index in (np.int32, np.int64):
        gather(np.ones((1, 1), dtype), np.zeros(1, index))
