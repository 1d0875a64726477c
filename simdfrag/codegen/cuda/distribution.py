"""Rewrites a program so that each thread finds the lanes that it needs among its own."""

from __future__ import annotations

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from ...ir.dtypes import INT64
from ...ir.nodes import Access, Function, Node, Shape, rows_and_columns
from ...ir.passes.rewrite import Rewriter, remove_dead_code
from ...targets import WARP
from .assignment import Assignment
from .layouts import UNIFORM, ThreadLayout
from .shuffles import Plan, plan_shuffles


class Distribution(Rewriter):
    """`function` is the new program. Lanes that no shuffle can move pass through scratch."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.layouts: dict[Node, ThreadLayout] = {}
        self.plans: dict[Node, Plan] = {}  # of each `permute`
        self._assignment, self._threads = Assignment(function), function.warps * WARP
        self._made: ChainMap[Hashable, Node] = ChainMap()  # that the open blocks have
        self.function = remove_dead_code(self.rewrite(function))

    @contextlib.contextmanager
    def inside(self, block: list[Node]) -> Iterator[None]:
        with super().inside(block):
            self._made = self._made.new_child()
            yield
            self._made = self._made.parents

    def visit_node(self, node: Node, args: Sequence[Node]) -> Node:
        copy = node  # if it is remade in no layout, nothing uses it
        for layout in self._assignment.of(node):
            wanted = self._assignment.operands(node, layout)
            operands = [*itertools.starmap(self._laid_out, zip(node.args, wanted, strict=True))]
            if node.op == "permute":
                copy = self._permute(operands, node.attr, node.shape, layout)
            else:
                copy = self._as(layout, super().visit_node(node, operands))
            self._made[node, layout] = copy
        return copy

    def _as(self, layout: ThreadLayout, node: Node) -> Node:
        self.layouts[node] = layout
        return node

    def _laid_out(self, old: Node, layout: ThreadLayout) -> Node:
        if old.lanes == 1:
            return self.current(old)
        if (old, layout) not in self._made:
            places = tuple(range(old.lanes))
            self._made[old, layout] = self._permute([self.current(old)], places, old.shape, layout)
        return self._made[old, layout]

    def _permute(
        self, sources: Sequence[Node], places: tuple[int, ...], shape: Shape, layout: ThreadLayout
    ) -> Node:
        dtype, old = sources[0].dtype, tuple(self.layouts.get(x, UNIFORM) for x in sources)
        if plan := plan_shuffles(places, old, layout, self._threads):
            node = self.emit("permute", sources, dtype, shape, places)
            self.plans[node] = plan
            return self._as(layout, node)
        scratch, fill = self._stored(sources), self.number(0, dtype)
        pitch, sizes = scratch.attr[0][1], [rows_and_columns(x.shape) for x in sources]
        inside = np.concatenate([np.tile(np.arange(pitch) < c, r) for r, c in sizes])
        flat = np.flatnonzero(inside)[[*places]].reshape(rows_and_columns(shape))
        rows, columns = np.indices(flat.shape)
        top, left = divmod(int(flat[0, 0]), pitch)
        if left + flat.shape[1] <= pitch and (flat == flat[0, 0] + rows * pitch + columns).all():
            op, index = "load", [self.number(top, INT64), self.number(left, INT64)]
        else:  # unchecked, a column may run on into the next rows
            each = self._as(layout, self.constant(flat.reshape(shape).astype(np.int32)))
            op, index = "take", [self.number(0, INT64), each]
        return self._as(layout, self.emit(op, [scratch, fill, *index], dtype, shape, Access.INSIDE))

    def _stored(self, sources: Sequence[Node]) -> Node:
        """Scratch that has the sources, one below another."""
        if (key := tuple(sources)) not in self._made:
            heights, widths = zip(*(rows_and_columns(x.shape) for x in sources), strict=True)
            shape, dtype = (sum(heights), max(widths)), sources[0].dtype
            scratch = self._made[key] = self.emit("scratch", (), dtype, (), (shape, False))
            for x, top in zip(sources, itertools.accumulate(heights, initial=0), strict=False):
                args = [scratch, x, self.number(top, INT64), self.number(0, INT64)]
                store = self.emit("store", args, dtype, x.shape, Access.INSIDE)
                self._as(self.layouts.get(x, UNIFORM), store)
        return self._made[key]
