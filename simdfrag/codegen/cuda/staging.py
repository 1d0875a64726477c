"""A thread cannot index its registers, so what a loop picks lanes from goes to scratch first."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...ir.builder import lane_numbers
from ...ir.dtypes import INT64
from ...ir.nodes import Access, Function, Node, Shape
from ...ir.passes.rewrite import Rewriter, remove_dead_code
from ...ir.tensor_cores import TensorCore
from .mma import instruction_for


def stage(function: Function) -> Function:
    """Leaves no `pick`. A `gather` of several rows takes a column of indices, already checked.

    An `mma` takes whole instructions, and its second operand transposed.
    """
    return remove_dead_code(_Staging(function).rewrite(function))


class _Staging(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self._axes: dict[Node, dict[int, None]] = {}  # that each value is picked along
        self._staged: dict[tuple[Node, int], Node] = {}
        for node in function.nodes():
            if node.op == "pick":
                self._axes.setdefault(node.args[0], {})[node.attr] = None

    def visit_node(self, node: Node, args: Sequence[Node]) -> Node:
        if node.op == "pick":
            copy = self._slice(self._staged[node.args[0], node.attr], args[1], node.shape)
        elif node.op == "mma":
            copy = self._mma(node.attr, *args)
        elif node.op == "gather" and args[1].lanes > 1:
            copy = self._gather(node, *args)
        else:
            copy = super().visit_node(node, args)
        for axis in self._axes.get(node, ()):
            self._staged[node, axis] = self._stored(copy, axis)
        return copy

    def _reshaped(self, x: Node, shape: Shape) -> Node:
        return x if x.shape == shape else self.permute([x], *lane_numbers(shape))

    def _transposed(self, x: Node) -> Node:
        return self.permute([x], lane_numbers(x.shape)[0].T)

    def _padded(self, x: Node, *multiples: int) -> Node:
        widths = [(0, -side % multiple) for side, multiple in zip(x.shape, multiples, strict=True)]
        places = np.pad(lane_numbers(x.shape)[0], widths, constant_values=x.lanes)
        return x if places.shape == x.shape else self.permute([x, self.number(0, x.dtype)], places)

    def _mma(self, unit: TensorCore, a: Node, b: Node, c: Node) -> Node:
        (m, n, k), (rows, columns) = instruction_for(unit).sides, c.shape
        args = [
            self._padded(a, m, k),
            self._padded(self._transposed(b), n, k),
            self._padded(c, m, n),
        ]
        total = self.emit("mma", args, c.dtype, args[2].shape, unit)
        places = lane_numbers(total.shape)[0][:rows, :columns]
        return total if total.shape == c.shape else self.permute([total], places)

    def _stored(self, x: Node, axis: int) -> Node:
        """Scratch whose first axis is that one, so that each slice is a run."""
        if axis == -1 and len(x.shape) == 2:
            x = self._transposed(x)
        scratch = self.emit("scratch", (), x.dtype, (), (x.shape, False))
        origin = [self.number(0, INT64)] * len(x.shape)
        self.emit("store", [scratch, x, *origin], x.dtype, x.shape, Access.INSIDE)
        return scratch

    def _slice(self, scratch: Node, index: Node, shape: Shape) -> Node:
        dtype, run = scratch.dtype, scratch.attr[0][1:]
        args = [scratch, self.number(0, dtype), index, *[self.number(0, INT64)] * len(run)]
        return self._reshaped(self.emit("load", args, dtype, run, Access.INSIDE), shape)

    def _gather(self, node: Node, table: Node, rows: Node, column: Node) -> Node:
        scratch = self._stored(rows, -1)
        counter = self.loop(self.number(0, INT64), self.number(rows.lanes, INT64))
        with self.inside(counter.body):
            self.emit("gather", [table, self._slice(scratch, counter, ()), column], node.dtype, ())
        args = [table, self._reshaped(rows, (rows.lanes, 1)), column]
        return self.emit("gather", args, node.dtype, node.shape)
