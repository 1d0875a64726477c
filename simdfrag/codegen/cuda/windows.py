"""Where a thread's share of an access lies, and the statements that move it."""

from __future__ import annotations

from collections.abc import Iterable

from ...ir.dtypes import INT64
from ...ir.nodes import Access, Node
from ..layout import Chunk, Index, linear
from ..memory import Axis, axes_of, geometry
from .layouts import AxisLayout
from .values import ThreadValues, as_loaded, lane_type

_NO_AXIS = Axis(0, 1, 1, 0)


def all_of(tests: Iterable[str]) -> str:
    """None of them is worth a branch."""
    return " & ".join(filter(None, tests)) or "true"


def index_text(index: Index) -> str:
    return f"({index + 1} - 1)" if index == INT64.lowest else str(index)


def is_inside(index: Index, length: Index) -> str:
    if isinstance(index, int) and isinstance(length, int):
        return "" if 0 <= index < length else "false"
    return f"sf_inside({index_text(index)}, {length})"


def byte_offset(terms: Iterable[tuple[Index, Index]]) -> str:
    """The sum of some indices times their strides. It wraps."""
    products = [f"(sf_u64){index_text(i)} * {stride}" for i, stride in terms if i and stride]
    return " + ".join(products) or "0"


def base_of(values: ThreadValues, memory: Node) -> str:
    return values.name(memory) + ".data" * (memory.op == "array")


def narrowed(memory: Node, offset: str) -> str:
    """32 bits reach all of an arena."""
    return f"({'sf_i64' if memory.op == 'array' else 'int'})({offset})"


class Window:
    """Declares where an access begins and where this thread's share does, and then moves that."""

    def __init__(self, values: ThreadValues, node: Node, owner: str = "", prefix: str = "") -> None:
        self._values, self._node, self.base = values, node, base_of(values, node.memory)
        self.checks = node.attr not in (Access.INSIDE, Access.DIRECT)
        self._layout = rows, columns = values.over_threads(node)
        if node.op == "gather":
            height, width = geometry(values, node.memory)
            start = values.index(node.args[2])
            axes = [Axis(0, 2, *height), Axis(start, columns.length, *width)]  # of any rows
            outer = []
        else:
            every, rank = axes_of(values, node), len(node.shape)
            outer, axes = every[: len(every) - rank], every[len(every) - rank :]
        self.axes = down, across = [_NO_AXIS, _NO_AXIS, *axes][-2:]
        origin = byte_offset((axis.start, axis.stride) for axis in (*outer, *axes))
        own = [(rows.first(), 0 if node.op == "gather" else down.stride)]
        own += [(columns.first(), across.stride)]
        own_bytes = byte_offset((f"({first})" if first else 0, stride) for first, stride in own)
        values.out.line(f"const sf_u64 {prefix}origin = {origin};")
        offset = narrowed(node.memory, f"{prefix}origin + {own_bytes}")
        self._at = f"{prefix}at"
        values.out.line(f"char *const {self._at} = {self.base} + {offset};")
        tests = [owner, *(is_inside(axis.start, axis.length) for axis in outer if self.checks)]
        self._wanted = "wanted" * any(tests)
        if self._wanted:
            values.out.line(f"const bool wanted = {all_of(tests)};")
        self._strides = [down.stride, across.stride]
        self._spans = [
            self._span("rows", down, rows) if node.op != "gather" else "",
            self._span("columns", across, columns),
        ]

    def _span(self, name: str, axis: Axis, layout: AxisLayout) -> str:
        """Declares the offsets from the thread's first that are inside, if any may not be."""
        start, length = axis.start, axis.length
        known = isinstance(start, int) and isinstance(length, int)
        if not self.checks or (known and 0 <= int(start) <= int(length) - axis.extent):
            return ""
        arguments = f"{index_text(start)}, {axis.extent}, {length}, {layout.first()}"
        self._values.out.line(f"sf_span {name} = sf_span::of({arguments});")
        return name

    def move_slowly(self) -> None:
        """Each element has an address and a test, which must not be moved out of a loop."""
        for i, name in enumerate(("pitch", "step")):
            if isinstance(self._strides[i], str):
                self._values.out.line(f"const sf_i64 {name} = sf_here({self._strides[i]});")
                self._strides[i] = name
        for name in filter(None, self._spans):
            self._values.out.line(f"{name} = {{sf_here({name}.start), sf_here({name}.stop)}};")
        self.move(1)

    def _test(self, *local: Index) -> str:
        tests = (
            f"{span}.has({axis.offset(index)})" if span else axis.is_real(index)
            for span, axis, index in zip(self._spans, self._layout, local, strict=True)
        )
        return all_of([self._wanted, *tests])

    def _place(self, row: Index, column: Index, stride: Index) -> str:
        rows, columns = self._layout
        step = rows.offset(row)
        if self._node.op == "gather":
            index = self._values.at(self._node.args[1], Chunk(row, 0, 1), 1)
            step = f"sf_from_either_end({index}, {self.axes[0].length})"
        terms = [(step, self._strides[0]), (columns.offset(column), stride)]
        offset = linear(*((i if isinstance(i, int) else f"({i})", s) for i, s in terms))
        return f"{self._at} + ({offset})" if offset else self._at

    def move(self, run: int) -> None:
        values, node, out = self._values, self._node, self._values.out
        layout, lane = values.layout(node), lane_type(node)
        operand = "0" if node.op == "gather" else values.name(node.args[1])
        for chunk in values.each_chunk(layout._replace(width=max(run, layout.width))):
            if run > 1:
                self._move_run(chunk, run, operand)
                continue
            lanes = []
            for column, half in values.lanes_of(node, chunk):
                place = self._place(chunk.row, column, self._strides[1])
                access = f"<{lane}>({self._test(chunk.row, column)}, {place}"
                if node.op == "store":
                    value = values.at(node.args[1], chunk, layout.width) + half
                    out.line(f"sf_write_if{access}, {value});")
                else:
                    lanes.append(f"sf_read_if{access}, {operand})")
            if lanes:
                values.assign(node, chunk, lanes, loaded=True)

    def copy(self, target: Window, run: int) -> None:
        values, size = self._values, self._node.dtype.size
        for row, number, _ in values.each_chunk(values.layout(self._node)._replace(width=run)):
            column = linear((number, run))
            places = ", ".join(window._place(row, column, size) for window in (target, self))
            values.out.line(f"ptx_copy_async({places}, {self._test(row, column)});")

    def _move_run(self, chunk: Chunk, run: int, operand: str) -> None:
        values, node, out = self._values, self._node, self._values.out
        column, pack = linear((chunk.column, run)), f"sf_pack<{values.type(node)}, {run // 2}>"
        place = self._place(chunk.row, column, node.dtype.size)
        access = f"<{pack}>({self._test(chunk.row, column)}, {place}"
        pairs = [
            chunk._replace(column=linear((chunk.column, run // 2), (i, 1))) for i in range(run // 2)
        ]
        if node.op == "store":
            held = ", ".join(values.at(node.args[1], pair, 2) for pair in pairs)
            out.line(f"sf_write_if{access}, {{{{{held}}}}});")
            return
        fill = ", ".join([f"{values.primitive('splat', node)}({operand})"] * len(pairs))
        with out.block():
            out.line(f"const auto run = sf_read_if{access}, {{{{{fill}}}}});")
            for i, pair in enumerate(pairs):
                out.line(
                    f"{values.at(node, pair, 2)} = {as_loaded(node, 'sfv', f'run.pair[{i}]')};"
                )
