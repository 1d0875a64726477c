"""Makes bounds checks free: an inner loop is split into its interior and its edge.

Before the loop, one test finds how many trips keep every access inside its array. Those trips run
without checks. The rest, usually one tail, run with them. A `tail_mask` is treated alike: in the
interior it is a constant, and anywhere else it becomes a comparison.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..dtypes import BOOL, INT32, INT64
from ..expr import Expr, where
from ..nodes import Access, Node, access_extent, memory_rank, rows_and_columns
from .simplify import Simplifier

_MAX_STEP = 1 << 40  # keeps the arithmetic below clear of wrapping


class Peeler(Simplifier):
    """Splits the innermost loops whose indices advance by a constant each trip.

    A loop that holds an `if` stays in one piece, like one that holds another loop.
    """

    def __init__(self, paired: bool = False) -> None:
        super().__init__()
        self._paired = paired
        self._proven: set[Node] = set()

    def visit_node(self, node: Node, args: Sequence[Node]) -> Node:
        if node.op == "tail_mask":
            if node in self._proven:
                return self.broadcast(self.number(True, BOOL), node.shape)
            return self._lanes_before(args[0], node.lanes)
        attr = Access.DIRECT if node in self._proven else node.attr
        if node.op == "load" and attr is not Access.CHECKED:  # its fill is dead
            args = [args[0], self.number(0, node.dtype), *args[2:]]
        return self.emit(node.op, args, node.dtype, node.shape, attr)

    def visit_control(self, node: Node, args: Sequence[Node]) -> None:
        if node.op == "loop" and not any(inner.blocks for inner in node.body):
            start, stop = args
            args = [self._interior(node, start, stop), stop]
        super().visit_control(node, args)

    def _interior(self, loop: Node, start: Node, stop: Node) -> Node:
        """Emits the trips that need no checks, if any can be found. Returns where they end."""
        steps, within = _steps(loop), set(loop.body)
        accesses = [
            node
            for node in loop.body
            if node.kind.access
            and node.memory not in within
            and all(0 <= _step(index, steps, within) < _MAX_STEP for index in node.args[2:])
            and not (self._in_pairs(node) and _leaves_pairs(node, steps, within))
        ]
        masks = [
            node
            for node in loop.body
            if node.op == "tail_mask" and -_MAX_STEP < steps.get(node.args[0], 0) < 0
        ]
        if not (accesses or masks):
            return start
        first, last = Expr(self, start), Expr(self, stop)
        trips = where(first < last, last - first, 0)
        first_trip = {loop: start}
        for access in accesses:
            trips = self._limit(trips, access, first_trip, steps, within)
        for mask in masks:
            count = Expr(self, self.substitute(mask.args[0], first_trip, within))
            full = trips.call("minimum", (count - mask.lanes) // -steps[mask.args[0]] + 1)
            trips = where(count >= mask.lanes, full, 0)
        middle = (first + trips).node
        self._proven = {*accesses, *masks}
        super().visit_control(loop, [start, middle])
        self._proven, self.loc = set(), loop.loc
        return middle

    def _lanes_before(self, count: Node, lanes: int) -> Node:
        """A `tail_mask` in primitives. Clamped first, the count fits lanes of 32 bits."""
        clamped = Expr(self, count).call("maximum", 0).call("minimum", lanes)
        places = Expr(self, self.constant(np.arange(lanes, dtype=np.int32)))
        return (places < clamped.to(INT32)).node

    def _in_pairs(self, access: Node) -> bool:
        return self._paired and rows_and_columns(access.shape)[1] > 1

    def _limit(
        self,
        trips: Expr,
        access: Node,
        first_trip: dict[Node, Node],
        steps: dict[Node, int],
        within: set[Node],
    ) -> Expr:
        """`trips`, lowered to the number for which `access` is inside and contiguous."""
        memory = self.current(access.memory)
        extents = access_extent(access)
        if memory.op == "array" and extents and extents[-1] > 1:
            trips = where(Expr(self, self.emit("dense", [memory], BOOL, ())), trips, 0)
        if self._in_pairs(access):
            column = Expr(self, self.substitute(access.args[-1], first_trip, within))
            trips = where((column & 1).equals(0), trips, 0)
        if access.attr is not Access.CHECKED:
            return trips
        for axis, (index, extent) in enumerate(zip(access.args[2:], extents, strict=True)):
            begin = Expr(self, self.substitute(index, first_trip, within))
            limit = Expr(self, self.dim(memory, axis)) - extent
            if step := _step(index, steps, within):
                trips = trips.call("minimum", (limit - begin) // step + 1)
            trips = where((begin >= 0) & (begin <= limit), trips, 0)
        return trips


def _leaves_pairs(access: Node, steps: dict[Node, int], within: set[Node]) -> bool:
    """Whether an access that starts on a whole pair may later start inside one."""
    memory = access.memory
    odd_rows = memory.op == "scratch" and memory_rank(memory) > 1 and memory.attr[0][-1] % 2
    return bool(odd_rows or _step(access.args[-1], steps, within) % 2)


def _step(node: Node, steps: dict[Node, int], within: set[Node]) -> int:
    """How far a value moves each trip; negative if that is not known, or is backwards."""
    return steps.get(node, -1 if node in within else 0)


def _steps(loop: Node) -> dict[Node, int]:
    """For each scalar of the body that is affine in the counter, its change in one trip."""
    within, steps = set(loop.body), {loop: 1}
    for node in loop.body:
        if node.shape or any(arg in within and arg not in steps for arg in node.args):
            continue
        moves = [steps.get(arg, 0) for arg in node.args]
        if not any(moves):
            if node.kind.pure:
                steps[node] = 0
        elif node.dtype is INT64 and node.op in ("add", "subtract"):
            steps[node] = moves[0] + moves[1] if node.op == "add" else moves[0] - moves[1]
        elif node.dtype is INT64 and node.op == "multiply":
            for move, factor in zip(moves, node.args[::-1], strict=True):
                if factor.op == "const":
                    steps[node] = move * int(factor.constant)
    return steps
