"""Element types as data records, and the rule that promotes them."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

NDArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """One element type. There is a single record for each, so compare with `is`."""

    name: str
    code: str  # the suffix of its primitives in csrc/
    numpy: np.dtype[Any]
    kind: str  # "f"loat, signed "i"nteger, "u"nsigned integer or "b"ool
    precision: int  # significant bits
    min_exponent: int  # of the smallest normal number
    lowest: int | float
    highest: int | float

    @property
    def size(self) -> int:
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def is_narrow(self) -> bool:
        """Whether this is a float of 16 bits or fewer, which C carries as its bits."""
        return self.is_float and self.size <= 2

    @property
    def bits(self) -> DType:
        """The unsigned integer of the same size."""
        return BY_NAME[f"uint{8 * self.size}"]

    def holds(self, other: DType) -> bool:
        """Whether every finite value of `other` is a value of this type."""
        if other.is_float and not (self.is_float and self.min_exponent <= other.min_exponent):
            return False
        in_range = self.lowest <= other.lowest and other.highest <= self.highest
        return in_range and self.precision >= other.precision

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.numpy,)


def _float(name: str, code: str, scalar: type[np.generic]) -> DType:
    info = ml_dtypes.finfo(scalar)
    top = float(info.max)
    return DType(name, code, np.dtype(scalar), "f", info.nmant + 1, info.minexp, -top, top)


def _integer(name: str) -> DType:
    info = np.iinfo(name)
    kind = name[0]
    precision = info.max.bit_length()
    return DType(name, f"{kind}{info.bits}", np.dtype(name), kind, precision, 0, info.min, info.max)


HALF = _float("half", "f16", np.float16)
BFLOAT16 = _float("bfloat16", "bf16", ml_dtypes.bfloat16)
FLOAT32 = _float("float32", "f32", np.float32)
FLOAT64 = _float("float64", "f64", np.float64)
E4M3 = _float("float8_e4m3fn", "e4m3", ml_dtypes.float8_e4m3fn)
E5M2 = _float("float8_e5m2", "e5m2", ml_dtypes.float8_e5m2)
INT8, INT16, INT32, INT64 = (_integer(f"int{bits}") for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (_integer(f"uint{bits}") for bits in (8, 16, 32, 64))
BOOL = DType("bool_", "b", np.dtype(np.bool_), "b", 1, 0, 0, 1)

FLOATS = (HALF, BFLOAT16, FLOAT32, FLOAT64, E4M3, E5M2)
INTEGERS = (INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64)
ALL = (*FLOATS, *INTEGERS, BOOL)
BY_NAME = {dtype.name: dtype for dtype in ALL}
BY_NUMPY = {dtype.numpy: dtype for dtype in ALL}


def as_dtype(spec: Any) -> DType:
    """The record for anything that `numpy.dtype` accepts, in either byte order."""
    if isinstance(spec, DType):
        return spec
    try:
        if not (spec is None or isinstance(spec, np.ndarray)):  # NumPy reads None as float64
            dtype = np.dtype(spec)
            return BY_NUMPY[dtype if dtype.isnative else dtype.newbyteorder("=")]
    except KeyError:
        spec = dtype
    except (TypeError, ValueError):
        pass
    raise TypeError(f"unsupported element type {spec}; use one of {', '.join(BY_NAME)}")


@functools.cache
def promote(first: DType, second: DType) -> DType:
    """NumPy's promotion, extended to bfloat16 and float8: the least float that holds both."""
    if not (first.is_float or second.is_float):
        return as_dtype(np.promote_types(first.numpy, second.numpy))
    for wider in (first, second, HALF, FLOAT32):
        if wider.is_float and wider.holds(first) and wider.holds(second):
            return wider
    return FLOAT64
