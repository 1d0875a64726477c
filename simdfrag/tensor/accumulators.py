"""The types that a reduction accumulates in and returns."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..lang.arrays import element_dtype


class Types(NamedTuple):
    accumulator: np.dtype[Any]
    result: np.dtype[Any]


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "iub"


def widest(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """float32, or float64 if that is among the types."""
    return np.dtype(np.float64 if np.float64 in dtypes else np.float32)


def sum_types(source: np.dtype[Any], dtype: Any = None, accumulate: Any = None) -> Types:
    """Floats accumulate in float32 at least. Integers and bools follow NumPy."""
    default = source if is_float(source) else np.uint64 if source.kind == "u" else np.int64
    result = element_dtype(default if dtype is None else dtype)
    if accumulate is not None:
        return Types(element_dtype(accumulate), result)
    return Types(widest(source, result) if is_float(source) or is_float(result) else result, result)


def mean_types(name: str, source: np.dtype[Any], dtype: Any = None) -> Types:
    """For a result that is a float whatever the input: integers give float64, as in NumPy."""
    source = source if is_float(source) else np.dtype(np.float64)
    result = source if dtype is None else element_dtype(dtype)
    if not is_float(result):
        raise TypeError(f"the dtype of {name} must be a float type, not {result}")
    return Types(widest(source, result), result)
