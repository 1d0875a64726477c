"""A function as C for a CPU target."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ...ir.dtypes import HALF
from ...ir.nodes import EACH, Function, Node
from ...ir.passes.balance import balance
from ...ir.passes.lower import lower
from ...targets import Target
from ..abi import KERNEL_STEP, Source, tables_of
from ..body import LONG_CHAIN, Body, latency
from ..entry import name_tables, write_instance
from ..layout import Chunk, linear
from ..memory import Memory
from ..values import Values
from ..writer import Writer

COSTS = {"lookup": 6, "mac": 2}  # of a node, if more than 1
AHEAD = 1024  # bytes between a prefetch and the access that it serves


def prelude(target: Target) -> str:
    """What comes once before the functions of a translation unit."""
    return "".join(f'#include "{name}"\n' for name in (target.header, "abi.h", "access.h"))


def generate(function: Function, target: Target, symbol: str, annotate: bool = False) -> Source:
    """The definition of `symbol`, to follow the target's prelude."""
    lowered = lower(function, target.native)
    if target.balanced:
        lowered = balance(lowered)
    out = Writer(annotate)
    values = Values(lowered, target.vector_lanes, out)
    memory = Memory(values)
    out.note(function.name)
    body = Body(lowered, values, memory)
    if lowered.results:
        directed = target.rounds_down and _only_half_macs(lowered)
        with (
            out.block(f"void {symbol}(int64_t n, char *const *operands)"),
            _rounding_down(out) if directed else contextlib.nullcontext(),
        ):
            _kernel(lowered, body, target.line_bytes)
    else:
        write_instance(lowered, body, f"int {symbol}")
    cost = _cost(lowered.body)
    return Source(out.text(), tables_of(lowered), memory.gathers, values.arena, cost)


def _cost(nodes: Sequence[Node]) -> int:
    return sum(COSTS.get(node.op, 1) for node in nodes if node.shape)


def _only_half_macs(kernel: Function) -> bool:
    work = {(node.op, node.dtype, node.shape) for node in kernel.body if node.op != "const"}
    return work == {("mac", HALF, (EACH,))}


@contextlib.contextmanager
def _rounding_down(out: Writer) -> Iterator[None]:
    """Surrounds a kernel that has no arithmetic for the change of mode to disturb."""
    out.line("#define sfv_mac_f16 sfv_mac_rounding_down_f16")
    out.line("sf_round_down(1);")
    yield
    out.line("sf_round_down(0);")
    out.line("#undef sfv_mac_f16")


def _kernel(function: Function, body: Body, line_bytes: int) -> None:
    values, out = body.values, body.out
    used = {*function.results, *(arg for node in function.body for arg in node.args)}
    params = [(i, param) for i, param in enumerate(function.params) if param in used]
    for i, param in params:
        name = values.name(param)
        if param.shape:
            out.line(f"const char *const {name}_at = operands[{i}];")
        else:
            loaded = f"{values.primitive('load', param)}(operands[{i}])"
            out.line(f"const {values.type(param)} {name} = {loaded};")
    first = name_tables(function, out, "operands", len(function.params))
    for i in range(len(function.results)):
        out.line(f"char *const out{i} = operands[{first + i}];")
    body.block([node for node in function.body if not node.shape])
    nodes = [node for node in function.body if node.shape]
    if values.lanes > 1:
        values.step *= _vectors_in_flight(values.lanes, nodes)
    layout = values.layout(function.results[0])

    def offset(chunk: Chunk, node: Node) -> str:
        return f"({linear(('i', 1), (chunk.column, layout.width))}) * {node.dtype.size}"

    unread = [param for _, param in params if param.shape]

    def read(operands: Sequence[Node]) -> None:
        """Loads the parameters among these. The later that is, the fewer registers it takes."""
        for param in [param for param in unread if param in operands]:
            unread.remove(param)
            values.declare(param)
            for chunk in values.each_chunk(layout):
                address = f"{values.name(param)}_at + {offset(chunk, param)}"
                loaded = f"{values.primitive('load', param)}({address})"
                out.line(f"{values.at(param, chunk, layout.width)} = {loaded};")

    with out.block(f"for (int64_t i = 0; i < n; i += {values.step})"):
        if values.lanes > 1 and _cost(nodes) > 1:
            # Arithmetic keeps the CPU from running far enough ahead to the next loads.
            streams = [(f"{values.name(param)}_at", param) for param in unread]
            streams += [(f"out{i}", result) for i, result in enumerate(function.results)]
            for name, node in streams:
                size = node.dtype.size
                for line in range(0, values.step * size, line_bytes):
                    out.line(f"SF_PREFETCH({name} + i * {size}, {AHEAD + line});")
        for node in nodes:
            read(node.args)
            body.block([node])
        read(function.results)
        # Every load comes before every store, so a result may take a parameter's place.
        for i, result in enumerate(function.results):
            for chunk in values.each_chunk(layout):
                store, value = values.primitive("store", result), values.at(result, chunk, 1)
                out.line(f"{store}(out{i} + {offset(chunk, result)}, {value});")


def _vectors_in_flight(lanes: int, nodes: Sequence[Node]) -> int:
    """Each half op waits on two conversions, so a kernel interleaves independent vectors.

    A long kernel takes fewer: its own values fill the registers, and it is slow to compile.
    """
    if len(nodes) <= 8 and latency(nodes) > LONG_CHAIN:
        return KERNEL_STEP // max(lanes, 8)
    return min(KERNEL_STEP // lanes, 4 if len(nodes) <= 48 else 2 if len(nodes) <= 96 else 1)
