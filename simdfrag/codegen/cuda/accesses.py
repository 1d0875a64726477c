"""A thread's share of each load and store.

It moves runs of up to 16 bytes with one instruction each. For scratch their alignment is worked out
here. For an array it is tested as the program runs, once for all threads, unless the access is
direct; where the test fails, elements move one by one.
"""

from __future__ import annotations

from collections.abc import Iterable

from ...ir.dtypes import INT64
from ...ir.nodes import Access, Function, Node
from ..layout import Chunk, Index, linear
from ..memory import Axis, axes_of, geometry
from .layouts import THREAD, VECTOR_BYTES, AxisLayout, coalesced
from .values import ThreadValues, as_loaded, lane_type

_NO_AXIS = Axis(0, 1, 1, 0)


def usual_run(access: Node, threads: int) -> int:
    """The elements that a direct access to an array is aligned to."""
    return coalesced(access.shape, access.dtype.size, threads).columns.run


def _all(tests: Iterable[str]) -> str:
    """None of them is worth a branch."""
    return " & ".join(filter(None, tests)) or "true"


def _text(index: Index) -> str:
    return f"({index + 1} - 1)" if index == INT64.lowest else str(index)


def _inside(index: Index, length: Index) -> str:
    if isinstance(index, int) and isinstance(length, int):
        return "" if 0 <= index < length else "false"
    return f"sf_inside({_text(index)}, {length})"


def _bytes(terms: Iterable[tuple[Index, Index]]) -> str:
    """The sum of some indices times their strides. It wraps."""
    products = [f"(sf_u64){_text(i)} * {stride}" for i, stride in terms if i and stride]
    return " + ".join(products) or "0"


def _known_factors(function: Function) -> dict[Node, int]:
    """For each int64 scalar a power of two that divides it, up to the longest run."""
    factors: dict[Node, int] = {}
    for node in function.nodes():
        if node.dtype is not INT64 or node.shape:
            continue
        known, factor = [factors.get(arg, 1) for arg in node.args], 1
        if node.op == "const":
            factor = int(node.constant) & -int(node.constant) or VECTOR_BYTES
        elif node.op in ("add", "subtract", "minimum", "maximum", "where"):
            factor = min(known[-2:])
        elif node.op == "multiply":
            factor = known[0] * known[1]
        factors[node] = min(factor, VECTOR_BYTES)
    return factors


