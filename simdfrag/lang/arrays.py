"""What a tensor op needs of arrays, on the host or a GPU, besides launching programs on them.

An op takes each argument through `as_array`, works with the views that NumPy arrays and device
arrays have in common, and returns through `finish`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.dtypes import E4M3, as_dtype, promote
from ..ir.nodes import Shape
from ..runtime import arrays
from ..runtime.arrays import adopt as as_array
from ..runtime.arrays import finish, overlap, to_host
from ..runtime.interrupts import whole
from ..runtime.tape import fresh
from ..runtime.targets import CUDA, current_target
from ..runtime.threads import get_num_threads

__all__ = [
    "as_array",
    "as_dtype",
    "beside",
    "broadcast_to",
    "check_out",
    "check_together",
    "element_dtype",
    "empty",
    "finish",
    "get_num_threads",
    "limits",
    "on_device",
    "on_host",
    "overlap",
    "promote_types",
    "to_host",
    "whole",
]


def empty(shape: Shape, dtype: Any, like: Any) -> Any:
    """A new array, in the same kind of memory as `like`."""
    if arrays.is_device(like):
        return like._place.empty(shape, dtype)
    return fresh(np.empty(shape, dtype))


def on_device(x: Any) -> bool:
    """Whether a call on `x` will run on a GPU."""
    return arrays.is_device(x) or current_target() == CUDA


def broadcast_to(x: Any, shape: Shape) -> Any:
    """A read-only view that repeats the elements."""
    return x.broadcast_to(shape) if arrays.is_device(x) else np.broadcast_to(x, shape)


def check_out(out: Any, dtype: Any, shape: Shape) -> Any:
    """`out` as `as_array` gives it, if it can take a result of this type and shape."""
    return arrays.check_out(out, as_dtype(dtype), shape)


def element_dtype(spec: Any) -> np.dtype[Any]:
    """The type that a `dtype` argument names, if it is supported."""
    return as_dtype(spec).numpy


def promote_types(first: Any, second: Any) -> np.dtype[Any]:
    """The type that an op on these two computes in."""
    return promote(as_dtype(first), as_dtype(second)).numpy


def limits(dtype: Any) -> tuple[Any, Any]:
    """The least and the greatest value of a type: its infinities, if it has them."""
    record = as_dtype(dtype)
    ends = (
        (-np.inf, np.inf)
        if record.is_float and record is not E4M3
        else (record.lowest, record.highest)
    )
    return record.numpy.type(ends[0]), record.numpy.type(ends[1])


def on_host(x: Any) -> bool:
    return isinstance(x, np.ndarray)


def beside(x: Any, like: Any) -> Any:
    """`x`, copied to the GPU if `like` is there and it is not."""
    return like._place.upload(x) if on_host(x) and not on_host(like) else x


def check_together(name: str, *operands: Any) -> None:
    """Raises unless the arrays are all on the host or all on a GPU."""
    if len({on_host(x) for x in operands}) > 1:
        raise TypeError(
            f"{name} was given both host and device arrays; move the host arrays to the GPU "
            "with sf.cuda.to_device, or bring the others back"
        )
