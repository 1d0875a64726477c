"""The statements that each thread of an instance runs."""

from __future__ import annotations

import numpy as np

from ...ir.dtypes import NDArray
from ...ir.nodes import Access, Node, walk
from ...targets import WARP, TargetSpec
from ..body import Body
from ..groups import LONG_CALL, Group, Grouping
from ..lanes import literal
from ..layout import Chunk, Index, carrier, linear
from ..memory import geometry
from .accesses import Accesses
from .arena import size_of
from .barriers import place_barriers
from .copies import find_copies
from .distribution import Distribution
from .layouts import THREAD, as_function_of_thread, lanes_held, weighted_bits
from .matrices import matrix_loads, write_matrix_load
from .mma import write_mma
from .shuffles import write_shuffles
from .values import ThreadValues, lane_type

LDMATRIX, ASYNC_COPIES = 75, 80  # the first architectures to have them
UNROLLED_WORK = 1024  # instructions of arithmetic in one trip of a loop, once it is unrolled
UNROLLED_TRIPS = 16
BYTES_IN_FLIGHT = 128  # that a thread may have asked for and not yet used


class _Grouping(Grouping):
    """An access or a constant depends on the thread, and is a statement of its own."""

    def _is_fusable(self, node: Node) -> bool:
        return node.kind.lanewise or node.op in ("var", "get", "set")

    def _statement(self, node: Node) -> int:
        if node.kind.touches_memory:
            return LONG_CALL if node.memory.op == "array" else 1
        return 1 if node.op == "mac" else super()._statement(node)

    def _once(self, node: Node) -> int:
        return 0 if node.op == "permute" else super()._once(node)


