"""One tensor core `mma` as a program, for the code that has no tracer to make it."""

from __future__ import annotations

import functools

from .builder import Builder
from .dtypes import INT64, DType
from .nodes import Access, Function, Location, Node, Shape
from .tensor_cores import TensorCore


@functools.cache
def mma_program(unit: TensorCore, a: tuple[DType, Shape], b: tuple[DType, Shape]) -> Function:
    """It has one instance, and takes the arrays a, b and c, and then one for the result."""
    build, c = Builder(), (unit.total, (a[1][0], b[1][1]))
    build.loc = Location(__file__, 0)
    *inputs, out = params = [Node("array", (), t, (), 2, build.loc) for t, _ in (a, b, c, c)]
    origin = [build.number(0, INT64)] * 2
    tiles = [
        build.emit("load", [array, build.number(0, dtype), *origin], dtype, shape, Access.INSIDE)
        for array, (dtype, shape) in zip(inputs, (a, b, c), strict=True)
    ]
    build.emit("store", [out, build.emit("mma", tiles, *c, unit), *origin], *c, Access.INSIDE)
    return Function("mma", params, build.blocks[0], [])
