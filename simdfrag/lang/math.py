"""The lane-wise functions. Each takes fragments, tiles, traced values, arrays or scalars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from ..ir.dtypes import as_dtype
from ..ir.ops import OPS
from . import single
from .fragments import Fragment
from .promotion import WEAK, element_type
from .value import compute, family


class Unary(Protocol):
    def __call__(self, x: Any, /, *, out: Any = None) -> Any: ...


class Binary(Protocol):
    def __call__(self, a: Any, b: Any, /, *, out: Any = None) -> Any: ...


def apply(op: str, operands: Sequence[Any], out: Any = None, attr: Any = None) -> Any:
    """Runs or records one op. Python scalars alone give a Python scalar, which stays weak."""
    if family(operands):
        if out is not None:
            raise TypeError("out= is for arrays; fragments and traced values are immutable")
        return compute(op, operands, attr)
    result = single.run(op, operands, attr, out)
    if out is not None:
        return out
    if result.ndim:
        return result
    weak = attr is None and all(type(operand) in WEAK for operand in operands)
    return result.item() if weak else result[()]


def _describe(function: Any, op: str) -> Any:
    function.__name__ = function.__qualname__ = op
    function.__doc__ = f"{OPS[op].doc}\n\nWorks lane by lane. On arrays, `out=` takes the result."
    return function


def _unary(op: str) -> Unary:
    def function(x: Any, /, *, out: Any = None) -> Any:
        return apply(op, (x,), out)

    described: Unary = _describe(function, op)
    return described


def _binary(op: str) -> Binary:
    def function(a: Any, b: Any, /, *, out: Any = None) -> Any:
        return apply(op, (a, b), out)

    described: Binary = _describe(function, op)
    return described


add, subtract, multiply = _binary("add"), _binary("subtract"), _binary("multiply")
minimum = _binary("minimum")


def mac(a: Any, b: Any, c: Any, /, *, out: Any = None) -> Any:
    """`a*b + c`, rounded once. With a float32 `c`, halves are multiplied exactly."""
    if type(a) is type(b) is type(c) and isinstance(a, Fragment) and out is None:
        return a._mac(b, c)
    return apply("mac", (a, b, c), out)


def astype(x: Any, dtype: Any, /, *, saturate: bool = False, out: Any = None) -> Any:
    """Converts to another element type, rounding once, to nearest even.

    A float becomes an integer by truncating and saturating, and NaN gives 0. Integers wrap, and
    floats overflow to infinity (float8_e4m3fn, to NaN), unless `saturate` clamps them to the
    largest finite value.
    """
    return apply("cast", (x,), out, (element_type(dtype), bool(saturate)))


def bitcast(x: Any, dtype: Any, /, *, out: Any = None) -> Any:
    """Reads each lane's bits as another type of the same size."""
    return apply("bitcast", (x,), out, as_dtype(dtype))
