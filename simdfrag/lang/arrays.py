"""What a tensor op needs of arrays, besides launching programs on them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.nodes import Shape
from ..runtime.arrays import as_array

__all__ = ["as_array", "empty"]


def empty(shape: Shape, dtype: Any, like: Any) -> Any:
    """A new array, in the same kind of memory as `like`."""
    return np.empty(shape, dtype)
