"""Where each scratch lies in an instance's arena. Those that are never in use together overlap."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from ...ir.nodes import Function, Node
from .layouts import VECTOR_BYTES


def size_of(scratch: Node) -> int:
    """In bytes, and a whole number of the widest accesses."""
    size: int = math.prod(scratch.attr[0]) * scratch.dtype.size
    return size + -size % VECTOR_BYTES


def place_scratch(function: Function) -> dict[Node, int]:
    """The offset of each: the lowest at which it fits."""
    offsets: dict[Node, int] = {}
    lifetimes = _lifetimes(function)
    live: list[Node] = []
    for scratch, (start, _) in lifetimes.items():
        live = sorted((x for x in live if lifetimes[x][1] >= start), key=offsets.__getitem__)
        offset = 0
        for other in live:
            if offset + size_of(scratch) <= offsets[other]:
                break
            offset = offsets[other] + size_of(other)
        offsets[scratch] = offset
        live.append(scratch)
    return offsets


def _lifetimes(function: Function) -> dict[Node, list[int]]:
    """From its declaration to the end of the last statement of that block that uses it."""
    lifetimes: dict[Node, list[int]] = {}
    clock = itertools.count()

    def visit(block: Sequence[Node]) -> set[Node]:
        """Returns the scratch that the block uses and does not declare."""
        own, outer = set(), set()
        for node in block:
            used = {arg for arg in node.args if arg.op == "scratch"}.union(*map(visit, node.blocks))
            now = next(clock)
            if node.op == "scratch":
                own.add(node)
                lifetimes[node] = [now, now]
            for scratch in used & own:
                lifetimes[scratch][1] = now
            outer |= used - own
        return outer

    visit(function.body)
    return lifetimes
