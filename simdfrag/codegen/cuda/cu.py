"""A function as CUDA C++.

Each entry point takes one struct of 64-bit words. A lane-wise one loops over any grid it is given.
A lane-wise function's operands are its parameters, its tables and its results, a word each:

    sf_dense     n, operands                   contiguous and aligned to VECTOR_BYTES
    sf_strided   n, operands, rank, shape, then the strides of each array; innermost axis first
    sf_grid      a program's words as in csrc/abi.h, then the addresses of its fault and arenas,
                 and its first instance
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from ...ir.dtypes import DType
from ...ir.nodes import Function, Location, Node
from ...ir.passes.lower import lower
from ...ir.passes.reuse import reuse_loads
from ...ir.tensor_cores import TensorCore
from ...targets import WARP, TargetSpec
from ..abi import tables_of
from ..body import Body
from ..entry import name_tables, write_instance
from ..values import Values
from ..writer import Writer
from .accesses import usual_run
from .arena import place_scratch, size_of
from .assignment import is_outer_product
from .body import ThreadBody
from .distribution import Distribution
from .layouts import VECTOR_BYTES as VECTOR_BYTES
from .staging import stage
from .values import PAIR, ThreadValues, as_loaded, lane_type

MAX_RANK = 6  # with 64 operands, the most that fits CUDA's 4 KiB of arguments
MAX_BLOCKS = 1 << 20  # kernels loop over whatever is beyond
MAX_GRID = (1 << 31) - 1  # the most blocks of a launch
PLAIN_SHARED = 48 << 10  # the bytes of shared memory that a block may have without asking
ARENA_LIMIT = 1 << 28  # of device memory, for the instances that do not fit shared memory
BLOCK_THREADS = 256  # of a lane-wise function
BLOCK_WARPS = 4  # the most instances of one warp each that share a block
RESIDENT_THREADS = 768, 512  # with 80 registers each, and with 128 for a product of tiles
ARGUMENT_BYTES = 4096, 32764  # before sm_70, and from then on
MAX_INLINED = 300  # nodes; a longer kernel is called, not copied for each pair


class CudaSource(NamedTuple):
    """A translation unit, and what the runtime must supply to launch it."""

    text: str
    tables: list[tuple[str, DType]]
    faults: list[Location]
    arena: int  # bytes for each instance
    shared: bool  # whether the arena is dynamic shared memory
    elements: int  # that a thread of sf_dense moves at a time
    warps: int = 1  # of an instance
    units: tuple[TensorCore, ...] = ()  # that it runs on the card's own tensor cores


def generate(function: Function, target: TargetSpec, annotate: bool = False) -> CudaSource:
    """The translation unit for one architecture."""
    threads, out = function.warps * WARP, Writer(annotate)
    lowered = lower(function, target.native, functools.partial(usual_run, threads=threads))
    out.note(function.name)
    prelude = f'#include "{target.header}"\n\n'
    if lowered.results:
        kernel = Body(lowered, ThreadValues(lowered, PAIR, out), target.native, "sf")
        elements = _Kernel(lowered, kernel).write()
        return CudaSource(prelude + out.text(), tables_of(lowered), [], 0, True, elements)

    program = Distribution(stage(reuse_loads(lowered)))
    values = ThreadValues(program.function, PAIR, out)
    values.layouts, values.offsets = program.layouts, place_scratch(program.function)
    arena = max((offset + size_of(x) for x, offset in values.offsets.items()), default=0)
    shared = arena <= target.shared_bytes
    body = ThreadBody(program, values, target, shared)
    out.line("struct sf_instance {")
    words = write_instance(program.function, body, "SF_INLINE int operator()")
    out.line("};")
    if 8 * (words + 3) > (most := ARGUMENT_BYTES[target.arch >= 70]):
        raise ValueError(
            f"the arguments of {function.name} take {8 * (words + 3)} bytes, and a launch on "
            f"sm_{target.arch} has {most}; pass fewer arrays, or arrays with fewer axes"
        )
    bounds = _launch_bounds(body, arena * shared, target)
    with out.block(_entry("sf_grid", words + 3, bounds)):
        run = f"sf_run_grid<{threads}, {arena}, {'true' if shared else 'false'}>"
        out.line(f"{run}(words.at, words.at + {words}, sf_instance());")
        if body.copies:
            out.line("ptx_wait_for_copies();")
    tables = tables_of(program.function)
    units = tuple({node.attr: None for node in program.function.nodes() if node.op == "mma"})
    return CudaSource(
        prelude + out.text(), tables, body.faults, arena, shared, 2, function.warps, units
    )


def _launch_bounds(body: ThreadBody, shared: int, target: TargetSpec) -> str:
    """Asks that several blocks fit a multiprocessor, which limits a thread's registers.

    If the program then spills, backends/cuda/nvrtc.py asks for fewer.
    """
    function = body.function
    resident = RESIDENT_THREADS[any(n.op == "mma" or is_outer_product(n) for n in function.nodes())]
    warps = function.warps if function.warps > 1 else BLOCK_WARPS
    blocks = min(resident // (warps * WARP), target.shared_bytes // max(1, shared))
    return f"__launch_bounds__({warps * WARP}, {1 if body.grouping.is_long else max(1, blocks)}) "


def _entry(name: str, words: int, bounds: str = "") -> str:
    return f'extern "C" __global__ void {bounds}{name}(const sf_words<{words}> words)'


class _Array(NamedTuple):
    """An array operand of a lane-wise function."""

    node: Node
    name: str
    word: int  # of its address
    strides: int  # the first word of them


class _Kernel:
    """Writes a lane-wise function once, for a pair, and the two entry points that call it."""

    def __init__(self, function: Function, body: Body) -> None:
        self.function, self.body = function, body
        self.values: Values = body.values
        self.out = body.out
        first_result = len(function.params) + len(tables_of(function))
        self.operands = first_result + len(function.results)
        named = [(p, self.values.name(p), i) for i, p in enumerate(function.params) if p.shape]
        named += [(r, f"out{i}", first_result + i) for i, r in enumerate(function.results)]
        self.arrays = [
            _Array(node, name, 1 + operand, 2 + self.operands + (1 + i) * MAX_RANK)
            for i, (node, name, operand) in enumerate(named)
        ]
        count = len(function.results)
        self.inputs, self.results = self.arrays[:-count], self.arrays[-count:]

    def write(self) -> int:
        elements = VECTOR_BYTES // min(array.node.dtype.size for array in self.arrays)
        self._pair()
        self._dense(elements)
        self._strided()
        return elements

    def _pair(self) -> None:
        values, out, function = self.values, self.out, self.function
        params = [
            "const sf_i64 *operands",
            *(f"{values.type(a.node)} {a.name}" for a in self.inputs),
        ]
        params += [f"{values.type(a.node)} &{a.name}" for a in self.results]
        inlined = "static SF_INLINE" if len(function.body) <= MAX_INLINED else "SF_OUTLINED"
        used = {arg for node in function.body for arg in node.args}
        with out.block(f"{inlined} void sf_lanes({', '.join(params)})"):
            for i, param in enumerate(function.params):
                if not param.shape and param in used:
                    loaded = f"{values.primitive('load', param)}(operands + {i})"
                    out.line(f"const {values.type(param)} {values.name(param)} = {loaded};")
            name_tables(function, out, "(intptr_t)operands", len(function.params))
            inputs = [array.node for array in self.inputs]
            if parts := self.body.cut():
                parts.give(inputs)
            self.body.block(function.body)
            if parts:
                parts.take(node for node in dict.fromkeys(function.results) if node not in inputs)
            for result in self.results:
                out.line(f"{result.name} = {values.name(result.node)};")

    def _call(self, inputs: list[str], results: list[str]) -> None:
        loaded = (as_loaded(a.node, "sfv", x) for a, x in zip(self.inputs, inputs, strict=True))
        self.out.line(f"sf_lanes({', '.join(['words.at + 1', *loaded, *results])});")

    def _dense(self, elements: int) -> None:
        out, pairs = self.out, elements // 2

        def pack(array: _Array) -> str:
            return f"sf_pack<{self.values.type(array.node)}, {pairs}>"

        def place(array: _Array, index: str, count: int) -> str:
            return f"(char *)words.at[{array.word}] + {index} * {count * array.node.dtype.size}"

        with out.block(_entry("sf_dense", 1 + self.operands)):
            out.line(f"const sf_i64 n = words.at[0], packs = n / {elements};")
            with out.block("for (sf_i64 i = sf_grid_thread(); i < packs; i += sf_grid_threads())"):
                for a in self.inputs:
                    out.line(
                        f"const auto {a.name} = sf_read<{pack(a)}>({place(a, 'i', elements)});"
                    )
                for a in self.results:
                    out.line(f"{pack(a)} {a.name};")
                out.line("#pragma unroll")
                with out.block(f"for (int k = 0; k < {pairs}; k++)"):
                    self._call(
                        *([f"{a.name}.pair[k]" for a in s] for s in (self.inputs, self.results))
                    )
                for a in self.results:
                    out.line(f"sf_write({place(a, 'i', elements)}, {a.name});")
            out.line(f"const sf_i64 low = packs * {elements} + 2 * sf_grid_thread();")
            with out.block("if (low < n)"):
                self._two_elements(lambda array, which: place(array, which, 1))

    def _strided(self) -> None:
        out, rank = self.out, 1 + self.operands

        def place(array: _Array, which: str) -> str:
            return f"sf_element(words.at[{array.word}], words.at + {array.strides}, {which}_index)"

        with out.block(_entry("sf_strided", self.arrays[-1].strides + MAX_RANK)):
            out.line("const sf_i64 n = words.at[0];")
            loop = "for (sf_i64 low = 2 * sf_grid_thread(); low < n; low += 2 * sf_grid_threads())"
            with out.block(loop):
                out.line("sf_i64 low_index[SF_MAX_RANK], high_index[SF_MAX_RANK];")
                shape = f"words.at[{rank}], words.at + {rank + 1}"
                out.line(f"sf_unravel(low, {shape}, low_index);")
                out.line(f"sf_unravel(sf_minimum_i64(low + 1, n - 1), {shape}, high_index);")
                self._two_elements(place)

    def _two_elements(self, place: Callable[[_Array, str], str]) -> None:
        """Elements `low` and `low + 1`, packed as a pair. An odd last one stands in for both."""
        out = self.out
        out.line("const sf_i64 high = sf_minimum_i64(low + 1, n - 1);")
        for a in self.results:
            out.line(f"{self.values.type(a.node)} {a.name};")
        for a in self.inputs:
            lanes = ", ".join(
                f"sf_read<{lane_type(a.node)}>({place(a, w)})" for w in ("low", "high")
            )
            out.line(f"const auto {a.name} = {self.values.type(a.node)}::of({lanes});")
        self._call([a.name for a in self.inputs], [a.name for a in self.results])
        for a in self.results:
            out.line(f"sf_write({place(a, 'low')}, {a.name}.low());")
            out.line(f"if (high != low) sf_write({place(a, 'high')}, {a.name}.high());")
