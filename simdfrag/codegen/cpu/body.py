"""The statements of a program on a CPU, where accesses are fused with the arithmetic."""

from __future__ import annotations

import numpy as np

from ...ir.nodes import Function, Node
from ...ir.ops import Native
from ..body import Body
from ..layout import Chunk, carrier, linear
from ..values import Values
from . import moves
from .memory import Memory


class VectorBody(Body):
    """Writes each access a vector at a time."""

    def __init__(
        self, function: Function, values: Values, memory: Memory, native: Native, symbol: str
    ) -> None:
        super().__init__(function, values, native, symbol)
        self.memory, self.faults = memory, memory.faults
        self.statements.update(
            atomic=memory.atomic,
            scratch=memory.scratch,
            gather=self._gather,
            prefetch=memory.prefetch,
            permute=lambda node: moves.permute(values, node),
            pick=lambda node: moves.pick(values, node),
        )

    def _fuse(self, group: list[Node], size: int, terse: bool) -> None:
        super()._fuse(group, size, terse)
        for node in group:
            if node.kind.access:
                self.memory.close(node)

    def _prepare(self, node: Node) -> None:
        if node.kind.access:
            self.out.origin(node.loc)
            self.memory.open(node)
        elif node.op == "const":
            self._lanes_table(node)

    def _statement(self, node: Node, chunk: Chunk, width: int, called: bool) -> None:
        if node.op == "store":
            self.memory.store(node, chunk, self.values.at(node.args[1], chunk, width))
        else:
            super()._statement(node, chunk, width, called)

    def _value(self, node: Node, chunk: Chunk, width: int) -> str:
        values = self.values
        match node.op:
            case "const":
                pitch = values.layout(node).per_row * width
                offset = linear((chunk.row, pitch), (chunk.column, width))
                return f"{values.primitive('load', node)}({values.name(node)}_lanes + {offset})"
            case "load":
                return self.memory.load(node, chunk)
            case "dense":
                return self.memory.dense(node.memory)
        return super()._value(node, chunk, width)

    def _lanes_table(self, node: Node) -> None:
        """A constant's lanes, as bits, with each row padded to whole chunks."""
        layout, bits = self.values.layout(node), node.dtype.bits
        padded = np.zeros((layout.rows, layout.per_row * layout.width), bits.numpy)
        padded[:, : layout.columns] = node.constant.view(bits.numpy).reshape(layout.rows, -1)
        name = f"{self.values.name(node)}_lanes"
        self.values.table(f"sf_{carrier(bits)}", name, map(hex, padded.ravel().tolist()))

    def _gather(self, node: Node) -> None:
        self.memory.gather(node)
        if node in self._users:
            layout = self.values.layout(node)
            self.values.declare(node)
            for chunk in self.values.each_chunk(layout):
                target = self.values.at(node, chunk, layout.width)
                self.out.line(f"{target} = {self.memory.load(node, chunk)};")
