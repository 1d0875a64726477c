"""A function as C for a CPU target."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ...ir.dtypes import BFLOAT16, FLOAT32, HALF
from ...ir.nodes import EACH, Function, Node
from ...ir.passes.balance import balance
from ...ir.passes.halves import shuffle_halves
from ...ir.passes.lower import lower
from ...targets import TargetSpec
from ..abi import KERNEL_STEP, Source, tables_of
from ..body import LONG_CHAIN, Body, latency
from ..entry import name_tables, write_instance
from ..groups import Group
from ..lanes import calls_a_function
from ..layout import linear
from ..parts import Parts
from ..values import Values
from ..writer import Writer
from .memory import Memory
from .pairs import ProgramBody
from .widths import widths_for

COSTS = {"lookup": 6, "mac": 2}  # of a node, if more than 1
CALL_COST = 32
AHEAD = 1024  # bytes between a prefetch and the access that it serves


def prelude(target: TargetSpec) -> str:
    """What comes once before the functions of a translation unit."""
    return "".join(f'#include "{name}"\n' for name in (target.header, "abi.h", "access.h"))


def generate(
    function: Function, target: TargetSpec, symbol: str, annotate: bool = False, linkage: str = ""
) -> Source:
    """The definition of `symbol`, to follow the target's prelude."""
    lowered = lower(function, target.native)
    if target.balanced:
        lowered = balance(lowered)
    if target.shuffles_halves:
        lowered = shuffle_halves(lowered)
    out = Writer(annotate)
    values = Values(lowered, widths_for(lowered, target), out)
    values.spread = max(1, values.lanes // target.lanes[FLOAT32.numpy])
    out.note(function.name)
    body: Body
    if lowered.results:
        body = _KernelBody(lowered, values, target.native, symbol)
        # The macro would not reach the functions that a long kernel calls.
        directed = target.rounds_down and not body.grouping.is_long and _only_narrow_macs(lowered)
        with (
            out.block(f"{linkage}void {symbol}(int64_t n, char *const *operands)"),
            _rounding_down(out, lowered.body[-1].dtype.code)
            if directed
            else contextlib.nullcontext(),
        ):
            _Kernel(lowered, body, target.line_bytes).write()
    else:
        body = ProgramBody(lowered, values, Memory(values, symbol, target), target.native, symbol)
        write_instance(lowered, body, f"{linkage}int {symbol}", "sf_meter *meter")
    cost = _cost([step for node in lowered.body if node.shape for step in body.steps(node)])
    return Source(out.text(), tables_of(lowered), body.faults, values.arena, cost)


def _cost(nodes: Sequence[Node]) -> int:
    return sum(CALL_COST if calls_a_function(n) else COSTS.get(n.op, 1) for n in nodes if n.shape)


def _only_narrow_macs(kernel: Function) -> bool:
    work = {(node.op, node.dtype, node.shape) for node in kernel.body if node.op != "const"}
    return any(work == {("mac", dtype, (EACH,))} for dtype in (HALF, BFLOAT16))


@contextlib.contextmanager
def _rounding_down(out: Writer, code: str) -> Iterator[None]:
    """Surrounds a kernel that has no arithmetic for the change of mode to disturb."""
    out.line(f"#define sfv_mac_{code} sfv_mac_rounding_down_{code}")
    out.line("sf_round_down(1);")
    yield
    out.line("sf_round_down(0);")
    out.line(f"#undef sfv_mac_{code}")


class _KernelBody(Body):
    def _outermost(self) -> list[list[Node]]:
        """The scalars, and then the rest."""
        nodes = self.function.body
        return [[node for node in nodes if not node.shape], [node for node in nodes if node.shape]]


class _Kernel:
    """Writes a lane-wise function: its scalars once, then one loop over the elements."""

    def __init__(self, function: Function, body: Body, line_bytes: int) -> None:
        self.function, self.body, self.line_bytes = function, body, line_bytes
        self.values, self.out = body.values, body.out
        self.unread: list[Node] = []  # array parameters that the loop has yet to load

    def write(self) -> None:
        function, values = self.function, self.values
        self._name_operands()
        scalars, nodes = self.body.grouping.outermost
        parts = self.body.cut()
        self.body.block(scalars)
        if parts:
            self._write_in_parts(parts, nodes)
            return
        if values.lanes > 1:
            spread = values.spread if any(node.dtype.size >= 4 for node in nodes) else 1
            values.step *= max(1, _vectors_in_flight(values.lanes, nodes) // spread)
        with self.out.block(f"for (int64_t i = 0; i < n; i += {values.step})"):
            if values.lanes > 1 and _cost(nodes) > 1:
                self._prefetch()
            for node in nodes:
                self._load(node.args)
                self.body.write(Group([node]))
            self._load(function.results)
            self._store()  # after every load, so that a result may take a parameter's place

    def _write_in_parts(self, parts: Parts, nodes: Sequence[Node]) -> None:
        function, arrays = self.function, [*self.unread]
        with self.out.block(f"for (int64_t i = 0; i < n; i += {self.values.step})"):
            self._load(arrays)
            parts.give(arrays)
            self.body.block(nodes)
            parts.take(node for node in dict.fromkeys(function.results) if node not in arrays)
            self._store()

    def _name_operands(self) -> None:
        """They come as parameters, then tables, then results."""
        function, values, out = self.function, self.values, self.out
        used = {*function.results, *(arg for node in function.body for arg in node.args)}
        for i, param in enumerate(function.params):
            if param in used and param.shape:
                out.line(f"const char *const {values.name(param)}_at = operands[{i}];")
                self.unread.append(param)
            elif param in used:
                loaded = f"{values.primitive('load', param)}(operands[{i}])"
                out.line(f"const {values.type(param)} {values.name(param)} = {loaded};")
        first = name_tables(function, out, "operands", len(function.params))
        for i in range(len(function.results)):
            out.line(f"char *const out{i} = operands[{first + i}];")

    def _prefetch(self) -> None:
        """Arithmetic keeps the CPU from running far enough ahead to the next loads."""
        streams = [(f"{self.values.name(param)}_at", param) for param in self.unread]
        streams += [(f"out{i}", result) for i, result in enumerate(self.function.results)]
        for name, node in streams:
            size = node.dtype.size
            for line in range(0, self.values.step * size, self.line_bytes):
                self.out.line(f"SF_PREFETCH({name} + i * {size}, {AHEAD + line}, 1);")

    def _load(self, operands: Sequence[Node]) -> None:
        """Loads the parameters among these. The later that is, the fewer registers it takes."""
        values = self.values
        for param in [param for param in self.unread if param in operands]:
            self.unread.remove(param)
            values.declare(param)
            for vector, address in self._vectors(param, f"{values.name(param)}_at"):
                self.out.line(f"{vector} = {values.primitive('load', param)}({address});")

    def _store(self) -> None:
        for i, result in enumerate(self.function.results):
            for vector, address in self._vectors(result, f"out{i}"):
                self.out.line(f"{self.values.primitive('store', result)}({address}, {vector});")

    def _vectors(self, node: Node, pointer: str) -> Iterator[tuple[str, str]]:
        """Each vector that `node` has in one trip, and its address in the array at `pointer`."""
        layout = self.values.layout(node)
        for chunk in self.values.each_chunk(layout):
            element = linear(("i", 1), (chunk.column, layout.width))
            vector = self.values.at(node, chunk, layout.width)
            yield vector, f"{pointer} + ({element}) * {node.dtype.size}"


def _vectors_in_flight(lanes: int, nodes: Sequence[Node]) -> int:
    """Each half op waits on two conversions, so a kernel interleaves independent vectors.

    A long kernel takes fewer: its own values fill the registers, and it is slow to compile.
    """
    if len(nodes) <= 8 and latency(nodes) > LONG_CHAIN:
        return KERNEL_STEP // max(lanes, 8)
    return min(KERNEL_STEP // lanes, 4 if len(nodes) <= 48 else 2 if len(nodes) <= 96 else 1)
