"""Writes `pairs`, which moves no bytes: two vectors of 16-bit lanes become one of 32-bit lanes."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.nodes import Access, Function, Node
from ...ir.ops import Native
from ..groups import Group
from ..layout import linear
from ..values import Values
from .memory import Memory
from .polls import PollingBody


class ProgramBody(PollingBody):
    """Pairs that come straight from memory are loaded as such, which leaves the first load dead."""

    def __init__(
        self, function: Function, values: Values, memory: Memory, native: Native, symbol: str
    ) -> None:
        super().__init__(function, values, memory, native, symbol)
        self.statements["pairs"], self._reload = self._pairs, memory.reload
        self._fresh: set[Node] = set()  # direct loads whose memory cannot have changed since

    def block(self, nodes: Sequence[Node], counter: Node | None = None) -> None:
        self._fresh.clear()
        super().block(nodes, counter)

    def write(self, group: Group) -> None:
        super().write(group)
        self._fresh.update(n for n in group.nodes if n.op == "load" and n.attr is Access.DIRECT)
        if self.parts or any(node.kind.writes_memory or node.blocks for node in group.nodes):
            self._fresh.clear()

    def _pairs(self, node: Node) -> None:
        values, layout, (source,) = self.values, self.values.layout(node), node.args
        origin = source.args[0] if source.op == "bitcast" else source
        values.declare(node)
        if origin in self._fresh:
            self.out.line(f"(void){values.name(source)};")
        for chunk in values.each_chunk(layout):
            if origin in self._fresh:
                text = self._reload(origin, node, chunk)
            else:
                halves = (chunk._replace(column=linear((chunk.column, 2), (i, 1))) for i in (0, 1))
                operands = ", ".join(values.at(source, half, layout.width) for half in halves)
                text = f"{values.primitive('pairs', node)}({operands})"
            self.out.line(f"{values.at(node, chunk, layout.width)} = {text};")
