"""Finds the stores to shared memory that can be asynchronous copies, which pass no register.

A copy is waited for at the next barrier. Any access that could tell has one before it anyway.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ...ir.nodes import Access, Function, Node


def find_copies(function: Function) -> set[Node]:
    """Each is an unchecked store to scratch of what has just been loaded from an array for it."""
    uses = Counter(arg for node in function.nodes() for arg in node.args)
    found: set[Node] = set()

    def visit(block: Sequence[Node]) -> None:
        latest = None
        for node in block:
            is_store = node.op == "store" and node.memory.op == "scratch"
            if is_store and node.args[1] is latest and node.attr is not Access.CHECKED:
                found.add(node)
            if not node.kind.pure:
                latest = node if _can_be_copied(node) and uses[node] == 1 else None
            for inner in node.blocks:
                visit(inner)

    visit(function.body)
    return found


def _can_be_copied(node: Node) -> bool:
    """A copy fills with zeros, and takes bools as they are."""
    if node.op != "load" or node.memory.op != "array" or node.dtype.kind == "b":
        return False
    fill = node.args[1]
    return node.attr is not Access.CHECKED or (fill.op == "const" and not any(fill.attr))
