"""Copying nodes with substitution, which every rewrite is built on, and dead code removal."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ..builder import Builder
from ..nodes import Function, Node, is_endless, walk


class Rewriter(Builder):
    """Copies a function through `emit`, so that a subclass sees each node with new operands."""

    def __init__(self) -> None:
        super().__init__()
        self.replaced: dict[Node, Node] = {}

    def rewrite(self, function: Function) -> Function:
        self.visit_block(function.body)
        results = [self.current(result) for result in function.results]
        return Function(
            function.name, function.params, self.blocks[0], results, warps=function.warps
        )

    def current(self, node: Node) -> Node:
        """What stands for an old node. Parameters stand for themselves."""
        return self.replaced.get(node, node)

    def visit_block(self, block: Sequence[Node]) -> None:
        for node in block:
            self.loc = node.loc
            args = [self.current(arg) for arg in node.args]
            if node.blocks:
                self.visit_control(node, args)
            else:
                self.replaced[node] = self.visit_node(node, args)

    def visit_node(self, node: Node, args: Sequence[Node]) -> Node:
        return self.emit(node.op, args, node.dtype, node.shape, node.attr)

    def visit_control(self, node: Node, args: Sequence[Node]) -> None:
        """Copies a node that holds blocks, and then the blocks, which may use its value."""
        copy = self.replaced[node] = self.emit(node.op, args, node.dtype, node.shape, node.attr)
        for old, new in zip(node.blocks, copy.blocks, strict=True):
            with self.inside(new):
                self.visit_block(old)

    def substitute(self, node: Node, values: dict[Node, Node], within: set[Node]) -> Node:
        """Emits `node` again with `values` in place, copying the operands that are `within`."""
        pending = [node]  # a chain of index arithmetic can be too long for recursion
        while pending:
            last = pending[-1]
            if last in values or last not in within:
                pending.pop()
            elif missing := [a for a in reversed(last.args) if a in within and a not in values]:
                pending += missing
            else:
                args = [values.get(arg) or self.current(arg) for arg in last.args]
                values[last] = self.emit(last.op, args, last.dtype, last.shape, last.attr)
        return values.get(node) or self.current(node)


def remove_dead_code(function: Function) -> Function:
    """Drops what reaches neither a result nor memory.

    Nested blocks are edited in place, so give it a rewrite's copy and never a trace.
    """
    needs: dict[Node, list[Node]] = {}  # beyond its operands
    for node in function.nodes():
        if node.kind.writes and node.kind.variable is not None:
            needs.setdefault(node.args[node.kind.variable], []).append(node)
        if node.kind.jumps:
            needs.setdefault(node.args[0], []).append(node)
        for block in node.blocks:
            for inner in block:
                needs.setdefault(inner, []).append(node)
    pending = [*function.results]
    pending += (node for node in function.nodes() if node.kind.observable or is_endless(node))
    live: set[Node] = set()
    while pending:
        node = pending.pop()
        if node not in live:
            live.add(node)
            pending += (*node.args, *needs.get(node, ()))
    body = [node for node in function.body if node in live]
    for node in walk(body):
        for block in node.blocks:
            block[:] = [inner for inner in block if inner in live]
    return dataclasses.replace(function, body=body)
