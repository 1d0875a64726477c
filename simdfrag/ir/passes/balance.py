"""Moves additions to the multipliers where the adders would be the bottleneck.

On AMD's Zen cores two ports add and convert halves, and two others multiply. Code that widens
halves and sums them leaves the second pair idle. `a*1 + b` and `b*-1 + a` have the bits of `a + b`
and `a - b`, and on cores whose ports all add and multiply they cost the same.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..dtypes import FLOAT32, HALF
from ..nodes import Function, Node
from .rewrite import Rewriter

_ADDITIONS = {"add": 1, "subtract": -1}
_MULTIPLIERS = frozenset({"multiply", "mac", "at_least", "at_most", "less", "less_equal", "equal"})


def balance(function: Function) -> Function:
    """The lowered function, with each block's work shared between the two kinds of port."""
    return _Balancer().rewrite(function)


def _is_addition(node: Node) -> bool:
    return node.op in _ADDITIONS and node.dtype is FLOAT32


def _pressure(node: Node) -> int:
    """The port pressure that a node puts on the adders, less that on the multipliers."""
    if not node.shape or not node.args:
        return 0
    types = node.args[0].dtype, node.dtype
    if node.op == "cast":
        uops = {(HALF, FLOAT32): 1, (FLOAT32, HALF): 2}.get(types, 0)
    else:
        uops = _is_addition(node) - (node.op in _MULTIPLIERS and types[0] is FLOAT32)
    return uops * abs(node.lanes)


class _Balancer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._moved: set[Node] = set()

    def visit_block(self, block: Sequence[Node]) -> None:
        excess = sum(map(_pressure, block))
        for node in filter(_is_addition, block):
            if 0 < _pressure(node) < excess:
                self._moved.add(node)
                excess -= 2 * _pressure(node)
        super().visit_block(block)

    def visit_node(self, node: Node, args: Sequence[Node]) -> Node:
        if node not in self._moved:
            return super().visit_node(node, args)
        sign = self.number(_ADDITIONS[node.op], FLOAT32)
        return self.emit("mac", [args[1], sign, args[0]], FLOAT32, node.shape)
