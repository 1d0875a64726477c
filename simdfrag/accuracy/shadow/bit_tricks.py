"""The shadow of an integer that holds the bits of a float.

While its lanes are only moved, or their signs changed, the shadow stays the float64, error and
all. For any other use it has to be rounded to the type whose bits are meant, and that is noted.
"""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

import numpy as np

from ...ir.builder import lane_numbers
from ...ir.dtypes import FLOAT64, INT32, INT64, UINT64, DType, NDArray
from ...ir.expr import Expr, where
from ...ir.nodes import Function, Location, Node
from ...ir.passes.rewrite import Rewriter
from ...ir.rounding import round_to, spacing
from ...runtime.fp_mode import default_arithmetic
from .losses import binade, gap

FAR_ULPS = 8


class Misread(enum.IntEnum):
    """What was lost where a shadow had to be rounded to its real type."""

    NOTHING = 0
    ROUNDING = 1
    RANGE = 2


def _tolerance(dtype: DType) -> float:
    return math.ldexp(1, 1 - dtype.precision)


def misread(exact: NDArray, dtype: DType) -> Misread:
    """The worst of it, for an array."""
    error = gap(round_to(exact, dtype).astype(float), exact)
    return Misread(int(error.any()) + int((error > np.abs(exact) * _tolerance(dtype)).any()))


def across(exact: NDArray, dtype: DType) -> NDArray:
    """Values that round to the farther of their two neighbours in a type."""
    side = np.nan_to_num(np.sign(exact - round_to(exact, dtype).astype(float)))
    return np.asarray(exact + side * spacing(np.nan_to_num(exact), dtype) / 2)


def hinges_on_bits(exact: NDArray, other: NDArray, dtype: DType) -> bool:
    """Whether a result is far from the `other` that it is if values are rounded the other way."""
    if not dtype.is_float:  # the bits themselves
        return False
    with default_arithmetic():
        return bool((gap(exact, other) > FAR_ULPS * spacing(np.nan_to_num(exact), dtype)).any())


class _Magnitude(enum.Enum):
    """What is known of all bits but the sign."""

    ZEROS = enum.auto()
    ONES = enum.auto()
    VALUE = enum.auto()


class _Bits(NamedTuple):
    dtype: DType
    magnitude: _Magnitude = _Magnitude.VALUE
    trusted: bool = False


