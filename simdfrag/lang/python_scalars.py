"""Python's operators on a trace's Python scalars: arguments, lengths, program ids and counters.

Compiled code holds these as int64 and float64. Their types follow Python's rules here. Each value
that is known at launch also gets a formula, by which jit/scalars.py repeats it in Python itself.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ..ir.builder import Builder
from ..ir.dtypes import BOOL, E4M3, FLOAT64, INT64, DType
from ..ir.eval import reference
from ..ir.nodes import Location, Node
from ..ir.ops import OPS
from ..replay.sizes import pinned
from ..runtime.fp_mode import default_arithmetic
from . import caller
from .caller import TraceError
from .promotion import WEAK, Number, Typed, narrow, operand_types

Operand: TypeAlias = Node | Number
Conditions: TypeAlias = tuple[Node, ...]
"""For each block around a line, the value that is positive if the block runs."""

MAX_BITS = 1 << 13
"""The longest integer that a formula may give, so that none can run for long."""


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1:
        _check_bits(exponent * (base.bit_length() - 1))
    if isinstance(result := base**exponent, complex):
        raise ValueError(f"({base!r}) ** {exponent!r} is a complex number")
    return result


def _shift(value: int, count: int) -> int:
    _check_bits(value and count + value.bit_length())
    return value << count


def _multiply(a: Number, b: Number) -> Number:
    if isinstance(product := a * b, int):
        _check_bits(product.bit_length())
    return product


def _check_bits(bits: int) -> None:
    if bits > MAX_BITS:
        raise OverflowError(f"an integer grew past {MAX_BITS} bits")


_PYTHON: dict[str, Callable[..., Number]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": _multiply,
    "divide": operator.truediv, "floor_divide": operator.floordiv, "remainder": operator.mod,
    "pow": _power, "negative": operator.neg, "abs": abs, "invert": operator.invert,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "left_shift": _shift, "right_shift": operator.rshift,
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt,
    "greater_equal": operator.ge, "equal": operator.eq, "not_equal": operator.ne,
}  # fmt: skip
_BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert"}
_PARTIAL = {"divide", "floor_divide", "remainder", "pow", "left_shift", "right_shift"}  # may raise
_MODULAR = {"add", "subtract", "multiply", "negative", *_BITWISE}  # low bits need only low bits


class Formula(NamedTuple):
    """How the host computes a value."""

    node: Node | None  # None if it is there only to raise, for a divisor of 0
    function: Callable[..., Number]
    operands: tuple[Operand, ...]
    may_differ: bool  # from the compiled code, or raise
    conditions: Conditions
    loc: Location


class Use(NamedTuple):
    """A place where a formula's value goes on to something that the host does not repeat."""

    node: Node
    converted: Node  # what is used
    wraps: bool  # whether only its low 64 bits matter
    conditions: Conditions
    loc: Location


class Narrowing(NamedTuple):
    """A Python scalar argument, or a value computed from such, meeting a narrower type."""

    node: Node
    dtype: DType


class _Power(NamedTuple):
    """`2 ** n` is an int or a float, by the sign of n. Its node is the int; this is the rest."""

    is_float: Node  # true too where it is past int64
    value: Node  # as float64, either way


