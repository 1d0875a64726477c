"""The lane-wise functions. Each takes fragments, tiles, traced values, arrays or scalars."""

from __future__ import annotations

from collections.abc import Sequence
from sys import modules
from typing import Any, Protocol

from ..backends.choice import no_replay
from ..ir.dtypes import BOOL, E4M3, as_dtype
from ..ir.ops import OPS
from ..replay import cache
from ..replay.sizes import Size
from ..runtime import dynamo
from ..runtime.dynamo import DYNAMO
from . import single
from .fragments import Fragment
from .promotion import WEAK, narrow
from .value import compute, family, typed

# `astype` is left out: the public one, in api/, also rounds stochastically.
__all__ = [
    "abs",
    "add",
    "bitcast",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "ceil",
    "clip",
    "cos",
    "divide",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "floor_divide",
    "fma",
    "fmax",
    "fmin",
    "gelu",
    "greater",
    "greater_equal",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "mac",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "pow",
    "reciprocal",
    "relu",
    "remainder",
    "right_shift",
    "rint",
    "rsqrt",
    "sigmoid",
    "silu",
    "sin",
    "sqrt",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]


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
    result, backend = single.run(op, operands, attr, out)
    if out is not None:
        return out
    if not result.ndim and attr is None and all(type(operand) in WEAK for operand in operands):
        backend.no_replay()
        return result.item()
    return backend.deliver(result)


def _describe(function: Any, op: str) -> Any:
    function.__name__ = function.__qualname__ = op
    function.__doc__ = f"{OPS[op].doc}\n\nWorks lane by lane. On arrays, `out=` takes the result."
    return function


def _unary(op: str) -> Unary:
    def function(x: Any, /, *, out: Any = None) -> Any:
        return apply(op, (x,), out)

    described: Unary = cache.lanewise(_describe(function, op))
    return described


def _binary(op: str) -> Binary:
    def function(a: Any, b: Any, /, *, out: Any = None) -> Any:
        return apply(op, (a, b), out)

    described: Binary = cache.lanewise(_describe(function, op))
    return described


add = _binary("add")
subtract = _binary("subtract")
multiply = _binary("multiply")
divide = _binary("divide")
floor_divide = _binary("floor_divide")
remainder = _binary("remainder")
minimum = _binary("minimum")
maximum = _binary("maximum")
fmin = _binary("fmin")
fmax = _binary("fmax")
less = _binary("less")
less_equal = _binary("less_equal")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
bitwise_and = _binary("bitwise_and")
bitwise_or = _binary("bitwise_or")
bitwise_xor = _binary("bitwise_xor")
left_shift = _binary("left_shift")
right_shift = _binary("right_shift")

reciprocal = _unary("reciprocal")
sqrt = _unary("sqrt")
negative = _unary("negative")
abs = _unary("abs")
rsqrt = _unary("rsqrt")
exp = _unary("exp")
exp2 = _unary("exp2")
expm1 = _unary("expm1")
log = _unary("log")
log2 = _unary("log2")
log1p = _unary("log1p")
sin = _unary("sin")
cos = _unary("cos")
tan = _unary("tan")
tanh = _unary("tanh")
erf = _unary("erf")
sigmoid = _unary("sigmoid")
silu = _unary("silu")
relu = _unary("relu")
ceil = _unary("ceil")
floor = _unary("floor")
trunc = _unary("trunc")
rint = _unary("rint")
isnan = _unary("isnan")
isinf = _unary("isinf")
isfinite = _unary("isfinite")
invert = _unary("invert")


_MAC = cache.new_number()
_FRAGMENT_CLASS: type = type(Fragment)  # a quicker test than isinstance


def _mac(a: Any, b: Any, c: Any, out: Any) -> Any:
    return apply("mac", (a, b, c), out)


_SLOW_MAC = cache.slow_path(_MAC, True, _mac)


def mac(a: Any, b: Any, c: Any, /, *, out: Any = None) -> Any:
    """`a*b + c`, rounded once. With a float32 `c`, halves are multiplied exactly."""
    if type(type(a)) is _FRAGMENT_CLASS and type(a) is type(b) is type(c) and out is None:
        return a._mac(b, c)
    if DYNAMO in modules and dynamo.is_compiling():
        return dynamo.outside(mac, (a, b, c), {"out": out})
    return cache.call(_MAC, True, _SLOW_MAC, (a, b, c, out), {})


fma = mac


@cache.lanewise
def pow(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """`a ** b`, within 1 ulp. A negative power of an integer is truncated toward zero."""
    if type(b) in (int, Size) and b == 2 and typed(single.operand(a)).dtype is not BOOL:
        return apply("multiply", (a, a), out)
    return apply("pow", (a, b), out)


@cache.lanewise
def gelu(x: Any, /, *, approximate: str = "none", out: Any = None) -> Any:
    """`x * (1 + erf(x / sqrt(2))) / 2`, or with `approximate="tanh"` its tanh form.

    In float32 they are within 6 and 3 ulp.
    """
    if approximate not in ("none", "tanh"):
        raise ValueError(f'approximate must be "none" or "tanh", not {approximate!r}')
    return apply("gelu" if approximate == "none" else "gelu_tanh", (x,), out)


@cache.lanewise
def clip(x: Any, /, min: Any = None, max: Any = None, *, out: Any = None) -> Any:
    """`minimum(maximum(x, min), max)`. A bound of None is left out."""
    if max is None:
        return apply("maximum", (x, x if min is None else min), out)
    return apply("minimum", (x, max), out) if min is None else apply("clip", (x, min, max), out)


@cache.lanewise
def where(mask: Any, a: Any, b: Any, /, *, out: Any = None) -> Any:
    """`a` in the lanes where the bool `mask` is true, and `b` in the others."""
    return apply("where", (mask, a, b), out)


@cache.lanewise
def astype(x: Any, dtype: Any, /, *, saturate: bool = False, out: Any = None) -> Any:
    """Converts to another element type, rounding once, to nearest even.

    A float becomes an integer by truncating and saturating, and NaN gives 0. Integers wrap, and
    floats overflow to infinity (float8_e4m3fn, to NaN), unless `saturate` clamps them to the
    largest finite value.
    """
    target = as_dtype(dtype)
    if target is E4M3 and type(x) in WEAK and not saturate:
        no_replay()  # a plan would serve any float
        if not -E4M3.highest <= x <= E4M3.highest:
            narrow(x, E4M3, converting=True)  # for its warning
    return apply("cast", (x,), out, (target, bool(saturate)))


@cache.lanewise
def bitcast(x: Any, dtype: Any, /, *, out: Any = None) -> Any:
    """Reads each lane's bits as another type of the same size."""
    return apply("bitcast", (x,), out, as_dtype(dtype))