class Accesses:
    """Writes the nodes that read and write memory."""

    def __init__(self, function: Function, values: ThreadValues, threads: int) -> None:
        self._values, self._out, self._threads = values, values.out, threads
        self._factors = _known_factors(function)

    def dense(self, node: Node) -> str:
        *outer, (_, last) = geometry(self._values, node.memory)
        offsets = [f"(intptr_t){self._values.name(node.memory)}.data", *(str(s) for _, s in outer)]
        size = node.memory.dtype.size
        return f"{last} == {size} && (({' | '.join(offsets)}) & {node.attr * size - 1}) == 0"

    def window(self, node: Node) -> None:
        """A `load`, a `store` or a `gather`."""
        values, out = self._values, self._out
        if node.kind.gives_value:
            values.declare(node)
        with out.block():
            window = _Window(values, node, self._owner(node))
            run, test = self._run(node, window)
            if not test:
                window.move(run)
                return
            with out.block(f"if ({test})"):
                window.move(run)
            with out.block("else"):
                window.keep_here()
                window.move(1)

    def _run(self, node: Node, window: _Window) -> tuple[int, str]:
        """How many elements to move at once, and on what condition."""
        size, memory, (rows, columns) = node.dtype.size, node.memory, window.axes
        run = min(self._values.over_threads(node).columns.run, VECTOR_BYTES // size)
        if run == 1:
            return run, ""
        if memory.op == "scratch":
            width = memory.attr[0][-1]
            whole = len(memory.attr[0]) > 1 or window.checks
            return min(
                run, self._factors.get(node.args[-1], 1), width & -width if whole else run
            ), ""
        if node.attr is Access.DIRECT and run <= usual_run(node, self._threads):
            return run, ""
        origin = f"((intptr_t){window.base} + origin)"
        pitch = f" | {rows.stride}" * (rows.extent > 1)
        tests = [f"({columns.stride} == {size})", f"!(({origin}{pitch}) & {run * size - 1})"]
        if window.checks:
            span = f"{_text(columns.start)}, {columns.extent}, {columns.length}"
            tests.append(f"sf_whole_runs({span}, {run})")
        return run, _all(tests)

    def _owner(self, node: Node) -> str:
        """Of the threads that hold copies of a lane, only the first writes it."""
        copies = self._threads - 1 & ~self._values.over_threads(node).used
        return f"!({THREAD} & {copies})" if copies and node.kind.writes else ""

    def each_lane(self, node: Node) -> None:
        """A `take` or an `atomic`, in which each lane has an index of its own."""
        values, (memory, operand, *indices) = self._values, node.args
        layout, (rows, columns) = values.layout(node), values.over_threads(node)
        lengths, strides = zip(*geometry(values, memory), strict=True) if indices else ((), ())
        if node.op == "take":
            values.declare(node)
        for chunk in values.each_chunk(layout):
            lanes = []
            for column, half in values.lanes_of(node, chunk):
                value, *index = (values.at(x, chunk, layout.width) + half for x in node.args[1:])
                tests = [self._owner(node), rows.is_real(chunk.row), columns.is_real(column)]
                if node.attr is not Access.INSIDE:
                    tests += map(_inside, index, lengths)
                offset = _narrowed(memory, _bytes(zip(index, strides, strict=True)))
                place, test = f"{_base(values, memory)} + {offset}", _all(tests)
                if node.op == "take":
                    lanes.append(f"sf_read_if<{lane_type(node)}>({test}, {place}, {value})")
                else:
                    atomic = f"sf_atomic_{node.attr}<{lane_type(operand)}>"
                    self._out.line(f"if ({test}) {atomic}({place}, {value});")
            if lanes:
                values.assign(node, chunk, lanes, loaded=True)


def _base(values: ThreadValues, memory: Node) -> str:
    return values.name(memory) + ".data" * (memory.op == "array")


def _narrowed(memory: Node, offset: str) -> str:
    """32 bits reach all of an arena."""
    return f"({'sf_i64' if memory.op == 'array' else 'int'})({offset})"


class _Window:
    """Declares where an access begins and where this thread's share does, and then moves that."""

    def __init__(self, values: ThreadValues, node: Node, owner: str) -> None:
        self._values, self._node, self.base = values, node, _base(values, node.memory)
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
        origin = _bytes((axis.start, axis.stride) for axis in (*outer, *axes))
        own = [(rows.first(), 0 if node.op == "gather" else down.stride)]
        own += [(columns.first(), across.stride)]
        own_bytes = _bytes((f"({first})" if first else 0, stride) for first, stride in own)
        values.out.line(f"const sf_u64 origin = {origin};")
        offset = _narrowed(node.memory, f"origin + {own_bytes}")
        values.out.line(f"char *const at = {self.base} + {offset};")
        tests = [owner, *(_inside(axis.start, axis.length) for axis in outer if self.checks)]
        self._wanted = "wanted" * any(tests)
        if self._wanted:
            values.out.line(f"const bool wanted = {_all(tests)};")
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
        arguments = f"{_text(start)}, {axis.extent}, {length}, {layout.first()}"
        self._values.out.line(f"sf_span {name} = sf_span::of({arguments});")
        return name

    def keep_here(self) -> None:
        """Each element has an address and a test, which must not be moved out of a loop."""
        for i, name in enumerate(("pitch", "step")):
            if isinstance(self._strides[i], str):
                self._values.out.line(f"const sf_i64 {name} = sf_here({self._strides[i]});")
                self._strides[i] = name
        for name in filter(None, self._spans):
            self._values.out.line(f"{name} = {{sf_here({name}.start), sf_here({name}.stop)}};")

    def _test(self, *local: Index) -> str:
        tests = (
            f"{span}.has({axis.offset(index)})" if span else axis.is_real(index)
            for span, axis, index in zip(self._spans, self._layout, local, strict=True)
        )
        return _all([self._wanted, *tests])

    def _place(self, row: Index, column: Index, stride: Index) -> str:
        rows, columns = self._layout
        step = rows.offset(row)
        if self._node.op == "gather":
            index = self._values.at(self._node.args[1], Chunk(row, 0, 1), 1)
            step = f"sf_from_either_end({index}, {self.axes[0].length})"
        terms = [(step, self._strides[0]), (columns.offset(column), stride)]
        offset = linear(*((i if isinstance(i, int) else f"({i})", s) for i, s in terms))
        return f"at + ({offset})" if offset else "at"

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