class BitTricks(Rewriter):
    """Its nodes are those of the function before widening, and what it gives are widened."""

    def __init__(self, function: Function, trusted: bool, rounds_away: bool) -> None:
        super().__init__()
        self._rounds_away = rounds_away
        self._is_kernel, self._trusted = bool(function.results), trusted
        self._bits: dict[Node, _Bits] = {}
        self.misread: dict[Location, Node] = {}  # for a kernel, the worst of each line so far
        self.flags = Node("array", (), INT32, (), 1, self.loc)  # for a program

    def holds_bits(self, node: Node, dtype: DType) -> None:
        self._bits[node] = _Bits(dtype)

    def bits_of(self, node: Node) -> DType | None:
        return self._bits[node].dtype if node in self._bits else None

    def operand(self, node: Node) -> Node:
        """A float as float64, and an integer as an integer."""
        if node not in self._bits or node.op == "array":
            return self.current(node)
        dtype, magnitude, trusted = self._bits[node]
        value = Expr(self, self.current(node))
        noted = magnitude is _Magnitude.VALUE and not trusted
        return (self._narrowed(value, dtype) if noted else value.to(dtype)).view(node.dtype).node

    def as_float(self, node: Node, dtype: DType) -> Node:
        """The float64 that an integer stands for, as the bits of `dtype`."""
        if self.bits_of(node) is dtype:
            return self.current(node)
        return Expr(self, self.operand(node)).view(dtype).to(FLOAT64).node

    def on_bits(self, node: Node) -> Node | None:
        """The shadow of a `bitcast`, or of a node that leaves bits a float64. Else None."""
        if node.op == "bitcast":
            return self._bitcast(node, node.args[0])
        moved = {"where": node.args[1:], "pick": node.args[:1]}.get(node.op, node.args)
        known = [self._bits[arg] for arg in moved if arg in self._bits]
        if not known:
            return None
        if node.op in ("bitwise_and", "bitwise_or", "bitwise_xor"):
            return self._on_signs(node, known[0])
        if node.op == "cast" and node.dtype.is_integer and not node.attr:
            return self._bitcast(node, moved[0]) if node.dtype.size == moved[0].dtype.size else None
        if not (node.kind.moves_lanes or node.op == "where"):
            return None
        dtype = known[0].dtype
        self._bits[node] = _Bits(dtype, trusted=all(bits.trusted for bits in known))
        args = [self.as_float(x, dtype) if x in moved else self.operand(x) for x in node.args]
        return self.emit(node.op, args, FLOAT64, node.shape, node.attr)

    def _bitcast(self, node: Node, source: Node) -> Node:
        if node.dtype is source.dtype and node.dtype.is_float:
            return self.current(source)
        if node.dtype.is_integer and source in self._bits:
            self._bits[node] = self._bits[source]
            return self.current(source)
        if not source.dtype.is_float and node.dtype.is_float:
            return self.as_float(source, node.dtype)
        value = Expr(self, self.operand(source))
        if source.dtype.is_float and source.dtype is not FLOAT64:
            if node.dtype.is_integer:
                self._bits[node] = _Bits(source.dtype, trusted=self._trusted)
                return value.node
            value = self._narrowed(value, source.dtype)
        value = value.view(node.dtype)
        return (value.to(FLOAT64) if node.dtype.is_float else value).node

    def _on_signs(self, node: Node, bits: _Bits) -> Node | None:
        """The same op on the bits of the float64s, if it changes no magnitude but to clear it."""
        sign, words, magnitudes = 1 << 8 * node.dtype.size - 1, [], set()
        for arg in node.args:
            if self.bits_of(arg) is bits.dtype:
                words.append(Expr(self, self.current(arg)).bits)
                magnitudes.add(self._bits[arg].magnitude)
            elif arg.op == "const" and not arg.shape and int(arg.constant) % sign in (0, sign - 1):
                mask = int(arg.constant)
                word = (1 << 63) * bool(mask & sign) + ((1 << 63) - 1) * (mask & 1)
                words.append(Expr(self, self.number(word, UINT64)))
                magnitudes.add(_Magnitude.ONES if mask & 1 else _Magnitude.ZEROS)
            else:
                return None
        neutral = _Magnitude.ONES if node.op == "bitwise_and" else _Magnitude.ZEROS
        if node.op == "bitwise_and" and _Magnitude.ZEROS in magnitudes:
            magnitude = _Magnitude.ZEROS
        elif neutral in magnitudes and _Magnitude.ONES not in magnitudes - {neutral}:
            magnitude = next(iter(magnitudes - {neutral}), neutral)
        else:
            return None
        self._bits[node] = bits._replace(magnitude=magnitude)
        return words[0].call(node.op, words[1]).view(FLOAT64).node

    def _narrowed(self, value: Expr, dtype: DType) -> Expr:
        narrow = value.to(dtype)
        error, nothing = abs(narrow.to(FLOAT64) - value), Expr(self, self.number(0, INT32))
        level = where(error > 0, Misread.ROUNDING, nothing)
        level = where(error > abs(value) * _tolerance(dtype), Misread.RANGE, level)
        earlier = self.misread.setdefault(self.loc, nothing.node)
        if self._is_kernel:
            self.misread[self.loc] = level.call("maximum", Expr(self, earlier)).node
        else:
            lanes = self.permute([level.node], *lane_numbers((level.node.lanes,)))
            worst = self.emit("reduce", [lanes], INT32, (), ("maximum", -1))
            place = self.number([*self.misread].index(self.loc), INT64)
            self.emit("atomic", [self.flags, worst, place], INT32, (), "maximum")
        if not self._rounds_away:
            return narrow
        step = binade(value, dtype) * (_tolerance(dtype) / 2)
        other = value + where(narrow.to(FLOAT64) < value, step, -step)
        return where(error > 0, other.to(dtype), narrow)
