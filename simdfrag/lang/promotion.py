"""The type that an op computes in, and how Python scalars join it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..ir.dtypes import (
    BOOL,
    E4M3,
    FLOAT32,
    FLOAT64,
    HALF,
    INT8,
    INT32,
    INT64,
    DType,
    NDArray,
    promote,
)
from ..ir.ops import OPS
from ..ir.rounding import round_number
from ..replay import sizes
from ..replay.general import symbolic_number
from ..runtime.fp_mode import default_arithmetic
from . import caller

Number: TypeAlias = bool | int | float

WEAK = {bool: BOOL, int: INT64, float: FLOAT64, sizes.Size: INT64}
"""The type that each Python scalar has until it meets a typed value."""

_BOOL_AS_INT8 = ("floor_divide", "remainder", "pow", "left_shift", "right_shift")  # as in NumPy


class Typed(NamedTuple):
    """An operand's type. A weak operand is a Python scalar, or was computed from only those."""

    dtype: DType
    weak: bool = False


def plain(value: Any) -> Any:
    """A subclass of int or float, such as an IntEnum, as the scalar itself; else `value`."""
    if type(value) in WEAK or isinstance(value, np.generic) or not isinstance(value, int | float):
        return value
    return int(value) if isinstance(value, int) else float(value)


def common_type(operands: Sequence[Typed]) -> DType:
    """NumPy 2's rule: a weak operand counts only if it is of a higher kind than all the others."""
    # Promotion is not associative. From the widest float down, it finds the least type for all.
    strong = sorted(
        (t.dtype for t in operands if not t.weak), key=lambda t: (t.kind != "f", -t.size)
    )
    dtype = functools.reduce(promote, strong, BOOL)
    for weak in (t.dtype for t in operands if t.weak):
        if dtype is BOOL or (weak.is_float and not dtype.is_float):
            dtype = weak
    return dtype


@functools.cache
def operand_types(name: str, operands: tuple[Typed, ...]) -> tuple[DType, ...]:
    """The type that each operand of a table op is converted to."""
    if name == "where":
        if operands[0].dtype is not BOOL:
            raise TypeError(
                f"a mask must be bool, not {operands[0].dtype}; compare it, as in m != 0"
            )
        return (BOOL, *[common_type(operands[1:])] * 2)
    op, dtype = OPS[name], common_type(operands)
    if op.kinds == "f" and not dtype.is_float:
        dtype = FLOAT64 if name == "divide" else promote(dtype, HALF)
    if dtype is BOOL and name in _BOOL_AS_INT8:
        dtype = INT8
    if dtype.kind not in op.kinds:
        given = " and ".join(dict.fromkeys(t.dtype.name for t in operands))
        wanted = "numbers" if "f" in op.kinds else "integers" + " or bools" * ("b" in op.kinds)
        raise TypeError(f"{name} takes {wanted}, not {given}")
    return (dtype,) * op.arity


def accumulator_type(name: str, factors: DType, accum: Typed) -> DType:
    """The type that `dot` or `mma` sums in. A Python number means float32 or int32, or wider."""
    if accum.weak:
        return promote(factors, FLOAT32 if factors.is_float or accum.dtype.is_float else INT32)
    dtype = accum.dtype
    if dtype is BOOL or promote(factors, dtype) is not dtype:
        raise TypeError(
            f"{name} cannot accumulate products of {factors} in {dtype}; "
            "give a wider accumulator, or narrow the operands with astype"
        )
    return dtype


def narrow(value: Number, dtype: DType, converting: bool = False) -> NDArray:
    """A Python scalar in an element type, rounded once. Warns if it overflows or vanishes.

    An infinity that the type lacks is refused, or warned of if the caller is only `converting`.
    """
    if isinstance(value, sizes.Size):
        if sizes.is_open(value) and sizes.fits(value, dtype):
            return symbolic_number(value, _narrow(sizes.value_of(value), dtype), dtype)
        value = int(value)
    if isinstance(value, float) and abs(value) < 2.0**FLOAT32.min_exponent:
        with default_arithmetic():  # the caller may flush subnormals; no other step can round
            return _narrow(value, dtype)
    if dtype is E4M3 and value in (math.inf, -math.inf):
        if not converting:
            raise OverflowError(
                f"{dtype} has no infinity, so {value} would become NaN. Use "
                f"{math.copysign(dtype.highest, value):g}, or widen the lanes with astype"
            )
        caller.warn(f"{dtype} has no infinity, so {value} becomes NaN")
    return _narrow(value, dtype)


def _narrow(value: Number, dtype: DType) -> NDArray:
    if dtype.is_float:
        if isinstance(value, int) or math.isfinite(value):
            rounded = round_number(value, dtype)
            if abs(rounded) > dtype.highest:
                rounded = math.copysign(math.inf, rounded)
                caller.warn(
                    f"{value!r} overflows {dtype}, whose largest is {dtype.highest:.7g}"
                    + ", and becomes NaN" * (dtype is E4M3)
                )
            elif value and not rounded:
                caller.warn(f"{value!r} is too small for {dtype} and becomes zero")
            value = rounded
    elif isinstance(value, float):
        raise TypeError(f"{value!r} is a float, where {dtype} is needed")
    elif not dtype.lowest <= value <= dtype.highest:
        raise OverflowError(f"{value} is outside {dtype}: {dtype.lowest} to {dtype.highest}")
    return np.array(value, dtype.numpy)
