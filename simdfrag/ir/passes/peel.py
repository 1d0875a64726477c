"""Makes bounds checks free: an inner loop is split into its interior and its edge.

Before the loop, one test finds how many trips keep every access inside its array. Those trips run
without checks. The rest, usually one tail, run with them. A `tail_mask` is treated alike: in the
interior it is a constant, and anywhere else it becomes a comparison.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..dtypes import BOOL, INT32, INT64
from ..expr import Expr, where
from ..nodes import Access, Node, access_extent, is_endless, walk
from .simplify import Simplifier

_MAX_STEP = 1 << 40  # keeps the arithmetic below clear of wrapping

Run: TypeAlias = Callable[[Node], int]
"""How many elements of an access to an array move at once: a power of two."""


class Peeler(Simplifier):
    """Splits the innermost loops whose indices advance by a constant each trip.

    A loop that holds an `if` stays in one piece, like one that holds another loop. With
    `run`, which is for a GPU, inner loops of constant length do not count: they are unrolled.
    """

    def __init__(self, run: Run | None = None) -> None:
        super().__init__()
        self._run_of = run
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
        if node.op == "loop" and all(map(self._is_straight, walk(node.body))):
            start, stop = args
            args = [self._interior(node, start, stop), stop]
        super().visit_control(node, args)

    def _is_straight(self, node: Node) -> bool:
        is_constant = node.op == "loop" and all(arg.op == "const" for arg in node.args)
        return not node.blocks or bool(self._run_of and is_constant and not is_endless(node))

    def _interior(self, loop: Node, start: Node, stop: Node) -> Node:
        """Emits the trips that need no checks, if any can be found. Returns where they end."""
        steps, within = _steps(loop), set(loop.body)
        accesses = [
            node
            for node in loop.body
            if node.kind.access
            and node.memory not in within
            and not (self._run_of and node.memory.op == "scratch" and node.attr is Access.INSIDE)
            and all(0 <= _step(index, steps, within) < _MAX_STEP for index in node.args[2:])
            and (self._run(node) == 1 or _step(node.args[-1], steps, within) % self._run(node) == 0)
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
        outer, self._proven = self._proven, {*self._proven, *accesses, *masks}
        super().visit_control(loop, [start, middle])
        self._proven, self.loc = outer, loop.loc
        return middle

    def _lanes_before(self, count: Node, lanes: int) -> Node:
        """A `tail_mask` in primitives. Clamped first, the count fits lanes of 32 bits."""
        clamped = Expr(self, count).call("maximum", 0).call("minimum", lanes)
        places = Expr(self, self.constant(np.arange(lanes, dtype=np.int32)))
        return (places < clamped.to(INT32)).node

    def _run(self, access: Node) -> int:
        return self._run_of(access) if self._run_of and access.memory.op == "array" else 1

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
        extents, run = access_extent(access), self._run(access)
        if memory.op == "array" and extents and extents[-1] > 1:
            trips = where(Expr(self, self.emit("dense", [memory], BOOL, (), run)), trips, 0)
        if run > 1:
            column = Expr(self, self.substitute(access.args[-1], first_trip, within))
            trips = where((column & run - 1).equals(0), trips, 0)
        if access.attr is not Access.CHECKED:
            return trips
        for axis, (index, extent) in enumerate(zip(access.args[2:], extents, strict=True)):
            begin = Expr(self, self.substitute(index, first_trip, within))
            limit = Expr(self, self.dim(memory, axis)) - extent
            if step := _step(index, steps, within):
                trips = trips.call("minimum", (limit - begin) // step + 1)
            trips = where((begin >= 0) & (begin <= limit), trips, 0)
        return trips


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
