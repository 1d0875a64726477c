"""How a value is cut into the target's vectors."""

from __future__ import annotations

import functools
from typing import NamedTuple, TypeAlias

import numpy as np

from ..ir.dtypes import DType
from ..ir.nodes import Node, Shape, rows_and_columns

Index: TypeAlias = int | str
"""A position known now, or the C expression for it."""

PREFIXES = "sf", "sfv", "sfw"
"""For one lane, for a target's vectors, and for its second and wider kind."""


class Layout(NamedTuple):
    """Each row takes whole vectors, called chunks. A value of one column is kept as scalars.

    The spare lanes of a row's last chunk hold anything; no primitive can fault on them.
    """

    rows: int
    columns: int
    width: int  # lanes in a chunk
    prefix: str  # of the types and primitives in csrc/ that have this width

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def of(shape: Shape, widths: tuple[int, ...]) -> Layout:
        """In the narrowest of a target's vectors that holds a row, or else the widest."""
        rows, columns = rows_and_columns(shape)
        width = next((width for width in (1, *widths) if width >= columns), widths[-1])
        return Layout(rows, columns, width, PREFIXES[(1, *widths).index(width)])

    @property
    def per_row(self) -> int:
        return -(-self.columns // self.width)

    @property
    def chunks(self) -> int:
        return self.rows * self.per_row

    def place(self, lane: int) -> tuple[int, int]:
        """The chunk of a lane, counted in C order, and its position in that chunk."""
        row, column = divmod(lane, self.columns)
        return row * self.per_row + column // self.width, column % self.width


class Chunk(NamedTuple):
    """One chunk of a layout, and how many of its lanes belong to the value."""

    row: Index
    column: Index  # counted in chunks
    lanes: int


def carrier(dtype: DType) -> str:
    """The suffix of the C type that holds an element: narrow floats travel as their bits."""
    return dtype.bits.code if dtype.is_narrow else dtype.code


def is_transpose(node: Node) -> bool:
    source = node.args[0]
    if len(node.args) > 1 or len(node.shape) < 2 or source.shape != node.shape[::-1]:
        return False
    transposed = np.arange(node.lanes).reshape(source.shape).T
    return 1 not in node.shape and node.attr == tuple(transposed.ravel().tolist())


def linear(*terms: tuple[Index, Index]) -> Index:
    """A sum of products, with whatever is known now worked out."""
    known, parts = 0, []
    for first, second in terms:
        if isinstance(first, int) and isinstance(second, int):
            known += first * second
        elif 0 not in (first, second):
            parts.append(" * ".join(str(factor) for factor in (first, second) if factor != 1))
    return " + ".join([*parts, str(known)] if known else parts) if parts else known
