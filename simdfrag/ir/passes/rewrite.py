"""Copying nodes with substitution, which every rewrite is built on, and dead code removal."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ..builder import Builder
from ..nodes import EFFECTS, Function, Node, walk


class Rewriter(Builder):
    """Replays a function through `emit`, so that a subclass sees each node with new operands."""

    def __init__(self) -> None:
        super().__init__()
        self.replaced: dict[Node, Node] = {}

    def rewrite(self, function: Function) -> Function:
        self.replay(function.body)
        results = [self.current(result) for result in function.results]
        return Function(function.name, function.params, self.blocks[0], results)

    def current(self, node: Node) -> Node:
        """What stands for an old node. Parameters stand for themselves."""
        return self.replaced.get(node, node)

    def replay(self, block: Sequence[Node]) -> None:
        for node in block:
            self.loc = node.loc
            args = [self.current(arg) for arg in node.args]
            if node.op == "loop":
                self.replay_loop(node, *args)
            else:
                self.replaced[node] = self.replay_node(node, args)

    def replay_node(self, node: Node, args: Sequence[Node]) -> Node:
        return self.emit(node.op, args, node.dtype, node.shape, node.attr)

    def replay_loop(self, loop: Node, start: Node, stop: Node) -> None:
        with self.loop(start, stop, loop.attr) as counter:
            self.replaced[loop] = counter
            self.replay(loop.body)

    def substitute(self, node: Node, values: dict[Node, Node], within: set[Node]) -> Node:
        """Emits `node` again with `values` in place, copying the operands that are `within`."""
        if node not in values:
            if node not in within:
                return self.current(node)
            args = [self.substitute(arg, values, within) for arg in node.args]
            values[node] = self.emit(node.op, args, node.dtype, node.shape, node.attr)
        return values[node]


def remove_dead_code(function: Function) -> Function:
    """Drops what reaches neither a result nor memory. Loops are edited in place."""
    needs: dict[Node, list[Node]] = {}  # beyond its operands
    for node in function.nodes():
        if node.op == "set":
            needs.setdefault(node.args[0], []).append(node)
        for inner in node.body:
            needs.setdefault(inner, []).append(node)
    roots = EFFECTS - {"set", "loop"}
    pending = [*function.results, *(node for node in function.nodes() if node.op in roots)]
    live: set[Node] = set()
    while pending:
        node = pending.pop()
        if node not in live:
            live.add(node)
            pending += (*node.args, *needs.get(node, ()))
    body = [node for node in function.body if node in live]
    for loop in walk(body):
        loop.body = [node for node in loop.body if node in live]
    return dataclasses.replace(function, body=body)
