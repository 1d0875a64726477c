"""The least and the greatest value that each int64 scalar can have, if none of them wraps."""

from __future__ import annotations

import math

from ..dtypes import INT64
from ..nodes import Function, Node

Interval = tuple[float, float]
_ANY = (-math.inf, math.inf)


class Intervals:
    """They are for estimates, so no result may depend on them."""

    def __init__(self, function: Function) -> None:
        self._known: dict[Node, Interval] = {}
        for node in function.nodes():
            if node.dtype is INT64 and not node.shape:
                self._known[node] = self._interval(node)

    def most_trips(self, loop: Node) -> float:
        low, high = self._known[loop]
        return max(high - low + 1, 0)

    def _interval(self, node: Node) -> Interval:
        if node.op == "const":
            return float(node.constant), float(node.constant)
        if node.op in ("dim", "program_id", "num_programs"):
            return 0, math.inf
        if len(node.args) < 2:
            return _ANY
        (a, b), (c, d) = (self._known.get(arg, _ANY) for arg in node.args[-2:])
        match node.op:
            case "loop":
                return a, d - 1
            case "add":
                return a + c, b + d
            case "subtract":
                return a - d, b - c
            case "minimum":
                return min(a, c), min(b, d)
            case "maximum":
                return max(a, c), max(b, d)
            case "where":
                return min(a, c), max(b, d)
            case "multiply" if c == d > 0:
                return a * c, b * c
            case "floor_divide" if c == d > 0:
                return a / c - 1, b / c
        return _ANY
