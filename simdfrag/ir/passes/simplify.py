"""Constant folding, identities and common subexpressions. None of them changes a bit."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from ..dtypes import UINT32, DType
from ..eval import reference
from ..kinds import kind_of
from ..nodes import EACH, Node, Shape, rows_and_columns
from ..ops import WIDE
from .rewrite import Rewriter

# The operand that leaves the other as it is: for integers, then for floats. `x + 0` stays for
# floats because it turns -0 into +0, and `x * 0` because of NaN, infinity and the sign.
_NEUTRAL: dict[str, tuple[int, float | None]] = {
    "add": (0, -0.0),
    "subtract": (0, 0.0),
    "multiply": (1, 1.0),
    "divide": (1, 1.0),
    "floor_divide": (1, None),
    "bitwise_or": (0, None),
    "bitwise_xor": (0, None),
    "left_shift": (0, None),
    "right_shift": (0, None),
}
_COMMUTATIVE = frozenset({"add", "multiply", "bitwise_or", "bitwise_xor"})


class Simplifier(Rewriter):
    """Emits a node only if no constant or earlier node in scope has its value."""

    def __init__(self) -> None:
        super().__init__()
        self._known: list[dict[Hashable, Node]] = [{}]
        self.count = 0  # of the pure nodes made so far, but for constants

    def emit(
        self, op: str, args: Sequence[Node], dtype: DType, shape: Shape, attr: Hashable = None
    ) -> Node:
        if not kind_of(op).pure:
            return super().emit(op, args, dtype, shape, attr)
        key = (op, tuple(args), dtype, shape, attr)
        for scope in self._known:
            if key in scope:
                return scope[key]
        wanted = Node(op, tuple(args), dtype, shape, attr, self.loc)
        simpler = self._fold(wanted) or self._identity(wanted)
        if simpler is None:
            node = super().emit(op, args, dtype, shape, attr)
            self.count += op != "const"
        else:
            node = self.broadcast(simpler, shape)
        self._known[-1][key] = node
        return node

    @contextlib.contextmanager
    def inside(self, block: list[Node]) -> Iterator[None]:
        """A block may not run, so what it computes is known only until its end."""
        with super().inside(block):
            self._known.append({})
            yield
            self._known.pop()

    def _fold(self, node: Node) -> Node | None:
        foldable = node.op == "permute" or (node.kind.lanewise and node.op != "broadcast")
        args = [arg.args[0] if arg.op == "broadcast" else arg for arg in node.args]
        if not foldable or EACH in node.shape or any(arg.op != "const" for arg in args):
            return None
        with np.errstate(all="ignore"):
            value = reference.evaluate(node, [reference.evaluate(arg, ()) for arg in args])
        lanes = np.broadcast_to(value, (1, *rows_and_columns(node.shape)))
        return self.constant(lanes.reshape(node.shape))

    def _identity(self, node: Node) -> Node | None:
        """A node with the same lanes as `node`, up to broadcasting."""
        op, args = node.op, node.args
        if op == "const" and node.shape:
            first = node.attr[: node.dtype.size]
            if node.attr == first * node.lanes:
                return self.emit("const", (), node.dtype, (), first)
        elif op in _NEUTRAL:
            neutral = _NEUTRAL[op][node.dtype.is_float]
            if _is(args[1], neutral):
                return args[0]
            if op in _COMMUTATIVE and _is(args[0], neutral):
                return args[1]
            if op == "left_shift" and _shifts_out_mask(*args):
                return self.lanewise(op, [args[0].args[0], args[1]], node.dtype)
        elif op == "where" and (args[1] is args[2] or _is(args[0], 1) or _is(args[0], 0)):
            return args[2] if _is(args[0], 0) else args[1]
        elif op == "where" and args[0].op == "less" and node.dtype in WIDE:
            for bound, order in (("at_least", args[:0:-1]), ("at_most", args[1:])):
                if args[0].args == order:
                    return self.lanewise(bound, args[:0:-1], node.dtype)
        elif op in ("invert", "negative") and args[0].op == op:
            return args[0].args[0]
        elif op == "bitcast":
            return self._bitcast(args[0], node.dtype)
        elif op == "cast" and not node.attr:
            return _uncast(args[0], node.dtype)
        elif op == "permute":
            return self._permute(node)
        return None

    def _permute(self, node: Node) -> Node | None:
        """Drops the sources that no lane comes from, and the node if it moves nothing."""
        sources, places = node.args, np.array(node.attr).reshape(node.shape)
        if sources[0].shape == node.shape and node.attr == tuple(range(node.lanes)):
            return sources[0]
        owners = np.repeat(np.arange(len(sources)), [source.lanes for source in sources])
        used = np.unique(owners[places])
        if len(used) == len(sources):
            return None
        renumbered = np.cumsum(np.isin(owners, used)) - 1
        return self.permute([sources[i] for i in used], np.asarray(renumbered[places]))

    def _bitcast(self, x: Node, dtype: DType) -> Node | None:
        if x.dtype is dtype:
            return x
        return self.lanewise("bitcast", x.args, dtype) if x.op == "bitcast" else None


def _uncast(x: Node, dtype: DType) -> Node | None:
    """Undoes a cast that lost nothing."""
    if x.dtype is dtype:
        return x
    if x.op == "cast" and not x.attr and x.args[0].dtype is dtype and x.dtype.holds(dtype):
        return x.args[0]
    return None


def _shifts_out_mask(x: Node, count: Node) -> bool:
    """Whether `x` is the low half of a uint32, which a left shift moves to the high one."""
    masked = x.op == "bitwise_and" and x.dtype is UINT32
    return masked and _is(x.args[1], 0xFFFF) and _is(count, 16)


def _is(node: Node, value: float | None) -> bool:
    """Whether every lane is the constant `value`, with its sign."""
    if node.op == "broadcast":
        node = node.args[0]
    if value is None or node.op != "const" or node.shape:
        return False
    actual = float(node.constant)
    return actual == value and math.copysign(1, actual) == math.copysign(1, value)
