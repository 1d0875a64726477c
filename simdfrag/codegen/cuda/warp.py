"""Memory and lane movement on a GPU, where a chunk is 64 lanes over one warp (csrc/warp.h)."""

from __future__ import annotations

import math

import numpy as np

from ...ir.dtypes import BOOL
from ...ir.nodes import Access, Location, Node
from .. import moves
from ..layout import Chunk, Index, carrier, linear
from ..memory import Axis, address, axes_of, geometry
from ..values import Values

SYNC = "__syncwarp();"


class WarpValues(Values):
    """Values belong to their thread. The arena belongs to the warp."""

    BUNDLE = 1  # other warps hide the latency

    ALIGNMENT = 16
    CHECKS_CHUNKS = True

    def array(self, ctype: str, name: str, count: int, item_size: int) -> None:
        self.out.line(f"{ctype} {name}[{count}];")

    def frame(self, ctype: str, size: int) -> None:
        self.array(ctype, "frame", 1, size)


def lane_type(node: Node) -> str:
    return f"sf_{carrier(node.dtype)}"


def as_loaded(node: Node, prefix: str, text: str) -> str:
    return f"{prefix}_truth({text})" if node.dtype is BOOL else text


class Warp:
    """Writes a warp's accesses, and moves lanes between its threads.

    A barrier on each side of a store keeps the threads' accesses in program order. Lanes that no
    shuffle can move pass through `exchange`, the end of the arena.
    """

    def __init__(self, values: Values) -> None:
        self.values = values
        self.out = values.out
        self.faults: list[Location] = []
        self.exchange = 0  # bytes

    def scratch(self, node: Node) -> None:
        shape, zeroed = node.attr
        name, size = self.values.name(node), math.prod(shape) * node.dtype.size
        if node in self.values.places:
            self.values.declare(node)
        else:
            self.values.in_arena("char", name, size)
        if zeroed:
            self.out.line(f"{SYNC} sf_zero({name}, {-(-size // 4)}); {SYNC}")

    def prefetch(self, node: Node) -> None:
        """Nothing: other warps run while this one waits."""

    def dense(self, array: Node) -> str:
        *outer, (_, last) = geometry(self.values, array)
        offsets = [f"(intptr_t){self.values.name(array)}.data", *(str(s) for _, s in outer)]
        size = array.dtype.size
        return f"{last} == {size} && (({' | '.join(offsets)}) & {2 * size - 1}) == 0"

    def open(self, node: Node) -> None:
        if node.op == "store":
            self.out.line(SYNC)

    close = open

    def load(self, node: Node, chunk: Chunk) -> str:
        layout, lane = self.values.layout(node), lane_type(node)
        fill = "0" if node.op == "gather" else self.values.name(node.args[1])
        axes = self._axes(node, chunk)
        if layout.width == 1:
            text = f"sf_read<{lane}>({address(self.values, node, axes)})"
            if test := self._test(node, axes):
                text = f"{test} ? {text} : ({lane}){fill}"
        elif node.attr is Access.DIRECT and chunk.lanes == layout.width:
            text = f"sfv_read_direct<{lane}>({address(self.values, node, axes)})"
        else:
            text = f"{self._checking('read')}<{lane}>({self._row(node, axes, chunk)}, {fill})"
        return as_loaded(node, layout.prefix, text)

    def store(self, node: Node, chunk: Chunk, value: str) -> None:
        width, axes = self.values.layout(node).width, self._axes(node, chunk)
        place = address(self.values, node, axes)
        if width == 1:
            test = " && ".join(filter(None, ["sf_thread() == 0", self._test(node, axes)]))
            self.out.line(f"if ({test}) sf_write<{lane_type(node)}>({place}, {value});")
        elif node.attr is Access.DIRECT and chunk.lanes == width:
            self.out.line(f"sfv_write_direct({place}, {value});")
        else:
            self.out.line(f"{self._checking('write')}({self._row(node, axes, chunk)}, {value});")

    def atomic(self, node: Node) -> None:
        axes = axes_of(self.values, node)
        test = " && ".join(filter(None, ["sf_thread() == 0", self._test(node, axes)]))
        operands = f"{address(self.values, node, axes)}, {self.values.name(node.args[1])}"
        self.out.line(f"{SYNC} if ({test}) sf_atomic_{node.attr}<{lane_type(node)}>({operands});")
        self.out.line(SYNC)

    def _checking(self, op: str) -> str:
        """The primitive that reads or writes a row, or in terse code its outlined twin."""
        return f"sfv_{op}{'_outlined' * self.values.terse}"

    def gather(self, node: Node) -> None:
        """Checks the indices, and leaves them in `exchange` for `load`."""
        table, indices, _ = node.args
        (height, _), _ = geometry(self.values, table)
        self.faults.append(node.loc)
        self._spill([indices])
        with self.values.counting("r", indices.lanes) as row:
            self.out.line(f"const sf_i64 index = {_index(row)};")
            with self.out.block(f"if (index < -{height} || index >= {height})"):
                self.out.line(f"*fault = {{{len(self.faults)}, index, {height}}};")
                self.out.line("return 1;")

    def _axes(self, node: Node, chunk: Chunk) -> list[Axis]:
        """The axes of an access, moved to the first lane of a chunk."""
        if node.op == "gather":
            height, width = geometry(self.values, node.args[0])
            index = _index(chunk.row)
            row = f"({index} + ({index} < 0 ? {height[0]} : 0))"
            return [
                Axis(row, 1, *height),
                self._moved(Axis(self.values.index(node.args[2]), 1, *width), node, chunk),
            ]
        axes = axes_of(self.values, node)
        if node.shape:
            axes[-1] = self._moved(axes[-1], node, chunk)
        if len(node.shape) == 2:
            axes[-2] = axes[-2]._replace(start=_plus(axes[-2].start, chunk.row))
        return axes

    def _moved(self, axis: Axis, node: Node, chunk: Chunk) -> Axis:
        lanes = linear((chunk.column, self.values.layout(node).width))
        return axis._replace(start=_plus(axis.start, lanes))

    def _test(self, node: Node, axes: list[Axis]) -> str:
        if node.attr in (Access.INSIDE, Access.DIRECT):
            return ""
        return " && ".join(f"sf_inside({axis.start}, {axis.length})" for axis in axes)

    def _row(self, node: Node, axes: list[Axis], chunk: Chunk) -> str:
        *outer, last = axes
        data = address(self.values, node, outer)
        if test := self._test(node, outer):
            data = f"{test} ? {data} : nullptr"
        return f"sf_row{{{data}, {last.start}, {last.length}, {last.stride}, {chunk.lanes}}}"

    def permute(self, node: Node) -> None:
        values = self.values
        values.declare(node)
        copies, mixed = moves.sort_chunks(values, node)
        shuffles = {target: self._shuffle(node, lanes) for target, lanes in mixed.items()}
        if None in shuffles.values() or len(shuffles) > moves.MAX_SHUFFLES:
            self._through_exchange(node)
            return
        for source, pairs in copies.items():
            moves.copy_chunks(values, node, source, pairs)
        for target, text in shuffles.items():
            self.out.line(f"{values.chunk(node, target)} = {text};")

    def _shuffle(self, node: Node, lanes: list[moves.Origin]) -> str | None:
        """One lane, or a run of lanes moved down by whole pairs; None for anything else."""
        source, chunk, first = lanes[0]
        vector = self.values.chunk(source, chunk)
        if self.values.layout(node).width == 1:
            return f"{self.values.primitive('lane', source)}({vector}, {first})"
        run = lanes == [(source, chunk, first + i) for i in range(len(lanes))]
        if run and first % 2 == 0 and self.values.layout(source).width > 1:
            return f"sfv_shift({vector}, {first})"
        return None

    def _through_exchange(self, node: Node) -> None:
        values, layout, lane = self.values, self.values.layout(node), lane_type(node)
        self._spill(list(node.args))
        order = np.zeros((layout.rows, layout.per_row * layout.width), int)
        order[:, : layout.columns] = np.reshape(node.attr, (layout.rows, layout.columns))
        with self.out.block():
            values.table("sf_u32", "order", order.ravel().tolist())
            for chunk in values.each_chunk(layout):
                first = linear((chunk.row, order.shape[1]), (chunk.column, layout.width))
                if layout.width == 1:
                    text = f"sf_read<{lane}>(arena + exchange + order[{first}] * {node.dtype.size})"
                else:
                    text = f"sfv_take<{lane}>(arena + exchange, order + {first})"
                self.out.line(f"{values.at(node, chunk, layout.width)} = {text};")

    def _spill(self, sources: list[Node]) -> None:
        """Lays the lanes of the sources end to end in `exchange`."""
        start, size = 0, sources[0].dtype.size
        self.out.line(SYNC)
        for source in sources:
            layout = self.values.layout(source)
            for chunk in self.values.each_chunk(layout):
                lane = linear((chunk.row, layout.columns), (chunk.column, layout.width), (start, 1))
                value = self.values.at(source, chunk, self.values.lanes)
                stop = start + source.lanes
                row = f"sf_row{{arena + exchange, {lane}, {stop}, {size}, {chunk.lanes}}}"
                self.out.line(f"{self._checking('write')}({row}, {value});")
            start += source.lanes
        self.out.line(SYNC)
        self.exchange = max(self.exchange, start * size)

    def dot(self, node: Node) -> None:
        """Of bytes, by dp4a."""
        values, (a, b, accum) = self.values, node.args
        operands = [f"&{values.chunk(x, 0)}" for x in (a, b)] + [str(a.lanes), values.name(accum)]
        self.out.line(
            f"const sf_i32 {values.name(node)} = sfv_dot_{a.dtype.code}({', '.join(operands)});"
        )


def _index(row: Index) -> str:
    return f"sf_read<sf_i64>(arena + exchange + {linear((row, 8))})"


def _plus(start: Index, offset: Index) -> Index:
    """A sum that wraps, so that a wild index stays outside its array."""
    return f"sf_add_i64({start}, {offset})" if offset else start
