"""The parameters of an exported entry, and how they become the words that generated code takes."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from ...ir.nodes import Access, Function, Node, Shape
from ...ir.passes.rewrite import Rewriter
from . import names

GRID = "grid_x", "grid_y", "grid_z"


class Form(enum.Enum):
    """What is being exported."""

    LANES = "a kernel that works lane by lane"
    FRAGMENTS = "a kernel that works across the lanes of its fragments"
    PROGRAM = "a program"


def c_type(dtype: DType) -> str:
    """Of an element. A narrow float is its bits, and a bool a byte."""
    if dtype in (FLOAT32, FLOAT64):
        return "float" if dtype is FLOAT32 else "double"
    return f"{dtype.name if dtype.is_integer else dtype.bits.name}_t"


class Parameter(NamedTuple):
    name: str
    node: Node
    is_written: bool
    is_struct: bool = False
    fragment: Shape = ()  # of which the array holds n

    @property
    def is_array(self) -> bool:
        return self.node.op == "array" or bool(self.node.shape)

    @property
    def struct(self) -> str:
        return f"simdfrag_{self.node.dtype.name.rstrip('_')}_{self.node.attr}d"

    @property
    def declaration(self) -> str:
        if self.is_struct:
            return f"{self.struct} {self.name}"
        element = c_type(self.node.dtype)
        if not self.is_array:
            return f"{element} {self.name}"
        return f"{'const ' * (not self.is_written)}{element} *{self.name}"

    @property
    def description(self) -> str:
        kind = f"{self.node.dtype}{list(self.fragment) if self.fragment else ''}"
        return f"{self.name}: {kind}{', written' * self.is_written}"

    def words(self) -> Iterator[str]:
        """As csrc/abi.h has them. A scalar's has been made by `Signature.scalar_words`."""
        name, size = self.name, self.node.dtype.size
        if not self.is_array:
            yield f"sf_word_{name}"
            return
        yield f"(int64_t)(intptr_t){name}{'.data' * self.is_struct}"
        if self.is_struct:
            yield from (f"{name}.shape[{axis}]" for axis in range(self.node.attr))
            yield from (f"{name}.strides[{axis}] * {size}" for axis in range(self.node.attr))
        elif self.node.op == "array":
            yield from ("n", *map(str, self.fragment))
            lanes = (self.fragment[axis:] for axis in range(len(self.fragment) + 1))
            yield from (str(math.prod(shape) * size) for shape in lanes)


@dataclasses.dataclass(frozen=True)
class Signature:
    name: str
    form: Form
    function: Function
    parameters: Sequence[Parameter]
    lengths: Mapping[tuple[int, int], int]  # that are built in, by parameter and axis

    @property
    def counts(self) -> Sequence[str]:
        """The leading parameters, which say how much to do."""
        return GRID if self.form is Form.PROGRAM else ("n",)

    @property
    def declarations(self) -> list[str]:
        return [*(f"int64_t {n}" for n in self.counts), *(p.declaration for p in self.parameters)]

    @property
    def arguments(self) -> list[str]:
        return [*self.counts, *(parameter.name for parameter in self.parameters)]

    def notes(self) -> Iterator[str]:
        """What a caller must know that the types do not say."""
        if self.form is not Form.PROGRAM:
            yield f"n counts {'elements' if self.form is Form.LANES else 'fragments, not lanes'}."
        yield from (parameter.description for parameter in self.parameters)
        for (number, axis), length in self.lengths.items():
            yield f"{self.parameters[number].name}.shape[{axis}] must be {length}."

    def scalar_words(self) -> Iterator[str]:
        for name, node, *_ in (p for p in self.parameters if not p.is_array):
            yield f"int64_t sf_word_{name} = 0;"
            yield f"memcpy(&sf_word_{name}, &{name}, {node.dtype.size});"

    def program_words(self, tables: Sequence[str]) -> list[str]:
        grid = GRID if self.form is Form.PROGRAM else ("n", "1", "1")
        own = (word for parameter in self.parameters for word in parameter.words())
        return [*grid, *own, *(f"(int64_t)(intptr_t){table}" for table in tables)]

    def misfit(self) -> str:
        """The test that a grid or an array is not what the code was made for."""
        tests = [f"{count} < 0" for count in self.counts]
        for (number, axis), length in self.lengths.items():
            tests.append(f"{self.parameters[number].name}.shape[{axis}] != {length}")
        return " || ".join(tests)

    def structs(self) -> Iterator[str]:
        """Any header may have defined one already."""
        for struct, node in {p.struct: p.node for p in self.parameters if p.is_struct}.items():
            axes = f" int64_t shape[{node.attr}], strides[{node.attr}];" * bool(node.attr)
            yield from (f"#ifndef {struct.upper()}", f"#define {struct.upper()}")
            yield f"typedef struct {{ {c_type(node.dtype)} *data;{axes} }} {struct};"
            yield "#endif"


def of_program(
    name: str, function: Function, given: Sequence[str], lengths: Mapping[tuple[int, int], int]
) -> Signature:
    own = names.parameters(given, [name, *GRID, "stream"])
    parameters = [
        Parameter(own[i], node, i in function.written, is_struct=node.op == "array")
        for i, node in enumerate(function.params)
    ]
    return Signature(name, Form.PROGRAM, function, parameters, lengths)


def of_kernel(
    name: str, function: Function, given: Sequence[str], shapes: Sequence[Shape], results: int
) -> Signature:
    """`shapes` are those of the arguments and the results, which count only for fragments."""
    outputs = ["out"] if results == 1 else [f"out{i}" for i in range(results)]
    own = names.parameters([*given, *outputs], [name, "n", "stream"])
    if function.results:
        nodes, form = [*function.params, *function.results], Form.LANES
        shapes = [()] * len(nodes)
    else:
        function, form = _InTurn().rewrite(function), Form.FRAGMENTS
        nodes = function.params
    parameters = [
        Parameter(own[i], node, i >= len(given), fragment=shape)
        for i, (node, shape) in enumerate(zip(nodes, shapes, strict=True))
    ]
    return Signature(name, form, function, parameters, {})


class _InTurn(Rewriter):
    """Gives the arrays of a kernel on fragments a first axis, with an instance for each."""

    def rewrite(self, function: Function) -> Function:
        for old in function.params:
            if old.op == "array":
                self.replaced[old] = Node("array", (), old.dtype, (), old.attr + 1, old.loc)
        self._place = self.emit("program_id", (), INT64, (), 0)
        params = [*map(self.current, function.params)]
        return dataclasses.replace(super().rewrite(function), params=params)

    def visit_node(self, node: Node, args: Sequence[Node]) -> Node:
        if node.kind.access and node.memory.op == "array":
            args = [*args[:2], self._place, *args[2:]]
            return self.emit(node.op, args, node.dtype, node.shape, Access.INSIDE)
        return super().visit_node(node, args)
