"""The statements of a function.

Neighbouring nodes of one shape are fused: each chunk goes through all of them before the next
starts, so that a wide fragment needs few registers and a large tile few passes over memory. Where
that is a long chain of dependent steps, a few chunks go through it side by side: a CPU does not
look far enough ahead to overlap them by itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from ..ir.dtypes import HALF
from ..ir.kinds import no_rule
from ..ir.nodes import Function, Node
from ..ir.ops import OPS
from . import moves
from .lanes import expression, is_literal
from .layout import Chunk, carrier, linear
from .values import Values

LONG_CHAIN = 6  # dependent instructions
WIDE_STATEMENT = 6  # how much longer a compiler takes over lanes of 64 bits


class MemoryWriter(Protocol):
    """The part of a code generator that depends on how the target reaches memory."""

    def scratch(self, node: Node) -> None: ...
    def dense(self, array: Node) -> str: ...
    def open(self, node: Node) -> None: ...
    def close(self, node: Node) -> None: ...
    def load(self, node: Node, chunk: Chunk) -> str: ...
    def store(self, node: Node, chunk: Chunk, value: str) -> None: ...
    def gather(self, node: Node) -> None: ...
    def prefetch(self, node: Node) -> None: ...


class Body:
    """Writes blocks of lowered nodes."""

    def __init__(self, function: Function, values: Values, memory: MemoryWriter) -> None:
        self.values = values
        self.memory = memory
        self.out = values.out
        self.statements: dict[str, Callable[[Node], None]] = {
            "loop": self._loop,
            "if": self._if,
            "scratch": memory.scratch,
            "gather": self._gather,
            "prefetch": memory.prefetch,
            "permute": lambda node: moves.permute(values, node),
            "pick": lambda node: moves.pick(values, node),
        }
        self._results = function.results
        self._users: dict[Node, list[Node]] = {}
        for node in function.nodes():
            for arg in node.args:
                self._users.setdefault(arg, []).append(node)

    def block(self, nodes: Sequence[Node]) -> None:
        group: list[Node] = []
        for node in nodes:
            if is_literal(node):
                continue
            fusable = node.kind.lanewise or node.kind.chunked
            if fusable and self.values.layout(node).chunks > 1:
                if group and (node.shape != group[0].shape or _races(node, group)):
                    self._fuse(group)
                    group = []
                group.append(node)
                continue
            # Index arithmetic and the like move ahead of the group instead of ending it.
            ordered = node.blocks or node.kind.may_fault or _races(node, group)
            if ordered or any(arg in group for arg in node.args):
                self._fuse(group)
                group = []
            if node.op in self.statements:
                self.out.origin(node.loc)
                self.statements[node.op](node)
            else:
                self._fuse([node])
        self._fuse(group)

    def _fuse(self, group: list[Node]) -> None:
        if not group:
            return
        values, layout, members = self.values, self.values.layout(group[0]), set(group)
        for node in group:
            outlives = any(user not in members for user in self._users.get(node, ()))
            if node.op == "var" or ((outlives or node in self._results) and layout.chunks > 1):
                values.declare(node)
            else:
                values.local.add(node)
            if node.kind.access:
                self.out.origin(node.loc)
                self.memory.open(node)
            elif node.op == "const":
                self._lanes_table(node)
        size = sum(WIDE_STATEMENT if node.dtype.size == 8 else 1 for node in group)
        for bundle in values.each_bundle(layout, size, latency(group) > LONG_CHAIN):
            for node in group:
                self.out.origin(node.loc)
                for chunk in bundle:
                    self._statement(node, chunk, layout.width)
        for node in group:
            if node.kind.access:
                self.memory.close(node)

    def _statement(self, node: Node, chunk: Chunk, width: int) -> None:
        values = self.values
        if node.op == "store":
            self.memory.store(node, chunk, values.at(node.args[1], chunk, width))
        elif node.op == "set":
            target, value = (values.at(arg, chunk, width) for arg in node.args)
            self.out.line(f"{target} = {value};")
        else:
            declaration = f"const {values.type(node)} " * (node in values.local)
            value = self._value(node, chunk, width)
            self.out.line(f"{declaration}{values.at(node, chunk, width)} = {value};")

    def _value(self, node: Node, chunk: Chunk, width: int) -> str:
        values, layout = self.values, self.values.layout(node)
        match node.op:
            case "const":
                offset = linear((chunk.row, layout.per_row * width), (chunk.column, width))
                return f"{values.primitive('load', node)}({values.name(node)}_lanes + {offset})"
            case "load":
                return self.memory.load(node, chunk)
            case "var" | "get":
                return values.at(node.args[0], chunk, width)
            case "dim":
                return f"{values.name(node.memory)}.shape[{node.attr}]"
            case "dense":
                return self.memory.dense(node.memory)
            case "program_id":
                return f"id[{node.attr}]"
            case "num_programs":
                return f"words[{node.attr}]"
        if not node.kind.lanewise:
            raise no_rule("the code generator", node.kind)
        return expression(node, layout.prefix, [values.at(arg, chunk, width) for arg in node.args])

    def _lanes_table(self, node: Node) -> None:
        """A constant's lanes, as bits, with each row padded to whole chunks."""
        layout, bits = self.values.layout(node), node.dtype.bits
        padded = np.zeros((layout.rows, layout.per_row * layout.width), bits.numpy)
        padded[:, : layout.columns] = node.constant.view(bits.numpy).reshape(layout.rows, -1)
        name = f"{self.values.name(node)}_lanes"
        self.values.table(f"sf_{carrier(bits)}", name, map(hex, padded.ravel().tolist()))

    def _loop(self, node: Node) -> None:
        counter, start, stop = map(self.values.name, (node, *node.args))
        with self.out.block(f"for (sf_i64 {counter} = {start}; {counter} < {stop}; {counter}++)"):
            self.block(node.body)

    def _if(self, node: Node) -> None:
        then, otherwise = node.blocks
        with self.out.block(f"if ({self.values.name(node.args[0])})"):
            self.block(then)
        if otherwise:
            with self.out.block("else"):
                self.block(otherwise)

    def _gather(self, node: Node) -> None:
        self.memory.gather(node)
        if node in self._users:
            layout = self.values.layout(node)
            self.values.declare(node)
            for chunk in self.values.each_chunk(layout):
                target = self.values.at(node, chunk, layout.width)
                self.out.line(f"{target} = {self.memory.load(node, chunk)};")


def latency(group: Sequence[Node]) -> int:
    """Roughly how many instructions in the group wait for one another."""
    ready: dict[Node, int] = {}
    for node in group:
        own = int(node.kind.lanewise)
        if node.dtype is HALF and node.op in OPS and node.op != "where":
            own = 3  # with its conversions
        ready[node] = own + max((ready.get(arg, 0) for arg in node.args), default=0)
    return max(ready.values(), default=0)


def _races(node: Node, group: Sequence[Node]) -> bool:
    """Whether `node` and an access in the group may touch the same bytes, one of them writing."""
    return node.kind.touches_memory and any(
        other.kind.touches_memory
        and (node.kind.writes or other.kind.writes)
        and (other.memory is node.memory or other.memory.op == node.memory.op == "array")
        for other in group
    )
