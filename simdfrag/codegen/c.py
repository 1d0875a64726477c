"""A function as C for a CPU target."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir.lower import lower
from ..ir.nodes import Function, Node
from .abi import KERNEL_STEP, Source, tables_of
from .body import Body
from .entry import name_tables, write_instance
from .layout import Chunk, linear
from .memory import Memory
from .values import Values
from .writer import Writer


@dataclass(frozen=True)
class Dialect:
    """What the generator needs to know of a CPU target."""

    header: str
    lanes: int

    def prelude(self) -> str:
        return "".join(f'#include "{name}"\n' for name in (self.header, "abi.h", "access.h"))


def generate(function: Function, dialect: Dialect, symbol: str, annotate: bool = False) -> Source:
    """The definition of `symbol`, to follow the dialect's prelude."""
    lowered = lower(function)
    out = Writer(annotate)
    values = Values(lowered, dialect.lanes, out)
    memory = Memory(values)
    out.note(function.name)
    body = Body(lowered, values, memory)
    if lowered.results:
        _kernel(lowered, body, symbol)
    else:
        write_instance(lowered, body, f"int {symbol}")
    cost = sum(bool(node.shape) for node in lowered.body)
    return Source(out.text(), tables_of(lowered), memory.gathers, values.arena, cost)


def _kernel(function: Function, body: Body, symbol: str) -> None:
    values, out = body.values, body.out
    used = {*function.results, *(arg for node in function.body for arg in node.args)}
    params = [(i, param) for i, param in enumerate(function.params) if param in used]
    with out.block(f"void {symbol}(int64_t n, char *const *operands)"):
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
            values.step *= _vectors_in_flight(values.lanes, len(nodes))
        layout = values.layout(function.results[0])

        def offset(chunk: Chunk, node: Node) -> str:
            return f"({linear(('i', 1), (chunk.column, layout.width))}) * {node.dtype.size}"

        with out.block(f"for (int64_t i = 0; i < n; i += {values.step})"):
            for param in (param for _, param in params if param.shape):
                values.declare(param)
                for chunk in values.each_chunk(layout):
                    address = f"{values.name(param)}_at + {offset(chunk, param)}"
                    loaded = f"{values.primitive('load', param)}({address})"
                    out.line(f"{values.at(param, chunk, layout.width)} = {loaded};")
            for node in nodes:
                body.block([node])
            # Every load comes before every store, so a result may take a parameter's place.
            for i, result in enumerate(function.results):
                for chunk in values.each_chunk(layout):
                    store, value = values.primitive("store", result), values.at(result, chunk, 1)
                    out.line(f"{store}(out{i} + {offset(chunk, result)}, {value});")


def _vectors_in_flight(lanes: int, nodes: int) -> int:
    """Each half op waits on two conversions, so a kernel interleaves independent vectors.

    A long kernel takes fewer: its own values fill the registers, and it is slow to compile.
    """
    return min(KERNEL_STEP // lanes, 4 if nodes <= 24 else 2 if nodes <= 96 else 1)
