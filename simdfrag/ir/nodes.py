"""Nodes and functions.

A function is a list of nodes in execution order; a `loop`, an `if` or a `block` holds lists of its
own, and a value is used only inside the list that made it. A value is a scalar `()`, a fragment
`(N,)` or a tile `(R, C)`. kinds.py lists the kinds of node.

Lane-wise operands have one type and broadcast against each other.
"""

from __future__ import annotations

import enum
import functools
import linecache
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .dtypes import DType, NDArray
from .kinds import Kind, kind_of

Shape: TypeAlias = tuple[int, ...]

EACH = -1
"""The lane count of a value in a kernel over arrays: the target chooses it."""


class Access(enum.Enum):
    """What is known of a load or a store."""

    CHECKED = "checked"  # may cross an edge
    INSIDE = "inside"  # within bounds, with any strides
    DIRECT = "direct"  # within bounds, and contiguous along the last axis


class Location(NamedTuple):
    """The Python line that made a node."""

    file: str
    line: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


Span: TypeAlias = tuple[int, int, int, int]
"""Of an expression: its first and last lines, and its first and last columns in bytes."""


class Expression(Location):
    """A line that also knows which part of it is meant. It is equal to the plain line."""

    span: Span


def span_of(loc: Location) -> Span | None:
    return loc.span if isinstance(loc, Expression) else None


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One operation and the value it gives."""

    op: str
    args: tuple[Node, ...]
    dtype: DType
    shape: Shape
    attr: Any  # hashable, and of the type that its kind says
    loc: Location
    kind: Kind = field(init=False)
    blocks: tuple[list[Node], ...] = field(init=False)

    def __post_init__(self) -> None:
        self.kind = kind = kind_of(self.op)
        self.blocks = tuple([] for _ in range(kind.blocks)) if kind.blocks else ()

    @property
    def body(self) -> list[Node]:
        """What a `loop` or a `block` runs, or what an `if` runs when its condition is true."""
        return self.blocks[0]

    @property
    def memory(self) -> Node:
        """The operand that is an `array` or a `scratch`, of a kind that has one."""
        assert self.kind.memory is not None, f"{self.op} has no memory operand"
        return self.args[self.kind.memory]

    @property
    def lanes(self) -> int:
        return math.prod(self.shape)

    @property
    def constant(self) -> NDArray:
        """The value of a `const`."""
        return np.frombuffer(self.attr, self.dtype.numpy).reshape(self.shape)


@dataclass(eq=False)
class Function:
    """A lane-wise kernel, which has results, or a program, which stores to its arrays."""

    name: str
    params: list[Node]
    body: list[Node]
    results: list[Node]
    literals: dict[Node, float] = field(default_factory=dict)
    """For a `const` that is a rounded Python number, the number. The accuracy check reads it."""
    warps: int = 1
    """Of one instance of a program on a GPU. It changes no result."""

    def nodes(self) -> Iterator[Node]:
        return walk(self.body)

    @functools.cached_property
    def arrays(self) -> tuple[int, ...]:
        """The indices of the parameters that are arrays. The others are scalars."""
        return tuple(i for i, p in enumerate(self.params) if p.op == "array" or p.shape)

    @functools.cached_property
    def written(self) -> tuple[int, ...]:
        """The indices of the parameters that it may store to."""
        stored = {node.memory for node in self.nodes() if node.kind.writes_memory}
        return tuple(i for i, param in enumerate(self.params) if param in stored)

    @functools.cached_property
    def combined(self) -> tuple[int, ...]:
        """Those among them that an `atomic` writes."""
        arrays = {node.memory for node in self.nodes() if node.op == "atomic"}
        return tuple(i for i in self.written if self.params[i] in arrays)


def is_endless(node: Node) -> bool:
    """Whether this is a `while`, which has to run even if it does nothing."""
    return node.op == "loop" and bool(node.attr)


def walk(block: Iterable[Node]) -> Iterator[Node]:
    """Every node of a block in order, those of nested blocks included."""
    for node in block:
        yield node
        for inner in node.blocks:
            yield from walk(inner)


def rows_and_columns(shape: Shape) -> tuple[int, int]:
    """Any value seen as a tile: a fragment is one row and a scalar is one lane."""
    rows, columns = (1, 1, *shape)[-2:]
    return rows, columns


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """The shape of a lane-wise result.

    Scalars broadcast, and so do the rows and columns of tiles. Two fragments must match.
    """
    result: Shape = ()
    for shape in shapes:
        if not result or not shape or shape == result:
            result = result or shape
        elif len(shape) == len(result) == 1:
            raise ValueError(f"lane counts differ: {result[0]} and {shape[0]}")
        else:
            pairs = list(zip(rows_and_columns(result), rows_and_columns(shape), strict=True))
            if any(a != b and 1 not in (a, b) for a, b in pairs):
                raise ValueError(
                    f"shapes {result} and {shape} do not broadcast; "
                    "an R x C tile takes an R x C, R x 1 or 1 x C operand"
                )
            result = tuple(max(pair) for pair in pairs)
    return result


def memory_rank(memory: Node) -> int:
    """The number of axes of an `array` or a `scratch`."""
    return len(memory.attr[0]) if memory.op == "scratch" else int(memory.attr)


def access_extent(access: Node) -> Shape:
    """How many elements a load or a store covers along each axis of its memory."""
    return (1,) * (len(access.args) - 2 - len(access.shape)) + access.shape
