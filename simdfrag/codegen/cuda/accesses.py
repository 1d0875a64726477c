"""A thread's share of each load and store.

It moves runs of up to 16 bytes with one instruction each. For scratch their alignment is worked out
here. For an array it is tested as the program runs, once for all threads, unless the access is
direct; where the test fails, elements move one by one.
"""

from __future__ import annotations

from collections.abc import Callable

from ...ir.dtypes import INT64
from ...ir.nodes import Access, Function, Node
from ..memory import geometry
from .layouts import THREAD, VECTOR_BYTES, coalesced
from .values import ThreadValues, lane_type
from .windows import Window, all_of, base_of, byte_offset, index_text, is_inside, narrowed


def usual_run(access: Node, threads: int) -> int:
    """The elements that a direct access to an array is aligned to."""
    return coalesced(access.shape, access.dtype.size, threads).columns.run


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
            window = Window(values, node, self._owner(node))
            run, test = self._run(node, window)
            self._either(test, lambda: window.move(run), window.move_slowly)

    def _either(self, test: str, fast: Callable[[], None], slow: Callable[[], None]) -> None:
        if not test:
            fast()
            return
        with self._out.block(f"if ({test})"):
            fast()
        with self._out.block("else"):
            slow()

    def aligned(self, access: Node) -> int:
        """A number of elements that its first column is a multiple of."""
        return self._factors.get(access.args[-1], 1)

    def has_long_runs(self, store: Node) -> bool:
        """Whether a store to scratch is all in runs of 16 bytes, and no thread's share is idle."""
        layout = self._values.over_threads(store)
        is_idle = self._owner(store) or any(axis.is_real(axis.held - 1) for axis in layout)
        return not is_idle and self._scratch_run(store) * store.dtype.size == VECTOR_BYTES

    def copy(self, store: Node) -> None:
        """A `load` of an array and the `store` of it, as one asynchronous copy."""
        values, load = self._values, store.args[1]
        run = VECTOR_BYTES // store.dtype.size

        def slowly() -> None:
            values.declare(load)
            source.move_slowly()
            target.move(run)

        with self._out.block():
            source, target = Window(values, load), Window(values, store, prefix="to_")
            self._either(self._run(load, source)[1], lambda: source.copy(target, run), slowly)

    def _longest_run(self, node: Node) -> int:
        return min(self._values.over_threads(node).columns.run, VECTOR_BYTES // node.dtype.size)

    def _scratch_run(self, node: Node) -> int:
        if (run := self._longest_run(node)) == 1:
            return run
        shape = node.memory.attr[0]
        if len(shape) > 1 or node.attr is Access.CHECKED:
            run = min(run, shape[-1] & -shape[-1])
        return min(run, self.aligned(node))

    def _run(self, node: Node, window: Window) -> tuple[int, str]:
        """How many elements to move at once, and on what condition."""
        if node.memory.op == "scratch":
            return self._scratch_run(node), ""
        size, run, (rows, columns) = node.dtype.size, self._longest_run(node), window.axes
        if run == 1:
            return run, ""
        if node.attr is Access.DIRECT and run <= usual_run(node, self._threads):
            return run, ""
        origin = f"((intptr_t){window.base} + origin)"
        pitch = f" | {rows.stride}" * (rows.extent > 1)
        tests = [f"({columns.stride} == {size})", f"!(({origin}{pitch}) & {run * size - 1})"]
        if window.checks:
            span = f"{index_text(columns.start)}, {columns.extent}, {columns.length}"
            tests.append(f"sf_whole_runs({span}, {run})")
        return run, all_of(tests)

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
                    tests += map(is_inside, index, lengths)
                offset = narrowed(memory, byte_offset(zip(index, strides, strict=True)))
                place, test = f"{base_of(values, memory)} + {offset}", all_of(tests)
                if node.op == "take":
                    lanes.append(f"sf_read_if<{lane_type(node)}>({test}, {place}, {value})")
                else:
                    atomic = f"sf_atomic_{node.attr}<{lane_type(operand)}>"
                    self._out.line(f"if ({test}) {atomic}({place}, {value});")
            if lanes:
                values.assign(node, chunk, lanes, loaded=True)
