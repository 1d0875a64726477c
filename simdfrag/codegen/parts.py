"""Cuts a long function into parts, each a C function of its own.

A compiler's time, its memory and the frame that it makes grow much faster than a function does.
Over parts of a bounded weight they grow with their number.

A value that another part uses is a field of one struct, the frame. A part works on its own copy of
one that could be in registers, and on any other where it lies. A part returns 1 to end the launch,
or the number of a `block` outside it to leave that.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ..ir.nodes import Function, Node, walk
from .abi import tables_in
from .groups import LONG_BLOCK, MAX_WEIGHT, Group, Grouping
from .lanes import is_literal, table_name, table_parameter
from .values import MAX_UNROLLED_CHUNKS, Values


@dataclass(eq=False)
class _Part:
    groups: list[Group]
    nodes: list[Node]  # with those of their blocks
    inputs: list[Node]
    exits: list[Node]  # the blocks around it that it may leave

    @property
    def is_cut(self) -> bool:
        """Whether it is one loop or branch, whose blocks only call further parts."""
        first = self.groups[0]
        return len(self.groups) == 1 and first.weight > LONG_BLOCK and bool(first.nodes[0].blocks)

    @functools.cached_property
    def changed(self) -> list[Node]:
        """The variables among its inputs that it assigns to itself."""
        assigned = {node.args[0] for node in self.nodes if node.op == "set" and not self.is_cut}
        return [*filter(assigned.__contains__, self.inputs)]


class Parts:
    """The parts of one function, and their frame.

    `context` has the parameters that each part is handed on, as C declares them.
    """

    def __init__(
        self,
        function: Function,
        values: Values,
        grouping: Grouping,
        symbol: str,
        context: Sequence[str] = (),
    ) -> None:
        self._function, self._values, self._out = function, values, values.out
        self._grouping, self._symbol, self._context = grouping, symbol, context
        self._parts: dict[int, list[_Part]] = {}  # by the id of their block
        self._shared = dict.fromkeys(function.results)
        self._written = 0
        self._open: list[_Part] = []  # being defined
        self._numbers: dict[Node, int] = {}  # of the exits
        self.cutting = True  # whether a block that is written now is one that was cut
        for block in grouping.outermost:
            self._cut(block)

    def _cut(self, block: Sequence[Node]) -> None:
        runs: list[list[Group]] = []
        weight = math.inf
        for group in self._grouping.of(block):
            weight += group.weight
            if weight > MAX_WEIGHT:
                runs.append([])
                weight = group.weight
            runs[-1].append(group)
        parts = self._parts[id(block)] = [*map(_part, runs)]
        for part in parts:
            self._shared.update(dict.fromkeys(part.inputs))
            if part.is_cut:
                for inner in part.nodes[0].blocks:
                    self._cut(inner)

    def open(self) -> None:
        """Declares the frame, and copies the scalar parameters to it."""
        values, out = self._values, self._out
        fields = [node for node in self._shared if node.op not in ("array", "scratch")]
        fields.sort(key=values.chunk_bytes, reverse=True)  # so there is no padding
        size = 0
        with out.apart():
            out.line(f"typedef struct {self._symbol}_frame {{")
            for node in fields:
                chunks, name = values.layout(node).chunks, values.name(node)
                out.line(f"    {values.type(node)} {name}{f'[{chunks}]' * (chunks > 1)};")
                size += chunks * values.chunk_bytes(node)
                if not self._is_copied(node):
                    values.places[node] = f"{values.type(node)} *const {name} = frame->{name};"
            out.line("    char end;")
            out.line(f"}} {self._symbol}_frame;")
        for node in self._shared:
            if node.op == "scratch":
                place = values.lasting_place(node)
                name = values.name(node)
                values.places[node] = f"char *const {name} = {place}; (void){name};"
        values.frame(f"{self._symbol}_frame", size + 1)
        self.give(p for p in self._function.params if p.op == "param" and not p.shape)

    def give(self, nodes: Iterable[Node]) -> None:
        """Copies to the frame those of these values that another part needs."""
        for node in nodes:
            if node in self._shared and self._is_copied(node):
                self._copy(node, "frame->{0} = {0};")

    def take(self, nodes: Iterable[Node]) -> None:
        """Declares values that another part has made."""
        for node in nodes:
            if self._is_copied(node):
                self._values.declare(node)
                self._copy(node, "{0} = frame->{0};")
            else:
                self._out.line(self._values.places[node])

    def leave(self, block: Node) -> bool:
        """Returns from the part that is being written, if the block is outside it."""
        if block not in (part := self._open[-1]).exits:
            return False
        self.give(part.changed)
        self._out.line(f"return {self._number(block)};")
        return True

    def _number(self, block: Node) -> int:
        return self._numbers.setdefault(block, len(self._numbers) + 2)

    def call(
        self, block: Sequence[Node], write: Callable[[Group], None], leave: Callable[[Node], None]
    ) -> None:
        """Defines the parts of a block, and calls them in turn."""
        out = self._out
        for part in self._parts[id(block)]:
            self._written += 1
            name, tables = f"{self._symbol}_part{self._written}", tables_in(part.nodes)
            params = [f"{self._symbol}_frame *frame", *self._context]
            names = [param.rpartition("*")[2] for param in params]
            params += (table_parameter(*table) for table in tables)
            with out.apart(), out.block(f"SF_OUTLINED int {name}({', '.join(params)})"):
                out.line(", ".join(f"(void){name}" for name in names) + ";")
                self._open.append(part)
                self._define(part, write)
                self._open.pop()
            call = f"{name}({', '.join([*names, *(table_name(*table) for table in tables)])})"
            if not part.exits:
                out.line(f"if ({call}) return 1;" if self._context else f"{call};")
                continue
            with out.block(f"switch ({call})"):
                for target in part.exits:
                    out.line(f"case {self._number(target)}:")
                    leave(target)
                out.line("case 1: return 1;")

    def _define(self, part: _Part, write: Callable[[Group], None]) -> None:
        self._values.begin_function()
        own = [node for group in part.groups for node in group.nodes]
        if part.is_cut:
            self.take(arg for arg in dict.fromkeys(own[0].args) if not is_literal(arg))
            write(part.groups[0])
        else:
            self.take(part.inputs)
            self.cutting = False
            for group in part.groups:
                write(group)
            self.cutting = True
            self.give([*part.changed, *own])
        self._out.line("return 0;")

    def _is_copied(self, node: Node) -> bool:
        most = MAX_UNROLLED_CHUNKS if node.op == "var" else 1
        return node.op not in ("array", "scratch") and self._values.layout(node).chunks <= most

    def _copy(self, node: Node, form: str) -> None:
        name, chunks = self._values.name(node), self._values.layout(node).chunks
        for chunk in range(chunks):
            self._out.line(form.format(name + f"[{chunk}]" * (chunks > 1)))


def _part(groups: list[Group]) -> _Part:
    nodes = [*walk(node for group in groups for node in group.nodes)]
    own = set(nodes)
    used = dict.fromkeys(arg for node in nodes for arg in node.args)
    outer = [arg for arg in used if not (arg in own or is_literal(arg))]
    exits = [arg for arg in outer if arg.op == "block"]
    return _Part(groups, nodes, [arg for arg in outer if arg.op != "block"], exits)
