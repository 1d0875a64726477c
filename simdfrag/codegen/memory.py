"""Where the elements of an access lie, which is the same on a CPU and a GPU."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..ir.nodes import Access, Node, access_extent, memory_rank
from .layout import Index, linear
from .values import Values


class Axis(NamedTuple):
    """One axis of an access."""

    start: Index
    extent: int
    length: Index
    stride: Index


def geometry(values: Values, memory: Node) -> list[tuple[Index, Index]]:
    """The length and the stride in bytes of each axis of an array or a scratch."""
    if memory.op == "scratch":
        shape = memory.attr[0]
        return [(n, math.prod(shape[i + 1 :]) * memory.dtype.size) for i, n in enumerate(shape)]
    name = values.name(memory)
    return [(f"{name}.shape[{i}]", f"{name}.strides[{i}]") for i in range(memory_rank(memory))]


def axes_of(values: Values, access: Node) -> list[Axis]:
    memory, _, *index = access.args
    spans = zip(index, access_extent(access), geometry(values, memory), strict=True)
    axes = [Axis(values.index(start), extent, *axis) for start, extent, axis in spans]
    if access.attr is Access.DIRECT and axes and axes[-1].extent > 1:
        axes[-1] = axes[-1]._replace(stride=access.dtype.size)  # a constant saves a multiplication
    return axes


def address(values: Values, access: Node, axes: list[Axis]) -> str:
    """Of the first element along `axes`."""
    memory = access.memory
    base = values.name(memory) + ".data" * (memory.op == "array")
    offset = linear(*((axis.start, axis.stride) for axis in axes))
    return f"{base} + ({offset})" if offset else base
