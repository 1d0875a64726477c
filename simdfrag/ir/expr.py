"""Operator syntax for writing one op in terms of others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .builder import Builder
from .dtypes import BOOL, DType
from .nodes import Node


def _operator(op: str, *, swap: bool = False) -> Callable[[Expr, Expr | float], Expr]:
    def method(self: Expr, other: Expr | float) -> Expr:
        return self.like(other).call(op, self) if swap else self.call(op, other)

    return method


@dataclass(frozen=True, eq=False)
class Expr:
    """A node and its builder. Nothing is promoted: a number takes the other operand's type."""

    builder: Builder
    node: Node

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    def like(self, value: Expr | float) -> Expr:
        if isinstance(value, Expr):
            return value
        return Expr(self.builder, self.builder.number(value, self.dtype))

    def call(self, op: str, *others: Expr | float, dtype: DType | None = None) -> Expr:
        args = [self.node, *(self.like(other).node for other in others)]
        return Expr(self.builder, self.builder.lanewise(op, args, dtype or self.dtype))

    def to(self, dtype: DType) -> Expr:
        return Expr(self.builder, self.builder.cast(self.node, dtype))

    def view(self, dtype: DType) -> Expr:
        return self.call("bitcast", dtype=dtype)

    @property
    def bits(self) -> Expr:
        return self.view(self.dtype.bits)

    def mac(self, factor: Expr | float, addend: Expr | float) -> Expr:
        return self.call("mac", factor, addend)

    def equals(self, other: Expr | float) -> Expr:
        return self.call("equal", other, dtype=BOOL)

    def isnan(self) -> Expr:
        return ~self.equals(self)

    def __lt__(self, other: Expr | float) -> Expr:
        return self.call("less", other, dtype=BOOL)

    def __le__(self, other: Expr | float) -> Expr:
        return self.call("less_equal", other, dtype=BOOL)

    def __gt__(self, other: Expr | float) -> Expr:
        return self.like(other) < self

    def __ge__(self, other: Expr | float) -> Expr:
        return self.like(other) <= self

    def __neg__(self) -> Expr:
        return self.call("negative")

    def __abs__(self) -> Expr:
        return self.call("abs")

    def __invert__(self) -> Expr:
        return self.call("invert")

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", swap=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", swap=True)
    __floordiv__ = _operator("floor_divide")
    __and__ = _operator("bitwise_and")
    __or__ = _operator("bitwise_or")
    __xor__ = _operator("bitwise_xor")
    __lshift__ = _operator("left_shift")
    __rshift__ = _operator("right_shift")


def where(mask: Expr, chosen: Expr | float, other: Expr | float) -> Expr:
    """`chosen` in the true lanes. At least one of the two must be an Expr."""
    typed = chosen if isinstance(chosen, Expr) else other
    assert isinstance(typed, Expr)
    return mask.call("where", typed.like(chosen), typed.like(other), dtype=typed.dtype)
