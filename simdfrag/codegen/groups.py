"""Which nodes are written together, and how long a compiler takes over them.

Neighbouring nodes of one shape are fused: each chunk goes through all of them before the next
starts, so that a wide fragment needs few registers and a large tile few passes over memory.

A weight is the compiler's time, counted in plain statements.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..ir.dtypes import BFLOAT16, HALF
from ..ir.nodes import Access, Node
from ..ir.ops import OPS
from .lanes import calls_a_function, is_literal
from .layout import is_transpose
from .values import Values

MAX_WEIGHT = 600  # of one chunk's way through a group
LONG_BLOCK = 4000  # without the blocks inside it
LONG_FUNCTION = 16000  # twice the longest built-in
WIDE_STATEMENT = 6  # on lanes of 64 bits
CALL = 2
LONG_CALL = 8  # with an address and its bounds
BRANCH = 6
EDGE = 30  # the code for an access that may cross one


@dataclass(eq=False)
class Group:
    """Fused nodes, or one that stands alone."""

    nodes: list[Node]
    terse: bool = False  # it loops over its chunks, and calls its heavy primitives
    weight: int = 0  # with that of its blocks

    @property
    def statements(self) -> int:
        return sum(WIDE_STATEMENT if node.dtype.size == 8 else 1 for node in self.nodes)


class Grouping:
    """The groups of each block of a function.

    Those in the deepest loops are written for speed first. Once a block or the function has
    become long, the rest are terse: that much code would not stay in the instruction cache anyway.
    """

    def __init__(self, blocks: Sequence[Sequence[Node]], values: Values) -> None:
        self.outermost = blocks
        self._values = values
        self._blocks: dict[int, list[Group]] = {}  # by the id of the block
        found = [(block, 0) for block in blocks]  # with the number of loops around each
        for block, depth in found:
            self._blocks[id(block)] = [*map(Group, self._fused(block))]
            found += ((inner, depth + n.kind.repeats) for n in block for inner in n.blocks)
        self.is_long, total = False, 0
        for block, _ in sorted(found, key=lambda pair: -pair[1]):
            own = 0
            for group in self.of(block):
                group.terse = own > LONG_BLOCK or total + own > LONG_FUNCTION
                group.weight = self._weigh(group)
                self.is_long |= group.terse
                own += group.weight
            total += own
        for block, _ in reversed(found):
            for group in self.of(block):
                group.weight += sum(g.weight for b in group.nodes[0].blocks for g in self.of(b))

    def of(self, block: Sequence[Node]) -> list[Group]:
        """The groups of a block, in the order to write them."""
        return self._blocks[id(block)]

    def is_heavy(self, node: Node) -> bool:
        """Whether a call is much less code than the node's primitive."""
        return node.kind.lanewise and self._statement(node) > 4 * CALL

    def _is_fusable(self, node: Node) -> bool:
        return node.kind.lanewise or node.kind.chunked

    def _match(self, a: Node, b: Node) -> bool:
        return a.shape == b.shape and self._values.layout(a) == self._values.layout(b)

    def _fused(self, block: Sequence[Node]) -> Iterator[list[Node]]:
        group: list[Node] = []
        weight = 0
        for node in block:
            if is_literal(node):
                continue
            fuses = self._is_fusable(node) and self._values.layout(node).chunks > 1
            if not group:
                ends = False
            elif fuses:
                ends = not self._match(node, group[0]) or weight > MAX_WEIGHT or _races(node, group)
            else:  # index arithmetic and the like move ahead of the group instead of ending it
                ordered = bool(node.blocks) or node.kind.may_fault or node.kind.jumps
                ends = ordered or _races(node, group) or any(arg in group for arg in node.args)
            if ends:
                yield group
                group, weight = [], 0
            if fuses:
                group.append(node)
                weight += self._statement(node) + self._checks(node, terse=False)
            else:
                yield [node]
        if group:
            yield group

    def _weigh(self, group: Group) -> int:
        layout = self._values.layout(group.nodes[0])
        with self._values.written(group.terse):
            unrolled = self._values.unrolls(layout, group.statements)
        copies = layout.chunks if unrolled else 1 + bool(layout.columns % layout.width)
        weight = BRANCH * (not unrolled)
        for node in group.nodes:
            called = group.terse and self.is_heavy(node)
            weight += copies * (CALL if called else self._statement(node)) + self._once(node)
            weight += self._checks(node, group.terse)
        return weight

    def _statement(self, node: Node) -> int:
        """The weight of one chunk."""
        width = self._values.layout(node).width
        if node.op == "lookup" or calls_a_function(node):
            return 2 * width if node.op == "lookup" else BRANCH * width
        types = {node.dtype, *(arg.dtype for arg in node.args)}
        if node.op == "mac" and node.dtype is BFLOAT16:
            return 12
        if HALF in types and (node.op == "cast" or node.op in OPS) and node.op != "where":
            in_software = self._values.lanes == 1
            return (12 if node.op == "mac" else 1 if node.op == "cast" else 3) + 20 * in_software
        if width > 1 and node.kind.lanewise and any(dtype.size == 8 for dtype in types):
            return WIDE_STATEMENT * (4 if node.op in ("minimum", "maximum") else 1)
        return 1

    def _once(self, node: Node) -> int:
        """The weight of what a node has besides its chunks."""
        layout = self._values.layout(node)
        if node.op == "permute":
            return 16 * layout.width if is_transpose(node) else min(layout.chunks, 128)
        return EDGE * node.kind.may_fault + BRANCH * (len(node.blocks) + 3 * node.kind.repeats)

    def _checks(self, node: Node, terse: bool) -> int:
        if not node.kind.access or node.attr is Access.DIRECT:
            return 0
        return LONG_CALL if terse or node.lanes == 1 else EDGE


def _races(node: Node, group: Sequence[Node]) -> bool:
    """Whether `node` and an access in the group may touch the same bytes, one of them writing."""
    return node.kind.touches_memory and any(
        other.kind.touches_memory
        and (node.kind.writes or other.kind.writes)
        and (other.memory is node.memory or other.memory.op == node.memory.op == "array")
        for other in group
    )
