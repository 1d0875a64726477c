"""Loads, stores and gathers on a CPU.

An access first settles on an address and a row pitch: the array's own if the lanes are inside and
contiguous, or else a buffer's (csrc/access.h). Its chunks then need no checks. A target with masks
also uses the array itself where the access runs over its far edges. In terse code a routine does
the settling, and like accesses share it.
"""

from __future__ import annotations

import math
from collections.abc import Hashable

from ...ir.nodes import Access, Location, Node, rows_and_columns
from ...targets import TargetSpec
from ..layout import Chunk, Index, carrier, linear
from ..memory import Axis, address, axes_of, geometry
from ..values import Values
from . import moves


class Memory:
    """Writes the parts of each access that come before, in and after the loop over its chunks."""

    def __init__(self, values: Values, symbol: str, target: TargetSpec) -> None:
        self.values, self._target, self._masks = values, target, target.masks
        self.out = values.out
        self.faults: list[Location] = []
        self._symbol = symbol
        self._pitch: dict[Node, Index] = {}
        self._routines: dict[Hashable, str] = {}

    def scratch(self, node: Node) -> None:
        shape, zeroed = node.attr
        name, size = self.values.name(node), math.prod(shape) * node.dtype.size
        if node in self.values.places:
            self.values.declare(node)
        else:
            self.values.array("char", name, size, 1)
        if zeroed:
            self.out.line(f"memset({name}, 0, {size});")

    def dense(self, array: Node) -> str:
        return f"{geometry(self.values, array)[-1][1]} == {array.dtype.size}"

    def open(self, node: Node) -> None:
        if node.lanes == 1:
            return
        name, axes = self.values.name(node), axes_of(self.values, node)
        if not self._test(node, axes):
            self.out.line(f"char *const {name}_at = {address(self.values, node, axes)};")
            self._pitch[node] = axes[-2].stride if len(node.shape) == 2 else 0
            return
        self._buffer(f"{name}_buffer", node)
        self._pitch[node] = f"{name}_pitch"
        if not self.values.terse:
            self._settle(node)
            return
        self.out.line(f"const sf_window {name}_window = {self._call('open', node)};")
        self.out.line(f"char *const {name}_at = {name}_window.at;")
        self._pitch[node] = f"{name}_window.pitch"

    def _settle(self, node: Node) -> None:
        """Chooses between the array and the buffer, and fills the buffer for a load."""
        name, axes = self.values.name(node), axes_of(self.values, node)
        direct = address(self.values, node, axes)
        self.out.line(f"const int {name}_direct = SF_LIKELY({self._test(node, axes)});")
        self.out.line(f"char *const {name}_at = {name}_direct ? {direct} : {name}_buffer;")
        rows, columns = rows_and_columns(node.shape)
        if rows > 1:
            pitch, dense = axes[-2].stride, columns * node.dtype.size
            self.out.line(f"const int64_t {name}_pitch = {name}_direct ? {pitch} : {dense};")
        if self._is_clipped(node):
            for what, axis in zip(("columns", "rows"), self._clipped(node, axes), strict=False):
                count = f"{name}_direct ? {axis.length} - {axis.start} : {axis.extent}"
                self.out.line(f"const int64_t {name}_{what} = {count};")
        if node.op == "load":
            self._detour(node, axes, "sf_stage", self._fill_bits(node))

    def close(self, node: Node) -> None:
        axes = axes_of(self.values, node)
        if node.op != "store" or node.lanes == 1 or not self._test(node, axes):
            return
        if self.values.terse:
            self.out.line(f"{self._call('close', node)};")
        else:
            self._detour(node, axes, "sf_transfer", "1")

    def _call(self, stage: str, node: Node) -> str:
        """A call of the routine that opens or closes every access like this one."""
        key = stage, node.op, node.memory, node.shape, node.attr
        if key not in self._routines:
            self._routines[key] = f"{self._symbol}_{stage}_{node.op}{len(self._routines)}"
            self._define(stage, node, self._routines[key])
        name = self.values.name
        memory = "words" if node.memory.op == "array" else name(node.memory)
        operands = [memory, f"{name(node)}_buffer", *map(name, _scalar_operands(node))]
        return f"{self._routines[key]}({', '.join(operands)})"

    def _define(self, stage: str, like: Node, routine: str) -> None:
        memory, out = like.memory, self.out
        scalars = [Node("param", (), x.dtype, (), None, like.loc) for x in _scalar_operands(like)]
        args = (*like.args[: -len(scalars)], *scalars)
        node = Node(like.op, args, like.dtype, like.shape, like.attr, like.loc)
        values = self.values.with_names({node: "v", **{x: f"x{i}" for i, x in enumerate(scalars)}})
        params = [
            "const int64_t *words" if memory.op == "array" else f"char *{values.name(memory)}"
        ]
        params += ["char *v_buffer", *(f"{values.type(x)} {values.name(x)}" for x in scalars)]
        result = "sf_window" if stage == "open" else "void"
        with out.apart(), out.block(f"SF_OUTLINED {result} {routine}({', '.join(params)})"):
            if memory.op == "array":
                values.declare(memory)
            inner, axes = Memory(values, routine, self._target), axes_of(values, node)
            if stage == "open":
                inner._settle(node)
                tall = rows_and_columns(node.shape)[0] > 1
                out.line(f"return (sf_window){{v_at, {'v_pitch' if tall else 0}}};")
            else:
                out.line(f"const int v_direct = {inner._test(node, axes)};")
                inner._detour(node, axes, "sf_transfer", "1")

    def load(self, node: Node, chunk: Chunk) -> str:
        if node.lanes > 1 or node.op == "gather":
            return self._move("load", node, chunk)
        axes = axes_of(self.values, node)
        text = f"{self.values.primitive('load', node)}({address(self.values, node, axes)})"
        test = self._test(node, axes)
        return f"{test} ? {text} : {self.values.name(node.args[1])}" if test else text

    def reload(self, load: Node, view: Node, chunk: Chunk) -> str:
        """A chunk of `view`, whose rows have the bytes of those of a direct load."""
        size = self.values.layout(view).width * view.dtype.size
        offset = linear((chunk.row, self._pitch[load]), (chunk.column, size))
        return f"{self.values.primitive('load', view)}({self.values.name(load)}_at + {offset})"

    def store(self, node: Node, chunk: Chunk, value: str) -> None:
        if node.lanes > 1:
            self.out.line(f"{self._move('store', node, chunk, value)};")
            return
        axes = axes_of(self.values, node)
        text = (
            f"{self.values.primitive('store', node)}({address(self.values, node, axes)}, {value})"
        )
        test = self._test(node, axes)
        self.out.line(f"if ({test}) {text};" if test else f"{text};")

    def atomic(self, node: Node) -> None:
        axes = axes_of(self.values, node)
        test, place = " && ".join(map(_inside, axes)), address(self.values, node, axes)
        operands = f"{node.dtype.code}, {place}, {self.values.name(node.args[1])}"
        self.out.line(f"{f'if ({test}) ' * bool(test)}sf_atomic_{node.attr}({operands});")

    def gather(self, node: Node) -> None:
        """Fills a buffer with the rows, or returns a fault. `load` then reads its chunks."""
        table, indices, start = node.args
        values, name, size = self.values, self.values.name(node), node.dtype.size
        count, columns = rows_and_columns(node.shape)
        height, width = geometry(values, table)
        self.faults.append(node.loc)
        self._pitch[node] = columns * size
        self._buffer(f"{name}_at", node)
        with self.out.block():
            values.array("sf_i64", "indices", count + values.lanes, 8)
            moves.spill(values, indices, "indices")
            self._spans(Axis(0, count, *height), Axis(values.name(start), columns, *width))
            operands = f"{name}_at, {address(values, node, [])}, indices, spans"
            self.out.line(f"const int64_t *const bad = sf_gather({operands}, {size});")
            with self.out.block("if (bad)"):
                self.out.line(f"*fault = (sf_fault){{{len(self.faults)}, *bad, {height[0]}}};")
                self.out.line("return 1;")

    def prefetch(self, node: Node) -> None:
        """The offset is unsigned, so that no index can overflow it."""
        memory, *index = node.args
        strides = (stride for _, stride in geometry(self.values, memory))
        pairs = zip(map(self.values.name, index), strides, strict=True)
        offset = " + ".join(f"(uintptr_t){i} * {stride}" for i, stride in pairs)
        (count, level), base = node.attr, address(self.values, node, [])
        for line in range(0, count * node.dtype.size, self._target.line_bytes):
            self.out.line(f"SF_PREFETCH({base}, {offset or 0} + {line}, {level});")

    def _buffer(self, name: str, node: Node) -> None:
        """Room for its lanes. A masked access names a whole vector, which compilers want inside."""
        spare = self.values.lanes * self._masks
        self.values.array("char", name, (node.lanes + spare) * node.dtype.size, 1)

    def _test(self, node: Node, axes: list[Axis]) -> str:
        """The condition under which the array can be used directly; empty if it always can."""
        tests = [*map(_inside, axes)] if node.attr is Access.CHECKED else []
        if self._is_clipped(node):  # the first element must be inside
            tests = [_inside(axis._replace(extent=1)) for axis in axes]
        if node.attr is not Access.DIRECT and node.memory.op == "array":
            tests += [
                f"{last.stride} == {node.dtype.size}" for last in axes[-1:] if last.extent > 1
            ]
        return " && ".join(tests)

    def _is_clipped(self, node: Node) -> bool:
        """Whether masks keep an access from the far edges. Not in scratch: that is often read
        just after it is written, and a masked store must reach the cache first.
        """
        checked = node.kind.access and node.attr is Access.CHECKED and node.memory.op == "array"
        wide = self.values.layout(node).width > 1
        return self._masks and checked and wide and not self.values.terse

    def _clipped(self, node: Node, axes: list[Axis]) -> list[Axis]:
        """The axis of the columns, and that of the rows if there are several."""
        return axes[::-1][: 1 + (self.values.layout(node).rows > 1)]

    def _fill_bits(self, load: Node) -> str:
        fill = self.values.name(load.args[1])
        return f"sf_bits_{load.dtype.code}({fill})" if carrier(load.dtype)[0] == "f" else fill

    def _detour(self, node: Node, axes: list[Axis], helper: str, last: str) -> None:
        outer, inner = axes[: -len(node.shape)], axes[-len(node.shape) :]
        plane = address(self.values, node, outer)
        if outer:
            plane = f"{' && '.join(map(_inside, outer))} ? {plane} : NULL"
        name = self.values.name(node)
        with self.out.block(f"if (!{name}_direct)"):
            self._spans(*[Axis(0, 1, 1, 0), *inner][-2:])
            self.out.line(f"{helper}({name}_buffer, {plane}, spans, {node.dtype.size}, {last});")

    def _spans(self, *axes: Axis) -> None:
        spans = (f"{{{axis.start}, {axis.extent}, {axis.length}, {axis.stride}}}" for axis in axes)
        self.out.line(f"const sf_span spans[2] = {{{', '.join(spans)}}};")

    def _move(self, op: str, node: Node, chunk: Chunk, *value: str) -> str:
        width = self.values.layout(node).width
        offset = linear((chunk.row, self._pitch[node]), (chunk.column, width * node.dtype.size))
        operands = [f"{self.values.name(node)}_at + {offset}", *value]
        partial = self._masks and chunk.lanes < width and node.memory.op == "array"
        if self._is_clipped(node) or partial:
            return self._masked(node, chunk, *operands)
        if chunk.lanes < width:
            op, operands = f"{op}_part", [*operands, str(chunk.lanes)]
        return f"{self.values.primitive(op, node)}({', '.join(operands)})"

    def _masked(self, node: Node, chunk: Chunk, place: str, value: str = "") -> str:
        """A store of `value`, or else a load. The primitives take only unsigned lanes."""
        prefix, mask = self.values.layout(node).prefix, self._mask(node, chunk)
        bits, own = f"u{8 * node.dtype.size}", carrier(node.dtype)
        to_bits, from_bits = (
            ("bytes_of", "mask_of") if own == "b" else (f"bits_{own}", f"view_{own}")
        )
        if value:
            return f"{prefix}_store_masked_{bits}({place}, {prefix}_{to_bits}({value}), {mask})"
        fill = f"{prefix}_splat_{bits}({self._fill_bits(node) if self._is_clipped(node) else 0})"
        return f"{prefix}_{from_bits}({prefix}_load_masked_{bits}({place}, {mask}, {fill}))"

    def _mask(self, node: Node, chunk: Chunk) -> str:
        """The lanes of a chunk that belong to the value, and are inside the array."""
        name, layout = self.values.name(node), self.values.layout(node)
        own = hex((1 << chunk.lanes) - 1)
        if not self._is_clipped(node):
            return own
        if isinstance(chunk.column, int):  # neighbouring chunks share one word
            words, shift = divmod(chunk.column * layout.width, 64)
            mask = f"sf_first_lanes({name}_columns - {64 * words}) >> {shift}"
        else:
            mask = f"sf_first_lanes({name}_columns - {chunk.column} * {layout.width})"
        if chunk.lanes < layout.width:
            mask = f"({mask}) & {own}"
        return f"({mask}) & -(sf_u64)({chunk.row} < {name}_rows)" if chunk.row != 0 else mask


def _scalar_operands(access: Node) -> tuple[Node, ...]:
    """Its index, and before that a load's fill."""
    return access.args[1 if access.op == "load" else 2 :]


def _inside(axis: Axis) -> str:
    return f"sf_inside({axis.start}, {axis.extent}, {axis.length})"
