"""Where the threads of an instance must wait for one another, to keep its accesses in order.

Two accesses are apart if a barrier lies on every path between them. They must be if they may touch
the same bytes and one of them writes. Scalars are the same in all threads, so all take one path.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ...ir.nodes import Function, Node, access_extent, walk
from ..lanes import is_literal
from .arena import size_of


class _Touch(NamedTuple):
    """Some bytes of the arena."""

    start: int
    stop: int
    writes: bool


_ARRAYS = -1, 0  # any two may overlap, so all count as one byte outside the arena

_Touches: TypeAlias = frozenset[_Touch]
_NONE: _Touches = frozenset()


def place_barriers(
    function: Function, offsets: Mapping[Node, int], copies: Collection[Node]
) -> set[Node]:
    """The nodes that need one before them. `copies` are stores that make their own loads."""
    placement = _Placement(offsets, copies)
    placement.visit(function.body, _NONE)
    return placement.barriers


def _conflict(earlier: _Touches, later: _Touches) -> bool:
    return any(
        (a.writes or b.writes) and a.start < b.stop and b.start < a.stop
        for a in earlier
        for b in later
    )


class _Placement:
    def __init__(self, offsets: Mapping[Node, int], copies: Collection[Node]) -> None:
        self._offsets, self._copies = offsets, copies
        self._deferred = {store.args[1] for store in copies}
        self.barriers: set[Node] = set()
        self._leaving: dict[Node, _Touches] = {}  # by the `block` that is left
        self._repeated: dict[Node, _Touches] = {}  # what each loop's trips have been seen to leave

    def visit(self, block: Sequence[Node], pending: _Touches) -> _Touches:
        """From the accesses since the last barrier before a block, gives those after it."""
        for node in block:
            # One barrier ahead of a loop saves one in each trip.
            own = _NONE.union(*map(self._touches, walk([node]) if node.kind.repeats else [node]))
            if node in self.barriers or _conflict(pending, own):
                self.barriers.add(node)
                pending = _NONE
            if node.kind.repeats:
                pending = self._visit_loop(node, pending)
            elif node.blocks:
                ends = [self.visit(inner, pending) for inner in node.blocks]
                pending = self._leaving.pop(node, _NONE).union(*ends)
            elif node.kind.jumps:
                self._leaving[node.args[0]] = pending | self._leaving.get(node.args[0], _NONE)
                return _NONE
            else:
                pending |= own
        return pending

    def _visit_loop(self, loop: Node, pending: _Touches) -> _Touches:
        while True:
            entry = pending | self._repeated.get(loop, _NONE)
            if (end := self.visit(loop.body, entry)) <= entry:
                return pending | end
            self._repeated[loop] = self._repeated.get(loop, _NONE) | end - entry

    def _touches(self, node: Node) -> _Touches:
        if node.op == "scratch" and node.attr[1]:
            return frozenset([_Touch(*self._whole(node), True)])
        if node in self._copies:
            return frozenset([_Touch(*_ARRAYS, False), _Touch(*self._span(node), True)])
        if not node.kind.touches_memory or node in self._deferred:
            return _NONE
        span = _ARRAYS if node.memory.op == "array" else self._span(node)
        return frozenset([_Touch(*span, node.kind.writes)])

    def _whole(self, scratch: Node) -> tuple[int, int]:
        return self._offsets[scratch], self._offsets[scratch] + size_of(scratch)

    def _span(self, access: Node) -> tuple[int, int]:
        """A constant index on the first axis narrows it."""
        scratch, index = access.memory, access.args[2:]
        start, stop = self._whole(scratch)
        if not (access.kind.access and index and is_literal(index[0])):
            return start, stop
        first, pitch = int(index[0].constant), math.prod(scratch.attr[0][1:]) * scratch.dtype.size
        last = first + access_extent(access)[0]
        return max(start, start + first * pitch), min(stop, start + last * pitch)
