"""Loads lanes from an array once, for a target whose registers can hold them meanwhile."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence

from ..nodes import Function, Node, walk
from .rewrite import Rewriter


def reuse_loads(function: Function) -> Function:
    """Arrays may overlap, so a store to any of them ends the use of all earlier loads."""
    return _Reuse().rewrite(function)


def _writes_an_array(node: Node) -> bool:
    return node.kind.writes_memory and node.memory.op == "array"


class _Reuse(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._loaded: ChainMap[Hashable, Node] = ChainMap()

    def _forget(self) -> None:
        for scope in self._loaded.maps:
            scope.clear()

    @contextlib.contextmanager
    def inside(self, block: list[Node]) -> Iterator[None]:
        with super().inside(block):
            self._loaded = self._loaded.new_child()
            yield
            self._loaded = self._loaded.parents

    def visit_control(self, node: Node, args: Sequence[Node]) -> None:
        if node.kind.repeats and any(map(_writes_an_array, walk(node.body))):
            self._forget()
        super().visit_control(node, args)

    def visit_node(self, node: Node, args: Sequence[Node]) -> Node:
        if _writes_an_array(node):
            self._forget()
        if node.op != "load" or node.memory.op != "array" or node.lanes == 1:
            return super().visit_node(node, args)
        if (key := (*args, node.shape, node.attr)) not in self._loaded:
            self._loaded[key] = super().visit_node(node, args)
        return self._loaded[key]
