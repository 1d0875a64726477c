"""Rewrites a function until every node is one that a code generator prints.

An op may expand to hundreds of primitives. So once a function is long, such an op stays one node,
for which a code generator calls its `expansion`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..builder import lane_numbers
from ..casts import carry_rounding, expand_cast, high_half
from ..dtypes import BFLOAT16, BOOL, FLOAT32, HALF, INT32, INT64, UINT8, UINT16, UINT32, DType
from ..expansions import mac_pairs
from ..expr import Expr
from ..nodes import EACH, Function, Node, Shape, rows_and_columns
from ..ops import OPS, PORTABLE, Native, Op
from . import indexed
from .peel import Peeler, Run
from .rewrite import remove_dead_code
from .simplify import Simplifier
from .tensor_cores import Expansion

UNROLLED_DEPTH = 8
"""A `dot` or `mma` over more steps than this becomes a loop. In a long function, any does."""

MAX_EXPANDED = 1500
"""The nodes of a function after which long expansions are no longer copied into it."""

SHORT_EXPANSION = 4

PAIRS = 16
"""The columns of a `pairs` node are a multiple of this, and so fill any target's widest vectors."""

_LOGICAL = {
    **dict.fromkeys(("add", "maximum", "fmax"), "bitwise_or"),
    **dict.fromkeys(("multiply", "minimum", "fmin"), "bitwise_and"),
}
_EXACT = frozenset({"minimum", "maximum", "fmin", "fmax", "clip", "ceil", "floor", "trunc", "rint"})
_BASIC = frozenset({"add", "subtract", "multiply", "divide", "reciprocal", "sqrt"})
# Their expansions round at most once, so they hold in half as they stand.
_IN_HALF = frozenset(
    {"reciprocal", "fmin", "fmax", "clip", "relu"}
    | {"not_equal", "greater", "greater_equal", "isnan", "isinf", "isfinite"}
)


def lower(function: Function, native: Native = PORTABLE, run: Run | None = None) -> Function:
    """The function in primitives, simplified, with bounds checks moved out of its inner loops.

    With `run`, an access to an array is only direct if it is also aligned to that many elements.
    """
    function = remove_dead_code(Lowering(native, MAX_EXPANDED).rewrite(function))
    return function if function.results else remove_dead_code(Peeler(run).rewrite(function))


def is_expanded(node: Node, native: Native) -> bool:
    """Whether a node of a lowered function stands for its `expansion`."""
    if node.op == "cast":
        return len(expansion(node, native).body) > 1
    return node.op in OPS and not native.has(node.op, node.args[-1].dtype)


def expansion(node: Node, native: Native) -> Function:
    """The op of a lane-wise node as a lowered kernel. Like nodes get the same one."""
    operands = tuple(arg.dtype for arg in node.args)
    return _expansion(node.op, operands, node.dtype, node.attr, native)


@functools.cache
def _expansion(
    op: str, operands: tuple[DType, ...], dtype: DType, attr: Hashable, native: Native
) -> Function:
    lowering = Lowering(native)
    params = [Node("param", (), operand, (EACH,), None, lowering.loc) for operand in operands]
    result = lowering.lanewise(op, params, dtype, attr)
    return remove_dead_code(Function(op, params, lowering.blocks[0], [result]))


