"""Joins a shift by 16 with the change of width beside it, for a CPU that has one shuffle for both.

Every conversion of bfloat16 has such a pair.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..dtypes import UINT16, UINT32
from ..nodes import Function, Node
from .rewrite import Rewriter, remove_dead_code


def shuffle_halves(function: Function) -> Function:
    """The lowered function, with `high_half` and `as_high_half` on values that take vectors."""
    return remove_dead_code(_Joiner().rewrite(function))


def _shifts(node: Node, op: str) -> bool:
    if node.op != op or node.dtype is not UINT32:
        return False
    count = node.args[1]
    return count.op == "const" and not count.shape and int(count.constant) == 16


def _widens(node: Node) -> bool:
    return node.op == "cast" and node.args[0].dtype is UINT16


class _Joiner(Rewriter):
    def visit_node(self, node: Node, args: Sequence[Node]) -> Node:
        if node.shape and node.shape[-1] != 1:
            if _shifts(node, "left_shift") and _widens(args[0]):
                return self.emit("as_high_half", args[0].args, UINT32, node.shape)
            if node.op == "cast" and node.dtype is UINT16 and _shifts(args[0], "right_shift"):
                return self.emit("high_half", args[0].args[:1], UINT16, node.shape)
        return super().visit_node(node, args)
