"""The functions that a GPU backend needs for itself, built without the tracer, which is above."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...ir.builder import Builder
from ...ir.dtypes import INT64, as_dtype
from ...ir.nodes import EACH, Access, Function, Location, Node

PUT_WORDS = 64

_HERE = Location(__file__, 0)


@functools.cache
def identity(dtype: np.dtype[Any]) -> Function:
    lanes = Node("param", (), as_dtype(dtype), (EACH,), None, _HERE)
    return Function("copy", [lanes], [], [lanes])


@functools.cache
def put() -> Function:
    """A program that stores its PUT_WORDS scalars in an array, as far as that goes."""
    builder, array = Builder(), Node("array", (), INT64, (), 1, _HERE)
    words = [Node("param", (), INT64, (), None, _HERE) for _ in range(PUT_WORDS)]
    for i, word in enumerate(words):
        builder.emit("store", [array, word, builder.number(i, INT64)], INT64, (), Access.CHECKED)
    return Function("put", [array, *words], builder.blocks[0], [])
