"""The op table. Eager fragments, kernels, the evaluator and the op page all read it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from . import division, elementary, expansions, meanings, rounded_once
from .dtypes import ALL, BOOL, FLOAT32, FLOAT64, HALF, INTEGERS, DType, NDArray
from .expr import Expr, where
from .kinds import KINDS, Kind, kind_of

Meaning: TypeAlias = Callable[..., NDArray]


@dataclass(frozen=True)
class Op:
    """A lane-wise op.

    A target runs `primitive` types from csrc/. Other types run `expand`, except that bool goes
    through uint8, and half, bfloat16 and float8 go through float32 unless `narrow` or `tabulated`
    says otherwise.
    """

    name: str
    params: str
    kinds: str  # the kinds of element it takes, as in DType.kind
    meaning: Meaning  # in NumPy; floats come as float64, and are rounded afterwards
    doc: str
    primitive: Collection[DType] = ()
    expand: Callable[..., Expr] | None = None
    narrow: Callable[..., Expr] | None = None
    tabulated: bool = False  # narrow floats read a table of the rounded meaning
    half: Callable[..., Expr] | None = None  # the table's bits, for a CPU with vectors
    float32: Callable[..., Expr] | None = None  # defines the float32 bits; as `narrow` too, those
    float64: Meaning | None = None  # the meaning, if float64 needs more care
    predicate: bool = False  # gives bool
    public: bool = True

    @property
    def arity(self) -> int:
        return len(self.params.split())


WIDE = (FLOAT32, FLOAT64)
NUMBERS = (*WIDE, *INTEGERS)
LOGICAL = (*INTEGERS, BOOL)


def _to_integer(name: str, rounding: Meaning, doc: str) -> Op:
    """A rounding to a whole number, which leaves an integer as it is."""
    return Op(
        name,
        "x",
        "fiub",
        lambda x: rounding(x) if x.dtype.kind == "f" else x,
        doc,
        WIDE,
        lambda x: x,
    )


def _function(name: str, meaning: Meaning, doc: str, **forms: Any) -> Op:
    """A function of one argument. Unless `forms` says otherwise, the wide types use libm."""
    forms = {"primitive": (FLOAT64,), "expand": expansions.through_float64(name), **forms}
    return Op(name, "x", "f", meaning, doc, tabulated=True, **forms)


def _own(name: str, meaning: Meaning, doc: str, ulps: int, **forms: Any) -> Op:
    """A function whose float32 form is its namesake in elementary.py, good to `ulps`."""
    doc = f"{doc} In float32, within {ulps} ulp and the same bits everywhere."
    return _function(name, meaning, doc, float32=getattr(elementary, name), **forms)


def _once(name: str, meaning: Meaning, doc: str) -> Op:
    """A function whose float32 form is its namesake in rounded_once.py."""
    doc = f"{doc} In float32, rounded once from float64, alike on all targets."
    return _function(name, meaning, doc, float32=getattr(rounded_once, name))


# fmt: off
_ARITHMETIC = [
    Op("add", "a b", "fiub", np.add, "`a + b`, rounded once.", (HALF, *NUMBERS)),
    Op("subtract", "a b", "fiu", np.subtract, "`a - b`, rounded once.", (HALF, *NUMBERS)),
    Op("multiply", "a b", "fiub", np.multiply, "`a * b`, rounded once.", (HALF, *NUMBERS)),
    Op("mac", "a b c", "fiu", meanings.mac, "`a*b + c`, rounded once.", (HALF, *WIDE),
       expansions.integer_mac, expansions.narrow_mac, float64=meanings.mac_float64),
    Op("divide", "a b", "f", np.divide, "`a / b`, rounded once.", WIDE),
    Op("reciprocal", "x", "f", np.reciprocal, "`1 / x`, rounded once.", expand=lambda x: 1 / x),
    Op("sqrt", "x", "f", np.sqrt, "The square root, rounded once.", WIDE),
    Op("pow", "a b", "fiu", meanings.power,
       "`a ** b`, within 1 ulp. Below float64 it is rounded once from float64, with the same bits "
       "everywhere. A negative power of an integer is truncated toward zero.",
       (FLOAT64, *INTEGERS), narrow=rounded_once.power, float32=rounded_once.power),
    Op("negative", "x", "fiu", np.negative, "`-x`.",
       expand=expansions.negative, narrow=expansions.negative),
    Op("abs", "x", "fiub", np.abs, "`abs(x)`.",
       expand=expansions.absolute, narrow=expansions.absolute),
    Op("floor_divide", "a b", "fiu", meanings.floor_divide,
       "`a // b`, as in NumPy. Where `b` is 0, floats give `a / b` and integers 0.",
       INTEGERS, division.floor_divide, division.floor_divide, float64=np.floor_divide),
    Op("remainder", "a b", "fiu", np.remainder,
       "`a % b`, with the sign of `b`, rounded once. Where `b` is 0, floats give NaN and "
       "integers 0.", INTEGERS, division.remainder, division.remainder),
]

_FUNCTIONS = [
    _function("rsqrt", lambda x: 1 / np.sqrt(x),
              "`1 / sqrt(x)`; -inf at -0. In float32, within 2 ulp and the same bits everywhere.",
              primitive=(), expand=expansions.rsqrt, float32=expansions.rsqrt),
    _own("exp", np.exp, "e to the power `x`.", 2, half=elementary.half_exp),
    _once("exp2", np.exp2, "2 to the power `x`."),
    _once("expm1", np.expm1, "`exp(x) - 1`, accurate near 0."),
    _own("log", np.log, "The natural logarithm.", 2),
    _once("log2", np.log2, "The logarithm to base 2."),
    _once("log1p", np.log1p, "`log(1 + x)`, accurate near 0."),
    _once("sin", np.sin, "The sine of `x` radians."),
    _once("cos", np.cos, "The cosine of `x` radians."),
    _once("tan", np.tan, "The tangent of `x` radians."),
    _own("tanh", np.tanh, "The hyperbolic tangent.", 2),
    _own("erf", meanings.erf, "The error function.", 2),
    _function("erfc", meanings.erfc, "`1 - erf(x)`.", public=False),
    _own("sigmoid", meanings.sigmoid, "`1 / (1 + exp(-x))`.", 2,
         primitive=(), expand=expansions.sigmoid),
    _own("silu", meanings.silu, "`x * sigmoid(x)`.", 3,
         primitive=(), expand=expansions.silu, float64=meanings.silu_float64),
    _own("gelu", meanings.gelu, "`x * (1 + erf(x / sqrt(2))) / 2`.", 6,
         primitive=(), expand=expansions.gelu),
    _own("gelu_tanh", meanings.gelu_tanh, "The tanh form of `gelu`.", 3,
         primitive=(), expand=expansions.gelu_tanh, public=False),
]

_CHOICES = [
    Op("minimum", "a b", "fiub", meanings.minimum,
       "The lesser. NaN is passed on, and -0 is below +0.", NUMBERS),
    Op("maximum", "a b", "fiub", meanings.maximum,
       "The greater. NaN is passed on, and -0 is below +0.", NUMBERS),
    Op("fmin", "a b", "fiub", meanings.ignoring_nan(meanings.minimum),
       "The lesser, ignoring NaN.", expand=expansions.ignoring_nan("minimum")),
    Op("fmax", "a b", "fiub", meanings.ignoring_nan(meanings.maximum),
       "The greater, ignoring NaN.", expand=expansions.ignoring_nan("maximum")),
    Op("clip", "x low high", "fiub",
       lambda x, low, high: meanings.minimum(meanings.maximum(x, low), high),
       "`minimum(maximum(x, low), high)`.",
       expand=lambda x, low, high: x.call("maximum", low).call("minimum", high)),
    Op("relu", "x", "fiu", lambda x: meanings.maximum(x, np.zeros_like(x)), "`maximum(x, 0)`.",
       expand=lambda x: where(x <= 0, 0, x)),
    Op("where", "mask a b", "fiub", np.where, "`a` where `mask` is true, else `b`.", ALL),
    # One instruction on x86, where maximum and minimum take several to order zeros and pass NaN.
    Op("at_least", "x low", "f", meanings.at_least,
       "`low` where `x < low`, else `x`.", WIDE, public=False),
    Op("at_most", "x high", "f", meanings.at_most,
       "`high` where `x > high`, else `x`.", WIDE, public=False),
]

_ROUNDING = [
    _to_integer("ceil", np.ceil, "The least whole number not below `x`."),
    _to_integer("floor", np.floor, "The greatest whole number not above `x`."),
    _to_integer("trunc", np.trunc, "`x` without its fraction."),
    Op("rint", "x", "f", np.rint, "The nearest whole number, ties to even.", WIDE),
]

_PREDICATES = [
    Op("equal", "a b", "fiub", np.equal, "`a == b`.", NUMBERS, predicate=True),
    Op("not_equal", "a b", "fiub", np.not_equal, "`a != b`.",
       expand=lambda a, b: ~a.equals(b), predicate=True),
    Op("less", "a b", "fiub", np.less, "`a < b`.", NUMBERS, predicate=True),
    Op("less_equal", "a b", "fiub", np.less_equal, "`a <= b`.", NUMBERS, predicate=True),
    Op("greater", "a b", "fiub", np.greater, "`a > b`.", expand=lambda a, b: b < a, predicate=True),
    Op("greater_equal", "a b", "fiub", np.greater_equal, "`a >= b`.",
       expand=lambda a, b: b <= a, predicate=True),
    Op("isnan", "x", "f", np.isnan, "Whether `x` is NaN.", expand=Expr.isnan, predicate=True),
    Op("isinf", "x", "f", np.isinf, "Whether `x` is an infinity.",
       expand=lambda x: abs(x).equals(math.inf), predicate=True),
    Op("isfinite", "x", "f", np.isfinite, "Whether `x` is neither NaN nor an infinity.",
       expand=lambda x: abs(x) < math.inf, predicate=True),
]

_BITS = [
    Op("invert", "x", "iub", np.invert, "`~x`; logical on bool.", LOGICAL),
    Op("bitwise_and", "a b", "iub", np.bitwise_and, "`a & b`.", LOGICAL),
    Op("bitwise_or", "a b", "iub", np.bitwise_or, "`a | b`.", LOGICAL),
    Op("bitwise_xor", "a b", "iub", np.bitwise_xor, "`a ^ b`.", LOGICAL),
    Op("left_shift", "a b", "iu", np.left_shift,
       "`a << b`; 0 where `b` is negative or past the width.", INTEGERS),
    Op("right_shift", "a b", "iu", np.right_shift,
       "`a >> b`; only the sign is left where `b` is negative or past the width.", INTEGERS),
]
# fmt: on

SECTIONS = {
    "Arithmetic": _ARITHMETIC,
    "Functions": _FUNCTIONS,
    "Choices": _CHOICES,
    "Rounding": _ROUNDING,
    "Predicates": _PREDICATES,
    "Bits": _BITS,
}
OPS = {op.name: op for section in SECTIONS.values() for op in section}

EXACT = frozenset({"negative", "abs", *(op.name for op in (*_CHOICES, *_ROUNDING))})
"""The ops on floats that never round."""

KINDS.update({op.name: Kind(op.name, op.params, op.doc, lanewise=True) for op in OPS.values()})


@dataclass(frozen=True)
class Native:
    """What lowering knows of a target."""

    pairs: frozenset[tuple[str, DType]] = frozenset()
    """The ops and operand types that its header has a primitive for, beyond the table's."""
    simd: bool = False
    """Whether it has the vectors of x86 or Arm. They are slow to read a table, and their
    arithmetic gives a NaN the payload of an operand, or none."""
    half: bool = False
    """Whether `pairs` has half comparisons and division, so that no exact op needs float32."""
    threads: bool = False
    """Whether lanes are dealt out to threads, each of which can do its own `take` or `atomic`."""
    tensor_core: str = ""
    """The generation whose `mma` is an instruction, but for float8."""
    sums_tile: tuple[int, int] | None = None
    """How many sums of any other tensor core's `mma` fit the registers. With None, all do."""

    def has(self, op: str, operand: DType) -> bool:
        return (op, operand) in self.pairs or (op in OPS and operand in OPS[op].primitive)


PORTABLE = Native()


def is_lanewise(op: str) -> bool:
    """Whether this kind of node is a row of the table, a conversion or a broadcast."""
    return kind_of(op).lanewise
