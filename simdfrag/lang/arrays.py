"""What a tensor op needs of arrays, on the host or a GPU, besides launching programs on them.

An op takes each argument through `as_array`, works with the views that NumPy arrays and device
arrays have in common, and returns through `finish`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.dtypes import as_dtype
from ..ir.nodes import Shape
from ..runtime import arrays
from ..runtime.arrays import adopt as as_array
from ..runtime.arrays import finish, overlap, to_host
from ..runtime.targets import CUDA, current_target

__all__ = [
    "as_array",
    "broadcast_to",
    "check_out",
    "empty",
    "finish",
    "on_device",
    "overlap",
    "to_host",
]


def empty(shape: Shape, dtype: Any, like: Any) -> Any:
    """A new array, in the same kind of memory as `like`."""
    return like.place.empty(shape, dtype) if arrays.is_device(like) else np.empty(shape, dtype)


def on_device(x: Any) -> bool:
    """Whether a call on `x` will run on a GPU."""
    return arrays.is_device(x) or current_target() == CUDA


def broadcast_to(x: Any, shape: Shape) -> Any:
    """A read-only view that repeats the elements."""
    return x.broadcast_to(shape) if arrays.is_device(x) else np.broadcast_to(x, shape)


def check_out(out: Any, dtype: Any, shape: Shape) -> Any:
    """`out` as `as_array` gives it, if it can take a result of this type and shape."""
    return arrays.check_out(out, as_dtype(dtype), shape)
