"""Appends nodes to a function."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from .dtypes import BOOL, INT64, DType, NDArray, as_dtype
from .nodes import Location, Node, Shape, common_shape


class Builder:
    """Builds exactly what it is asked for. Rewrites are subclasses that override `emit`."""

    def __init__(self) -> None:
        self.blocks: list[list[Node]] = [[]]
        self.loc = Location("<simdfrag>", 0)

    def emit(
        self, op: str, args: Sequence[Node], dtype: DType, shape: Shape, attr: Hashable = None
    ) -> Node:
        node = Node(op, tuple(args), dtype, shape, attr, self.loc)
        self.blocks[-1].append(node)
        return node

    def lanewise(self, op: str, args: Sequence[Node], dtype: DType, attr: Hashable = None) -> Node:
        return self.emit(op, args, dtype, common_shape(arg.shape for arg in args), attr)

    def constant(self, value: NDArray | np.generic) -> Node:
        return self.emit("const", (), as_dtype(value.dtype), value.shape, value.tobytes())

    def number(self, value: float, dtype: DType) -> Node:
        """A scalar constant, which every lane-wise op broadcasts."""
        return self.constant(np.array(value, dtype.numpy))

    def cast(self, value: Node, dtype: DType, saturate: bool = False) -> Node:
        """A cast, only where one is needed."""
        if value.dtype is dtype and not saturate:
            return value
        return self.lanewise("cast", [value], dtype, saturate)

    def broadcast(self, value: Node, shape: Shape) -> Node:
        if value.shape == shape:
            return value
        return self.emit("broadcast", [value], value.dtype, shape)

    def permute(self, sources: Sequence[Node], places: NDArray) -> Node:
        """The value shaped like `places` that takes those lanes of `sources`."""
        order = tuple(places.ravel().tolist())
        return self.emit("permute", sources, sources[0].dtype, places.shape, order)

    def dim(self, memory: Node, axis: int) -> Node:
        if memory.op == "scratch":
            return self.number(memory.attr[0][axis], INT64)
        return self.emit("dim", [memory], INT64, (), axis)

    @contextlib.contextmanager
    def inside(self, block: list[Node]) -> Iterator[None]:
        """Nodes emitted inside the `with` statement go to this block of a `loop` or an `if`."""
        self.blocks.append(block)
        try:
            yield
        finally:
            self.blocks.pop()

    def loop(self, start: Node, stop: Node) -> Node:
        """A `loop`, which is its own counter. Fill its body with `inside`."""
        return self.emit("loop", [start, stop], INT64, ())

    def branch(self, condition: Node) -> Node:
        """An `if`. Fill either of its blocks, or both, with `inside`."""
        return self.emit("if", [condition], BOOL, ())


def lane_numbers(*shapes: Shape) -> list[NDArray]:
    """For values of these shapes laid end to end, the place of each lane, as `permute` counts."""
    numbers, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        numbers.append(np.arange(start, stop).reshape(shape))
        start = stop
    return numbers