class PythonScalars:
    """What a trace knows of its weak values."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self.formulas: list[Formula] = []  # each after those of its operands
        self.uses: list[Use] = []
        self.narrowings: list[Narrowing] = []
        self.conditions: Conditions = ()
        self._computed: set[Node] = set()
        self._powers: dict[Node, _Power] = {}
        self._wrapped: dict[Node, frozenset[Node]] = {}  # the formulas whose high bits it needs
        self._inverted: set[Node] = set()  # bools that in Python are -1 and -2
        self._counts: set[Node] = set()  # sums of bools

    def is_known(self, operand: Operand) -> bool:
        """Whether the host has this value before the launch."""
        if not isinstance(operand, Node):
            return True
        return operand in self._computed or operand.op in ("param", "dim", "const")

    def operate(self, op: str, operands: Sequence[Operand]) -> Node:
        """One of Python's operators."""
        types = [x.dtype if isinstance(x, Node) else WEAK[type(x)] for x in operands]
        if op in _BITWISE and {*types} == {BOOL}:
            return self._logical(op, operands)
        for operand in operands:
            self.check_not_inverted(operand)
        counts = all(t is BOOL or x in self._counts for x, t in zip(operands, types, strict=True))
        if op != "multiply":  # whose result is 0 or 1 either way, and so may stay a mask
            types = [INT64 if dtype is BOOL else dtype for dtype in types]
        if op == "pow" and not isinstance(operands[1], Node) and operands[1] < 0:
            types[1] = FLOAT64
        dtype = operand_types(op, tuple(Typed(t, weak=True) for t in types))[0]
        node = self._emit(op, operands, dtype)
        if dtype is INT64:
            node = self._with_powers(op, operands, node)
            if counts and op in ("add", "multiply"):
                self._counts.add(node)
        if all(map(self.is_known, operands)):
            exact = dtype is FLOAT64 and INT64 not in types and op not in _PARTIAL
            self._add_formula(node, _PYTHON[op], operands, may_differ=not exact)
        else:
            self._hand_over(op, operands, node, dtype)
        return node

    def note_function(self, node: Node, operands: Sequence[Operand]) -> None:
        """`node` is one of simdfrag's functions of these, which means what it does on arrays."""
        if all(map(self.is_known, operands)):
            function = functools.partial(_apply, node.op, [arg.dtype for arg in node.args])
            self._add_formula(node, function, operands, may_differ=False)

    def convert(self, node: Node, dtype: DType, wraps: bool = False) -> Node:
        """A weak value in `dtype`, for anything but one of Python's operators."""
        if dtype is not BOOL:
            self.check_not_inverted(node)
        if node.dtype.is_float and not dtype.is_float:
            raise TraceError(f"a float argument is used where {dtype} is needed")
        source = self._powers[node].value if dtype.is_float and node in self._powers else node
        converted = self._builder.cast(source, dtype)
        self._use(node, converted, wraps)
        if dtype is FLOAT64 or dtype.holds(node.dtype):
            return converted
        if self.is_known(node):
            if not self.is_known(source):
                self._add_formula(source, operator.pos, [node], may_differ=False)
            self.narrowings.append(Narrowing(source, dtype))
        elif dtype is E4M3:
            caller.warn(
                f"a value that is known only at run time meets {dtype}, where it is NaN if it is "
                f"past {dtype.highest:g}; convert it with astype, which can saturate"
            )
        return converted

    def negation(self, condition: Node) -> Node:
        """The condition of an `else`. It is for the host alone, so it is in no block."""
        node = Node("invert", (condition,), BOOL, (), None, condition.loc)
        if self.is_known(condition):
            self._add_formula(node, operator.not_, [condition], may_differ=False)
        return node

    def power(self, node: Node) -> _Power | None:
        """The rest of an int that may in Python be a float."""
        return self._powers.get(node)

    def is_count(self, node: Node) -> bool:
        """Whether this is a sum of bools, which serves as a mask too."""
        return node in self._counts

    def _emit(self, op: str, operands: Sequence[Operand], dtype: DType) -> Node:
        args = [self._node(operand, dtype) for operand in operands]
        return self._builder.lanewise(op, args, BOOL if OPS[op].predicate else dtype)

    def _node(self, operand: Operand, dtype: DType) -> Node:
        if not isinstance(operand, Node):
            return self._builder.constant(narrow(operand, dtype))
        if dtype is FLOAT64 and operand in self._powers:
            return self._powers[operand].value
        return self._builder.cast(operand, dtype)

    def _logical(self, op: str, operands: Sequence[Operand]) -> Node:
        """`~` stays a mask's. Python's own gives the same lowest bit, under a sign."""
        node = self._emit(op, operands, BOOL)
        function = operator.not_ if op == "invert" else _PYTHON[op]
        if function(*(operand in self._inverted for operand in operands)):
            self._inverted.add(node)
        if all(map(self.is_known, operands)):
            self._add_formula(node, function, operands, may_differ=False)
        else:
            self._hand_over(op, operands, node, BOOL)
        return node

    def check_not_inverted(self, operand: Operand) -> None:
        if operand in self._inverted:
            raise TraceError(
                "`~` of a Python bool is used as a number, which to Python is -1 or -2. Write "
                "`not flag` or 1 - flag, or convert the mask with astype"
            )

    def _with_powers(self, op: str, operands: Sequence[Operand], node: Node) -> Node:
        """Follows the float that an op on ints is in Python, if it comes of a negative power."""
        flags = [self._powers[x].is_float for x in operands if x in self._powers]
        is_power = op == "pow" and isinstance(operands[1], Node)
        if not (flags or is_power) or "f" not in OPS[op].kinds:
            return node
        build, as_float = self._builder, self._emit(op, operands, FLOAT64)
        if is_power:
            size = build.lanewise("abs", [as_float], FLOAT64)
            flags.append(self._emit("less", [operands[1], 0], INT64))
            flags.append(self._emit("greater_equal", [size, 2.0**63], FLOAT64))
        flag = functools.reduce(lambda a, b: build.lanewise("bitwise_or", [a, b], BOOL), flags)
        choices = [flag, as_float, build.cast(node, as_float.dtype)]
        either = build.lanewise("where", choices, as_float.dtype)
        if OPS[op].predicate:
            return either
        self._powers[node] = _Power(flag, either)
        return node

    def _hand_over(self, op: str, operands: Sequence[Operand], node: Node, dtype: DType) -> None:
        """Notes what an op that the host cannot repeat needs of the values that it has."""
        last = operands[-1]
        if op in _PARTIAL - {"pow"} and isinstance(last, Node) and self.is_known(last):
            self._add_formula(None, _PYTHON[op], [0, last], may_differ=True)
        constants = [x for x in operands if isinstance(x, int)]
        masks = op == "bitwise_and" and any(constant >= 0 for constant in constants)
        masks |= op == "remainder" and isinstance(last, int) and last.bit_count() == 1
        wraps = dtype is INT64 and (masks or op in _MODULAR)
        nodes = [x for x in operands if isinstance(x, Node)]
        for operand in nodes:
            used = self._node(operand, dtype) if operand in self._computed else operand
            self._use(operand, used, wraps)
        if wraps and not masks:
            sources = (self._wrapped.get(x, self._computed & {x}) for x in nodes)
            self._wrapped[node] = frozenset[Node]().union(*sources)

    def _use(self, node: Node, converted: Node, wraps: bool) -> None:
        place = self.conditions, self._builder.loc
        if node in self._computed:
            self.uses.append(Use(node, converted, wraps, *place))
        elif not wraps:
            self.uses += (Use(x, x, False, *place) for x in self._wrapped.get(node, ()))

    def _add_formula(
        self,
        node: Node | None,
        function: Callable[..., Number],
        operands: Sequence[Operand],
        may_differ: bool,
    ) -> None:
        place = self.conditions, self._builder.loc
        self.formulas.append(Formula(node, function, tuple(operands), may_differ, *place))
        if node:
            self._computed.add(node)


# These are the usual functions of lengths. In Python they are quicker, and pin no size.
_ON_INTS: dict[str, Callable[..., Number]] = {
    "minimum": lambda a, b: +min(a, b),
    "maximum": lambda a, b: +max(a, b),
    "where": lambda mask, a, b: +(a if mask else b),
    "add": operator.add,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "not_equal": operator.ne,
}


def _is_int64(value: Number) -> bool:
    return isinstance(value, int) and INT64.lowest <= value <= INT64.highest


def _apply(op: str, types: Sequence[DType], *operands: Number) -> Number:
    if op in _ON_INTS and types[-1] is INT64 and all(map(_is_int64, operands)):
        with contextlib.suppress(ZeroDivisionError):
            if _is_int64(value := _ON_INTS[op](*operands)):
                return value
    with default_arithmetic():
        result: Number = reference.apply(op, *map(narrow, map(pinned, operands), types)).item()
    return result
