"""Chooses a layout for each value of a program.

A product of a column and a row needs one kind, and an access to an array another. Each is passed on
to the values that it costs nothing to give it to. No choice changes a result: where two meet,
distribution.py moves the lanes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from ...ir.nodes import Function, Node, rows_and_columns
from ...targets import WARP
from .layouts import UNIFORM, ThreadLayout, bit_count, blocked, coalesced
from .mma import operand_layouts, sums_layout

FEW_LANES = 8 * WARP


class Assignment:
    """A value made of constants and scalars alone is made again in each layout that is wanted."""

    def __init__(self, function: Function) -> None:
        self._threads = function.warps * WARP
        nodes = [*function.nodes()]
        self._origins = {node: _bit_origins(node) for node in nodes if node.op == "permute"}
        self.remade: dict[Node, dict[ThreadLayout, None]] = {}
        self._users: dict[Node, list[Node]] = {}
        self._members: dict[Node, list[Node]] = {}  # of a variable: itself, its gets and its sets
        self._layouts: dict[Node, ThreadLayout] = {}
        for node in nodes:
            if node.lanes > 1 and self._can_be_remade(node):
                self.remade[node] = {}
            elif node.lanes > 1:
                self._members.setdefault(_holder(node), []).append(node)
                for arg in node.args:
                    self._users.setdefault(arg, []).append(node)
        self._feeds_products = _feeds_products(nodes)
        for node in sorted((n for nodes in self._members.values() for n in nodes), key=_urgency):
            if _holder(node) not in self._layouts:
                choose = blocked if is_outer_product(node) else coalesced
                self._flood(node, choose(node.shape, node.dtype.size, self._threads))
        for node in reversed(nodes):
            for layout in self.of(node):
                for arg, wanted in zip(node.args, self.operands(node, layout), strict=True):
                    if arg in self.remade:
                        self.remade[arg][wanted] = None

    def of(self, node: Node) -> list[ThreadLayout]:
        """The layouts to make it in: one, unless it is remade."""
        if node in self.remade:
            return [*self.remade[node]]
        return [self._layouts.get(_holder(node), UNIFORM)]

    def operands(self, node: Node, layout: ThreadLayout) -> list[ThreadLayout]:
        """Those that its operands must have, for it to have this one."""
        if node.op == "dot":  # each warp does all of it
            return [coalesced(arg.shape, 1, WARP) for arg in node.args]
        if node.op == "mma":
            return operand_layouts(node, layout)
        if node.op != "permute":
            return [layout.cut(arg.shape) for arg in node.args]
        return [
            self._backward(node, layout) or coalesced(arg.shape, arg.dtype.size, WARP)
            if arg in self.remade
            else self.of(arg)[0]
            for arg in node.args
        ]

    def _can_be_remade(self, node: Node) -> bool:
        plain = node.op == "const" or node.kind.lanewise or self._keeps_every_bit(node)
        return plain and all(arg.lanes == 1 or arg in self.remade for arg in node.args)

    def _flood(self, seed: Node, layout: ThreadLayout) -> None:
        pending = deque([(seed, layout)])
        while pending:
            node, layout = pending.popleft()
            if (holder := _holder(node)) in self._members and holder not in self._layouts:
                if node.op == "mma":  # which has no choice
                    layout = sums_layout(node.attr, node.shape, self._threads, self._feeds_products)
                self._layouts[holder] = layout
                for member in self._members[holder]:
                    pending += self._neighbours(member, layout)

    def _neighbours(self, node: Node, layout: ThreadLayout) -> Iterator[tuple[Node, ThreadLayout]]:
        """A layout says nothing of a larger value's, so it is not passed on to one."""
        if node.op != "permute":
            yield from zip(node.args, self.operands(node, layout), strict=True)
        elif source := self._backward(node, layout):
            yield node.args[0], source
        size = rows_and_columns(node.shape)
        for user in self._users.get(node, ()):
            rows, columns = rows_and_columns(user.shape)
            if origins := self._origins.get(user):
                yield user, _forward(user, layout, origins)
            elif rows <= size[0] and columns <= size[1]:
                yield user, layout.cut(user.shape)

    def _keeps_every_bit(self, node: Node) -> bool:
        """Whether it is a transpose, a reshape or the like."""
        origins = self._origins.get(node)
        return bool(origins and len(origins) == _bits_of(node.args[0]))

    def _backward(self, node: Node, layout: ThreadLayout) -> ThreadLayout | None:
        """The layout of its source that leaves a `permute` nothing to do, if one follows."""
        if not self._keeps_every_bit(node):
            return None
        pairs = sorted(zip(self._origins[node] or (), layout.bits, strict=True))
        return ThreadLayout.of(node.args[0].shape, tuple(bit for _, bit in pairs))


def _forward(node: Node, source: ThreadLayout, origins: tuple[int, ...]) -> ThreadLayout:
    """Few lanes that have to change warps are all given to each, so that they change only once."""
    layout = ThreadLayout.of(node.shape, tuple(source.bits[i] for i in origins))
    if source.used & ~layout.used >= WARP and node.lanes <= FEW_LANES:
        return coalesced(node.shape, node.dtype.size, WARP)
    return layout


def _feeds_products(nodes: Sequence[Node]) -> bool:
    """Whether one `mma` gives another its first factor, which it can if warps have whole rows."""
    derived: set[Node] = set()
    for node in nodes:
        if node.op == "mma" and node.args[0] in derived:
            return True
        if node.op == "mma" or not derived.isdisjoint(node.args):
            derived.update((node, _holder(node)))
    return False


def _holder(node: Node) -> Node:
    return node if node.kind.variable is None else node.args[node.kind.variable]


def _bits_of(node: Node) -> int:
    return sum(map(bit_count, rows_and_columns(node.shape)))


def is_outer_product(node: Node) -> bool:
    rows, columns = rows_and_columns(node.shape)
    factors = {rows_and_columns(arg.shape) for arg in node.args[:2]}
    is_tile = rows > 1 and columns > 1
    return is_tile and node.op in ("mac", "multiply") and factors == {(rows, 1), (1, columns)}


def _urgency(node: Node) -> tuple[int, ...]:
    """Products choose first, then the larger values, and of those the narrowest access."""
    product = node.op == "mma" or is_outer_product(node)
    memory = node.memory.op if node.kind.touches_memory else ""
    return not product, -node.lanes, memory != "array", memory != "scratch", node.dtype.size


def _bit_origins(node: Node) -> tuple[int, ...] | None:
    """If each bit of a lane's place is one of its place in the only source: which, for each."""
    if len(node.args) > 1:
        return None
    (rows, columns), source = rows_and_columns(node.shape), node.args[0]
    width = rows_and_columns(source.shape)[1]
    row, column = np.divmod(np.reshape(node.attr, (rows, columns)), width)
    places = row << bit_count(width) | column
    places ^= places[0, 0]
    steps = [int(places[0, 1 << bit]) for bit in range(bit_count(columns))]
    steps += [int(places[1 << bit, 0]) for bit in range(bit_count(rows))]
    if len({*steps}) < len(steps) or any(step.bit_count() != 1 for step in steps):
        return None
    own = np.arange(rows)[:, None] << bit_count(columns) | np.arange(columns)
    expected = sum((own >> bit & 1) * step for bit, step in enumerate(steps))
    return tuple(map(bit_count, steps)) if (places == expected).all() else None
