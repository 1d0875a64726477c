"""Rewrites traced nodes so that some ops compute in float32, and some sums take in a product."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set

from ...ir.builder import Builder
from ...ir.dtypes import FLOAT32, FLOAT64, INT64
from ...ir.nodes import Node, walk
from ...ir.tensor_cores import TensorCore
from ...lang import caller
from ...lang.memory import MAX_SCRATCH_BYTES
from ...lang.promotion import narrow
from ...lang.trace import Trace
from ...lang.traced import Traced
from ..shadow.steps import unit_of

_HOLDERS = ("var", "scratch")


def narrows_number(node: Node) -> bool:
    """Whether this is a Python scalar argument, or a value made of such, meeting a narrow type."""
    if node.op != "cast" or node.attr or node.shape or not node.dtype.is_narrow:
        return False
    return node.args[0].dtype in (FLOAT64, INT64)


def _holder(node: Node) -> Node | None:
    """The variable or the memory that a node reads or writes."""
    return node.args[0] if node.kind.reads or node.kind.writes else None


def _unrounded(nodes: Sequence[Node], widen: Set[Node], spare_bytes: int) -> set[Node]:
    """The widened ops, and all that only hands on their results: variables and scratch too."""
    takers, holders = defaultdict[Node, list[Node]](list), set[Node]()
    combined = {node.memory for node in walk(nodes) if node.op == "atomic"}
    for node in walk(nodes):
        if node.op in _HOLDERS and node not in combined:
            holders.add(node)
        if node.kind.moves_lanes or node.op == "var":
            for arg in node.args:
                takers[arg].append(node)
        elif (holder := _holder(node)) and holder in holders:
            source, taker = (node.args[1], holder) if node.kind.writes else (holder, node)
            takers[source].append(taker)
    found, pending = set[Node](), [node for node in walk(nodes) if node in widen]
    while pending:
        node = pending.pop()
        if node in found or not node.dtype.is_narrow:
            continue
        if node.op == "scratch":
            more = math.prod(node.attr[0]) * (FLOAT32.size - node.dtype.size)
            if more > spare_bytes:
                continue
            spare_bytes -= more
        found.add(node)
        pending += takers[node]
    return found


class Editor(Builder):
    """Builds each value in its own type, and also in float32 where more bits of it are known.

    A widened op reads the float32 forms and any other op the narrow ones, so a chain of widened
    ops rounds once. Whatever is not read is for the caller to drop.
    """

    def __init__(
        self, trace: Trace, nodes: Sequence[Node], widen: Set[Node], fuse: Mapping[Node, int]
    ) -> None:
        super().__init__()
        self._trace, self._widen, self._fuse = trace, widen, fuse
        self._unrounded = _unrounded(nodes, widen, MAX_SCRATCH_BYTES - trace.scratch_bytes)
        self._own: dict[Node, Node] = {}
        self._wide: dict[Node, Node] = {}
        self._upcasts: list[dict[Node, Node]] = []  # of each open block
        self._edit(nodes)

    def result(self, value: object) -> object:
        if not isinstance(value, Traced):
            return value
        return Traced(self._trace, self._as_own(value._checked()), value._weak)

    def _edit(self, nodes: Sequence[Node]) -> None:
        self._upcasts.append({})
        for node in nodes:
            self.loc = node.loc
            if node.blocks:
                self._edit_inside(node)
            elif node in self._widen:
                self._keep(node, self._compute(node, self._as_wide, self._fuse.get(node)))
            elif node in self._fuse:
                self._own[node] = self._compute(node, self._as_own, self._fuse[node])
            elif node.op in _HOLDERS and node in self._unrounded:
                args = [*map(self._as_wide, node.args)]
                self._own[node] = self.emit(node.op, args, FLOAT32, node.shape, node.attr)
            elif _holder(node) in self._unrounded:
                args = [self._as_own(node.args[0]), *map(self._as_wide, node.args[1:])]
                access = self.emit(node.op, args, FLOAT32, node.shape, node.attr)
                if node.kind.gives_value:
                    self._keep(node, access)
            else:
                self._own[node] = self._unedited(node)
        self._upcasts.pop()

    def _edit_inside(self, node: Node) -> None:
        """In place, as the trace has made the node for this one call."""
        node.args = tuple(map(self._as_own, node.args))
        self.blocks[-1].append(node)
        for block in node.blocks:
            old, block[:] = block[:], []
            with self.inside(block):
                self._edit(old)

    def _keep(self, node: Node, value: Node) -> None:
        if node.dtype.is_narrow:
            self._wide[node], value = value, self.cast(value, node.dtype)
        self._own[node] = value

    def _as_own(self, node: Node) -> Node:
        return self._own.get(node, node)

    def _as_wide(self, node: Node) -> Node:
        if node in self._wide or not node.dtype.is_narrow:
            return self._wide.get(node) or self._as_own(node)
        known = next((casts[node] for casts in self._upcasts if node in casts), None)
        return known or self._upcasts[-1].setdefault(node, self.cast(self._as_own(node), FLOAT32))

    def _compute(self, node: Node, read: Callable[[Node], Node], product: int | None) -> Node:
        if node.op == "cast":
            return self.cast(read(node.args[0]), FLOAT32)
        if unit := unit_of(node):  # the factors keep their types, since those choose the unit
            a, b = map(self._as_own, node.args[:2])
            c = read(node.args[2])
            unit = TensorCore.of(unit.generation, a.dtype.numpy, b.dtype.numpy, c.dtype.numpy)
            return self.emit("mma", [a, b, c], c.dtype, node.shape, unit)
        if product is None:
            args = [*map(read, node.args)]
            floats = [arg.dtype for arg in args if arg.dtype.is_float]
            dtype = floats[-1] if node.dtype.is_float else node.dtype
            return self.emit(node.op, args, dtype, node.shape, node.attr)
        a, b, c = map(read, (*node.args[product].args, node.args[1 - product]))
        if node.op == "subtract" and product:
            a = self.lanewise("negative", [a], a.dtype)
        elif node.op == "subtract":
            c = self.lanewise("negative", [c], c.dtype)
        return self.lanewise("mac", [a, b, c], c.dtype)

    def _unedited(self, node: Node) -> Node:
        literals = self._trace.literals
        if node in literals and node.dtype.is_narrow:
            with caller.muted():
                self._wide[node] = self.constant(narrow(literals[node], FLOAT32))
            literals[self._wide[node]] = literals[node]
        elif narrows_number(node):
            self._wide[node] = self.cast(self._as_own(node.args[0]), FLOAT32)
        elif any(arg in self._wide for arg in node.args):
            is_widening = node.op == "cast" and node.dtype in (FLOAT32, FLOAT64)
            if node.kind.moves_lanes:
                self._wide[node] = self._compute(node, self._as_wide, None)
            elif is_widening and node.args[0] in self._unrounded:
                return self.cast(self._wide[node.args[0]], node.dtype, node.attr)
        args = tuple(map(self._as_own, node.args))
        if args != node.args:
            return self.emit(node.op, args, node.dtype, node.shape, node.attr)
        self.blocks[-1].append(node)  # itself, so that what the trace knows of it still holds
        return node