class Lowering(Simplifier):
    """Expands an op as it is emitted, so the ops of an expansion are expanded in turn."""

    def __init__(self, native: Native = PORTABLE, budget: float = math.inf) -> None:
        super().__init__()
        self.native = native
        self._budget = budget
        self._indexed = indexed.IndexedAccesses(self)

    def emit(
        self, op: str, args: Sequence[Node], dtype: DType, shape: Shape, attr: Any = None
    ) -> Node:
        expanded = None
        if self.count > self._budget and self._stays_whole(op, args, dtype, attr):
            return super().emit(op, args, dtype, shape, attr)
        if op in OPS:
            if not self.native.has(op, args[-1].dtype):
                expanded = self._expand(OPS[op], [Expr(self, arg) for arg in args], dtype)
        elif op == "cast" and (attr or args[0].dtype is not dtype):
            expanded = self._half_of_pairs(args[0], dtype)
            if expanded is None:
                expanded = expand_cast(Expr(self, args[0]), dtype, attr)
        elif op == "mac_pairs" and not self.native.has(op, dtype):
            expanded = mac_pairs(*(Expr(self, arg) for arg in args))
        elif op in indexed.KINDS and not (self.native.threads and shape and op != "scatter"):
            return self._indexed.expand(op, args, shape, attr)
        elif op == "reduce":
            return self._reshape(self._reduce(args[0], *attr), shape)
        elif op == "mma" and attr:
            if attr.generation != self.native.tensor_core or attr.inputs == "float8":
                return Expansion(self, attr, self.native.sums_tile).expand(*args)
        elif op == "mma" or (op == "dot" and not self._has_dot(*args)):
            return self._chain(*args, along=-1 if op == "dot" else -2)
        if expanded is not None:
            return self.broadcast(expanded.node, shape)
        return super().emit(op, args, dtype, shape, attr)

    def _stays_whole(self, op: str, args: Sequence[Node], dtype: DType, attr: Hashable) -> bool:
        if op not in OPS and op != "cast":
            return False
        steps = _expansion(op, tuple(arg.dtype for arg in args), dtype, attr, self.native).body
        # The tables of a function are found from its own nodes.
        if any(step.op == "lookup" for step in steps):
            return False
        return sum(step.op not in ("const", "bitcast") for step in steps) > SHORT_EXPANSION

    def _half_of_pairs(self, x: Node, dtype: DType) -> Expr | None:
        """`x` as uint32, if it is every other lane of a 16-bit value. No lane then has to move."""
        taken = x.args[0] if x.op == "bitcast" else x
        if not (self.native.simd and (x.dtype, dtype, taken.op) == (UINT16, UINT32, "permute")):
            return None
        whole, first = taken.args[0], taken.attr[0]
        fits = x.shape and whole.shape == (*x.shape[:-1], 2 * x.shape[-1])
        if not fits or x.shape[-1] % PAIRS or taken.attr != (*range(first, whole.lanes, 2),):
            return None
        pairs = Expr(self, self.emit("pairs", [Expr(self, whole).bits.node], UINT32, x.shape))
        return pairs >> 16 if first else pairs & 0xFFFF

    def _has_dot(self, a: Node, b: Node, total: Node) -> bool:
        alike = a.dtype is b.dtype and a.lanes > 1
        return alike and total.dtype is INT32 and self.native.has("dot", a.dtype)

    def _expand(self, op: Op, args: list[Expr], result: DType) -> Expr:
        dtype = args[0].dtype
        if dtype is HALF and op.half and self.native.simd:
            return op.half(*args)
        if dtype is HALF and op.expand and op.name in _IN_HALF and self.native.half:
            return op.expand(*args)
        if dtype.is_narrow and op.tabulated:
            return Expr(self, self.lanewise("lookup", [args[0].node], dtype, op.name))
        if dtype.is_narrow and op.narrow:
            return op.narrow(*args)
        if dtype is BOOL and op.name in _LOGICAL:
            return args[0].call(_LOGICAL[op.name], args[1])
        if dtype.is_narrow or dtype is BOOL:
            # float32 has over twice the bits of these, so rounding in it first changes nothing.
            first, *others = (arg.to(UINT8 if dtype is BOOL else FLOAT32) for arg in args)
            wide = first.call(op.name, *others, dtype=BOOL if op.predicate else None)
            if result is BFLOAT16 and op.name in _EXACT:
                return high_half(wide.bits)
            if result is BFLOAT16 and op.name in _BASIC and self.native.simd:
                return high_half(carry_rounding(wide.bits, 16))  # a NaN has no low bits to carry
            return wide.to(result)
        expansion = op.float32 if dtype is FLOAT32 and op.float32 else op.expand
        assert expansion is not None, f"{op.name} has no form for {dtype}"
        return expansion(*args)

    def _reshape(self, x: Node, shape: Shape) -> Node:
        return self.permute([x], *lane_numbers(shape))

    def _slice(self, x: Node, axis: int, start: int, stop: int) -> Node:
        (places,) = lane_numbers(x.shape)
        return self.permute([x], places.take(range(start, stop), axis))

    def _reduce(self, x: Node, op: str, axis: int) -> Node:
        while (count := x.shape[axis]) > 1:
            half = 1 << (count - 1).bit_length() - 1
            paired = count - half
            halves = self._slice(x, axis, 0, paired), self._slice(x, axis, half, count)
            folded = self.lanewise(op, halves, x.dtype)
            if paired < half:  # the lanes whose partner is the identity pass through
                new, old = lane_numbers(folded.shape, x.shape)
                places = np.concatenate([new, old.take(range(paired, half), axis)], axis)
                folded = self.permute([folded, x], places)
            x = folded
        return x

    def _chain(self, a: Node, b: Node, total: Node, *, along: int) -> Node:
        """One `mac` for each column of `a` and each slice of `b` along an axis, in order."""
        a, b = self.cast(a, total.dtype), self.cast(b, total.dtype)
        depth = rows_and_columns(a.shape)[1]

        def step(k: Node, total: Node) -> Node:
            operands = [self._pick(a, -1, k), self._pick(b, along, k), total]
            return self.lanewise("mac", operands, total.dtype)

        if depth <= (1 if self.count > self._budget else UNROLLED_DEPTH):
            for k in range(depth):
                total = step(self.number(k, INT64), total)
            return total
        typed = total.dtype, total.shape
        var = self.emit("var", [total], *typed)
        counter = self.loop(self.number(0, INT64), self.number(depth, INT64))
        with self.inside(counter.body):
            self.emit("set", [var, step(counter, self.emit("get", [var], *typed))], *typed)
        return self.emit("get", [var], *typed)

    def _pick(self, x: Node, axis: int, k: Node) -> Node:
        shape = list(x.shape)
        shape[axis] = 1
        return self.emit("pick", [x, k], x.dtype, tuple(shape) if len(shape) == 2 else (), axis)