class ThreadBody(Body):
    """Writes a program that has been distributed over its threads."""

    GROUPING = _Grouping
    values: ThreadValues

    def __init__(
        self, program: Distribution, values: ThreadValues, target: TargetSpec, shared: bool
    ) -> None:
        """`shared` says whether the arena is shared memory."""
        function = program.function
        super().__init__(function, values, target.native, "sf")
        self._threads = function.warps * WARP
        self._accesses = accesses = Accesses(function, values, self._threads)
        self._matrices = matrix_loads(function) if shared and target.arch >= LDMATRIX else {}
        can_copy = shared and target.arch >= ASYNC_COPIES and not self.grouping.is_long
        self.copies = {*filter(accesses.has_long_runs, find_copies(function) if can_copy else ())}
        self._copied = {store.args[1] for store in self.copies}
        self._barriers = place_barriers(function, values.offsets, self.copies)
        self.statements.update(
            load=self._load,
            store=lambda node: (accesses.copy if node in self.copies else accesses.window)(node),
            mma=lambda node: write_mma(values, node),
            take=accesses.each_lane,
            atomic=accesses.each_lane,
            gather=self._gather,
            scratch=self._scratch,
            prefetch=lambda _: None,  # other warps run while this one waits
            permute=lambda node: write_shuffles(values, node, program.plans[node]),
            const=self._constant,
            dot=self._dot,
        )

    def write(self, group: Group) -> None:
        if group.nodes[0] in self._barriers:
            if self.copies:
                self.out.line("ptx_wait_for_copies();")
            self.out.line(f"sf_barrier<{self._threads}>();")
        super().write(group)

    def _load(self, node: Node) -> None:
        if node in self._matrices:
            down_first, aligned = self._matrices[node], self._accesses.aligned(node)
            if write_matrix_load(self.values, node, down_first, aligned):
                return
        if node not in self._copied:
            self._accesses.window(node)

    def _value(self, node: Node, chunk: Chunk, width: int) -> str:
        if node.op == "dense":
            return self._accesses.dense(node)
        return super()._value(node, chunk, width)

    def _loop(self, node: Node) -> None:
        self.out.line(f"#pragma unroll {self._unrolling(node)}")
        super()._loop(node)

    def _unrolling(self, loop: Node) -> int:
        """Enough trips to hide the wait for their loads, if nothing keeps them from overlapping."""
        work = loaded = 1
        for node in walk(loop.body):
            layout = self.values.layout(node)
            lanes = layout.rows * layout.columns
            if node.blocks or node in self._barriers or self.grouping.is_long:
                return 1
            if node.kind.touches_memory and node.memory.op == "array":
                if node.attr is Access.CHECKED and node.lanes > 1:
                    return 1
                loaded += lanes * max(node.dtype.size, 4 // layout.width)
            elif node.op == "mma" or (node.kind.lanewise and node.shape):
                work += layout.chunks if node.dtype.size == 2 else lanes
        trips = min(UNROLLED_TRIPS, (UNROLLED_WORK + UNROLLED_TRIPS) // work)
        trips = min(trips, (BYTES_IN_FLIGHT + UNROLLED_TRIPS) // loaded)
        return 1 << max(trips.bit_length() - 1, 0)

    def _scratch(self, node: Node) -> None:
        name = self.values.name(node)
        if node in self.values.places:
            self.values.declare(node)
        else:
            self.out.line(f"char *const {name} = {self.values.lasting_place(node)};")
        if node.attr[1]:
            self.out.line(f"sf_zero<{self._threads}>({name}, {size_of(node)});")

    def _gather(self, node: Node) -> None:
        """Several rows have been checked one by one."""
        if node.args[1].lanes == 1:
            (height, _), _ = geometry(self.values, node.memory)
            index = f"(sf_i64){self.values.name(node.args[1])}"
            self.faults.append(node.loc)
            with self.out.block(f"if ({index} < -{height} || {index} >= {height})"):
                self.out.line(f"*fault = {{{len(self.faults)}, {index}, {height}}};")
                self.out.line("return 1;")
        if node in self._users:
            self._accesses.window(node)

    def _constant(self, node: Node) -> None:
        """Worked out from the thread's number if it can be, and else read from a table."""
        values, name, layout = self.values, self.values.name(node), self.values.layout(node)
        rows, columns = values.over_threads(node)
        formulas = self._formulas(node) if values.unrolls(layout, 1) else None
        if not formulas:
            bits = node.constant.view(node.dtype.bits.numpy).ravel().tolist()
            values.table(f"sf_{carrier(node.dtype.bits)}", f"{name}_lanes", map(hex, bits))

        def lane(row: Index, column: Index) -> str:
            if formulas:
                return formulas[int(row) * layout.columns + int(column)]
            top = linear((rows.first(), 1), (rows.offset(row), 1))
            left = linear((columns.first(), 1), (columns.offset(column), 1))
            place = f"sf_minimum_i32(({top}) * {columns.length} + {left}, {node.lanes - 1})"
            return f"sf_load_{carrier(node.dtype)}({name}_lanes + {place})"

        values.declare(node)
        for chunk in values.each_chunk(layout):
            values.assign(
                node, chunk, [lane(chunk.row, c) for c, _ in values.lanes_of(node, chunk)]
            )

    def _formulas(self, node: Node) -> list[str] | None:
        """For each lane of a thread's tile."""
        held, lanes = lanes_held(self.values.over_threads(node), self._threads), node.constant
        formulas = [_formula(node, lanes.ravel()[places], places >= 0) for places in held.T]
        return formulas if all(formulas) else None

    def _dot(self, node: Node) -> None:
        """Of bytes, by dp4a. Integer sums wrap, so their order is free."""
        values, out, (a, b, accum) = self.values, self.out, node.args
        layout, columns, name = values.layout(a), values.over_threads(a).columns, values.name(node)

        def word(x: Node, first: int) -> str:
            lanes = []
            for column in range(first, min(first + 4, layout.columns)):
                chunk, position = layout.place(column)
                text, test = values.chunk(x, chunk), columns.is_real(column) or "true"
                lanes.append(f"{test} ? {text}{values.half(layout, position)} : 0")
            return f"sf_four_bytes({', '.join(lanes)})"

        out.line(f"sf_i32 {name} = 0;")
        instruction = f"ptx_dp4a_{'s' if a.dtype.kind == 'i' else 'u'}32"
        for first in range(0, layout.columns, 4):
            out.line(f"{name} = {instruction}({word(a, first)}, {word(b, first)}, {name});")
        for bit in (bit for bit in columns.bits if bit >= 0):
            out.line(f"{name} = sf_add_i32({name}, sf_shuffle({name}, {THREAD} ^ {1 << bit}));")
        out.line(f"{name} = sf_add_i32({name}, {values.name(accum)});")


def _formula(node: Node, lanes: NDArray, real: NDArray) -> str:
    """One lane of a constant, given for each thread; empty if it follows no simple rule."""
    known = lanes[real]
    if known.tobytes() == known[:1].tobytes() * len(known):
        return literal(known[0], node.dtype)
    small = node.dtype.is_integer and np.abs(known.astype(np.float64)).max() < 1 << 20
    if small and (found := as_function_of_thread(lanes, real)):
        return f"({lane_type(node)})({linear((weighted_bits(THREAD, found[1]), 1), (found[0], 1))})"
    return ""
