"""Lets Ctrl-C stop a long instance: it pays for its work as it goes, with `sf_spend` of csrc/abi.h.

A loop that is known to be short is paid for by the code around it, and so has no test of its own.
Any other pays for each trip, or if trips are quick, once in a stretch of them. Code outside loops
pays when it has run up a debt.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from ...ir.nodes import Access, Function, Node
from ...ir.ops import Native
from ...ir.passes.intervals import Intervals
from ..abi import CREDIT
from ..groups import Group
from ..lanes import calls_a_function
from ..values import Values
from .body import VectorBody
from .memory import Memory

SHORT_LOOP = CREDIT // 16  # the most work that a loop leaves to the code around it
STRETCH = CREDIT // 64  # the most work between two payments of a loop of quick trips
FLAT_RATE = STRETCH // 4  # what the code around such a loop pays for the trips left over
SLOW = 4  # the work of a step that may miss the caches, or that calls a function


class PollingBody(VectorBody):
    """Writes a program's blocks, with the payments."""

    def __init__(
        self, function: Function, values: Values, memory: Memory, native: Native, symbol: str
    ) -> None:
        super().__init__(function, values, memory, native, symbol)
        self._debt = 0
        self._work: dict[Node, int] = {}  # that each node leaves to the code around it to pay for
        self._paying: set[Node] = set()  # of the loops
        intervals = Intervals(function)
        for node in reversed([*function.nodes()]):
            work = self._own_work(node) + sum(map(self._total, node.blocks))
            if node.kind.repeats:
                whole = work * intervals.most_trips(node)
                if not whole <= SHORT_LOOP:
                    self._paying.add(node)
                work = FLAT_RATE if node in self._paying else int(whole)
            self._work[node] = work

    def _own_work(self, node: Node) -> int:
        layout = self.values.layout(node)
        if node.op == "scratch":
            shape, zeroed = node.attr
            return math.prod(shape) // self.values.lanes if zeroed else 0
        if node.kind.touches_memory:
            return SLOW * (layout.chunks if node.attr is Access.DIRECT else node.lanes)
        if node.op == "permute":
            return SLOW * node.lanes
        steps = (step for step in self.steps(node) if step.op not in ("const", "get"))
        return sum(SLOW * node.lanes if calls_a_function(step) else layout.chunks for step in steps)

    def _total(self, nodes: Iterable[Node]) -> int:
        return sum(map(self._work.__getitem__, nodes))

    def _spend(self, work: int, when: str = "") -> None:
        test = f"SF_SELDOM({when}) && " * bool(when)
        self.out.line(f"if ({test}sf_spend(meter, {work})) return 1;")

    def _owe(self, work: int) -> None:
        self._debt += work
        if self._debt >= CREDIT:
            self._spend(self._debt)
            self._debt = 0

    def write(self, group: Group) -> None:
        self._owe(self._total(group.nodes))
        debt, self._debt = self._debt, 0  # a block may not run, so it cannot pay for what is around
        super().write(group)
        self._debt = debt

    def _begin_trip(self, loop: Node) -> None:
        if loop in self._paying:
            work = 1 + self._total(loop.body)
            trips = 1 << (STRETCH // work).bit_length() - 1 if work < FLAT_RATE else 1
            last = f"(({self.values.name(loop)} + 1) & {trips - 1}) == 0"
            self._spend(trips * work, last if trips > 1 else "")
