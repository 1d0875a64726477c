"""The types that an op accumulates in and returns."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

import numpy as np

from .. import core as sf

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

DType: TypeAlias = np.dtype[Any]

_FLOAT32_UNDERFLOW = 2.0**-150  # half of the least subnormal: the most that rounds to zero


class Types(NamedTuple):
    accumulator: DType
    result: DType


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "iub"


def element_type(spec: DTypeLike) -> DType:
    """The type that a `dtype` argument names, if it is supported."""
    given: object = spec
    if isinstance(given, np.dtype):
        return promoted(given)
    if isinstance(given, np.ndarray) or type(given) in (bool, int, float):
        # `result_type` would take the value's own type, and so hide a misplaced argument.
        raise TypeError(f"unsupported element type {given}; pass a type, such as sf.float32")
    return sf.result_type(spec)


@functools.cache
def promoted(*dtypes: DType) -> DType:
    """Promotes from left to right. Promotion is not associative, so the order is a promise."""
    return functools.reduce(sf.result_type, dtypes, dtypes[0])


def widest(*dtypes: DType) -> DType:
    """float32, or float64 if that is among the types."""
    return np.dtype(np.float64 if np.float64 in dtypes else np.float32)


def sum_types(source: DType, dtype: DTypeLike | None, accumulate: DTypeLike | None) -> Types:
    """Floats accumulate in float32 at least. Integers and bools follow NumPy."""
    if dtype is not None:
        result = element_type(dtype)
    elif is_float(source):
        result = source
    else:
        result = np.dtype(np.uint64 if source.kind == "u" else np.int64)
    if accumulate is not None:
        return Types(element_type(accumulate), result)
    return Types(widest(source, result) if is_float(source) or is_float(result) else result, result)


def mean_types(name: str, source: DType, dtype: DTypeLike | None = None) -> Types:
    """For a result that is a float whatever the input: integers give float64, as in NumPy."""
    source = source if is_float(source) else np.dtype(np.float64)
    result = source if dtype is None else element_type(dtype)
    if not is_float(result):
        raise TypeError(f"the dtype of {name} must be a float type, not {result}")
    return Types(widest(source, result), result)


def rounded_option(value: float, dtype: DType) -> np.generic:
    """An option such as `eps` in float32 or float64, with a warning if it overflows.

    One that underflows is zero without a warning: a tiny `eps` is a way to ask for none.
    """
    if abs(value) <= _FLOAT32_UNDERFLOW and dtype == np.float32:
        value = math.copysign(0.0, value)
    return scalar(value, dtype)


def scalar(value: float, dtype: DTypeLike) -> np.generic:
    """A NumPy scalar. The type's own constructor would pin an int."""
    return cast(np.generic, sf.asarray(value, dtype)[()])
