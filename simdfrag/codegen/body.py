"""The statements of a function.

Where a group of fused nodes is a long chain of dependent steps, a few chunks go through it side by
side: a CPU does not look far enough ahead to overlap them by itself.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from ..ir.dtypes import HALF
from ..ir.eval.interpreter import ASSERTED
from ..ir.kinds import no_rule
from ..ir.nodes import Function, Location, Node, is_endless
from ..ir.ops import OPS, Native
from ..ir.passes.lower import expansion, is_expanded
from .abi import tables_of
from .groups import Group, Grouping
from .lanes import expression, is_literal, table_name, table_parameter
from .layout import Chunk
from .parts import Parts
from .values import Values

LONG_CHAIN = 6  # dependent instructions


class Body:
    """Writes blocks of lowered nodes. A subclass adds memory and the moving of lanes."""

    GROUPING = Grouping

    def __init__(self, function: Function, values: Values, native: Native, symbol: str) -> None:
        self.function, self.native, self.symbol = function, native, symbol
        self.values = values
        self.faults: list[Location] = []
        self.out = values.out
        self.statements: dict[str, Callable[[Node], None]] = {
            "loop": self._loop,
            "if": self._if,
            "block": self._block,
            "leave": lambda node: self._leave(node.args[0]),
            "assert": self._assert,
        }
        self.grouping = self.GROUPING(self._outermost(), values)
        self.parts: Parts | None = None
        self._left: set[Node] = set()  # the blocks that need a label
        self._routines: dict[Hashable, str] = {}
        self._users: dict[Node, list[Node]] = {}
        for node in function.nodes():
            for arg in node.args:
                self._users.setdefault(arg, []).append(node)

    def _outermost(self) -> list[list[Node]]:
        """The blocks that the function's own nodes are written in."""
        return [self.function.body]

    def cut(self, context: Sequence[str] = ()) -> Parts | None:
        """If the function is long, declares its frame and gives the parts that it will be in."""
        if self.grouping.is_long:
            self.parts = Parts(self.function, self.values, self.grouping, self.symbol, context)
            self.parts.open()
        return self.parts

    def block(self, nodes: Sequence[Node], counter: Node | None = None) -> None:
        """Writes the function's body, or a block of one of its nodes."""
        if self.parts and self.parts.cutting:
            self.parts.give([counter] if counter else [])
            self.parts.call(nodes, self.write, self._leave)
        else:
            for group in self.grouping.of(nodes):
                self.write(group)

    def write(self, group: Group) -> None:
        first = group.nodes[0]
        with self.values.written(group.terse):
            if is_literal(first):
                return
            if first.op in self.statements:
                self.out.origin(first.loc)
                self.statements[first.op](first)
            else:
                self._fuse(group.nodes, group.statements, group.terse)

    def _fuse(self, group: list[Node], size: int, terse: bool) -> None:
        values, layout, members = self.values, self.values.layout(group[0]), set(group)
        for node in group:
            outlives = any(user not in members for user in self._users.get(node, ()))
            outlives |= node in self.function.results
            if node.op == "var" or (outlives and layout.chunks > 1):
                values.declare(node)
            else:
                values.local.add(node)
            self._prepare(node)
        called = {node for node in group if is_expanded(node, self.native)}
        called.update(filter(self.grouping.is_heavy, group if terse else ()))
        for bundle in values.each_bundle(layout, size, latency(group) > LONG_CHAIN):
            for node in group:
                self.out.origin(node.loc)
                for chunk in bundle:
                    self._statement(node, chunk, layout.width, node in called)

    def _prepare(self, node: Node) -> None:
        """Writes whatever a fused node needs ahead of the loop over its chunks."""

    def _statement(self, node: Node, chunk: Chunk, width: int, called: bool) -> None:
        values = self.values
        if node.op == "set":
            target, value = (values.at(arg, chunk, width) for arg in node.args)
            self.out.line(f"{target} = {value};")
        else:
            declaration = f"const {values.type(node)} " * (node in values.local)
            value = (self._call if called else self._value)(node, chunk, width)
            self.out.line(f"{declaration}{values.at(node, chunk, width)} = {value};")

    def _value(self, node: Node, chunk: Chunk, width: int) -> str:
        values, layout = self.values, self.values.layout(node)
        match node.op:
            case "var" | "get":
                return values.at(node.args[0], chunk, width)
            case "dim":
                return f"{values.name(node.memory)}.shape[{node.attr}]"
            case "program_id":
                return f"id[{node.attr}]"
            case "num_programs":
                return f"words[{node.attr}]"
        if not node.kind.lanewise:
            raise no_rule("the code generator", node.kind)
        return expression(node, layout.prefix, [values.at(arg, chunk, width) for arg in node.args])

    def steps(self, node: Node) -> Sequence[Node]:
        """The primitives of an op that lowering has left whole. Any other node is its one step."""
        return expansion(node, self.native).body if is_expanded(node, self.native) else [node]

    def _call(self, node: Node, chunk: Chunk, width: int) -> str:
        """A call of the routine that does a lane-wise node's op on one chunk."""
        function = expansion(node, self.native)
        if (function, width) not in self._routines:
            name = f"{self.symbol}_{node.op}_{node.dtype.code}_{len(self._routines)}"
            self._routines[function, width] = name
            self._define(function, name, width)
        operands = [self.values.at(arg, chunk, width) for arg in node.args]
        operands += (table_name(*table) for table in tables_of(function))
        return f"{self._routines[function, width]}({', '.join(operands)})"

    def _define(self, function: Function, name: str, width: int) -> None:
        values, (result,) = self.values.of_routine(function, width), function.results
        params = [f"{values.type(param)} {values.name(param)}" for param in function.params]
        params += (table_parameter(*table) for table in tables_of(function))
        header = f"SF_OUTLINED {values.type(result)} {name}({', '.join(params)})"
        with self.out.apart(), self.out.block(header):
            body = Body(function, values, self.native, name)
            for node in function.body:
                body.write(Group([node]))
            self.out.line(f"return {values.name(result)};")

    def _loop(self, node: Node) -> None:
        counter, start, stop = map(self.values.name, (node, *node.args))
        with self.out.block(f"for (sf_i64 {counter} = {start}; {counter} < {stop}; {counter}++)"):
            self._begin_trip(node)
            self.block(node.body, node)

    def _begin_trip(self, loop: Node) -> None:
        """Writes whatever a target does before each trip."""
        if is_endless(loop):  # a compiler may drop a loop that does nothing
            self.out.line('asm volatile("");')

    def _block(self, node: Node) -> None:
        with self.out.block():
            self.block(node.body)
        if node in self._left:
            self.out.line(f"after_{self.values.name(node)}:;")

    def _leave(self, block: Node) -> None:
        if not (self.parts and self.parts.leave(block)):
            self._left.add(block)
            self.out.line(f"goto after_{self.values.name(block)};")

    def _assert(self, node: Node) -> None:
        self.faults.append(node.loc)
        with self.out.block(f"if (!{self.values.name(node.args[0])})"):
            site = len(self.faults)
            self.out.line(f"fault->site = {site}, fault->index = 0, fault->rows = {ASSERTED};")
            self.out.line("return 1;")

    def _if(self, node: Node) -> None:
        then, otherwise = node.blocks
        with self.out.block(f"if ({self.values.name(node.args[0])})"):
            self.block(then)
        if otherwise:
            with self.out.block("else"):
                self.block(otherwise)


def latency(group: Sequence[Node]) -> int:
    """Roughly how many instructions in the group wait for one another."""
    ready: dict[Node, int] = {}
    for node in group:
        own = int(node.kind.lanewise)
        if node.dtype is HALF and node.op in OPS and node.op != "where":
            own = 3  # with its conversions
        ready[node] = own + max((ready.get(arg, 0) for arg in node.args), default=0)
    return max(ready.values(), default=0)
