"""Picking rows out of arrays."""

from __future__ import annotations

from typing import Any

from ..lang.arrange import check_indices
from ..lang.arrays import as_array, empty, finish, to_host
from ..lang.control import loop, program_id
from ..lang.math import minimum, where
from ..lang.program import program

ROWS = 64  # for each instance
LANES = 64


@program
def copy_rows(table: Any, indices: Any, out: Any) -> None:
    first = program_id(0) * ROWS
    for row in loop(first, minimum(first + ROWS, out.shape[0])):
        index = indices[row].astype("int64")
        index = where(index < 0, index + table.shape[0], index)
        for column in loop(0, out.shape[1], LANES):
            out.store((row, column), table.load((index, column), LANES))


def gather(table: Any, indices: Any) -> Any:
    """The rows of `table` at an array of indices, shaped `indices.shape + (C,)`."""
    table, indices = as_array(table), as_array(indices)
    if table.ndim != 2:
        raise ValueError(f"gather takes a table with two axes, not one of shape {table.shape}")
    check_indices(to_host(indices), len(table))
    out = empty((indices.size, table.shape[1]), table.dtype, like=table)
    bits = f"u{table.itemsize}"  # one program serves every type of a size
    copy_rows[-(-indices.size // ROWS)](table.view(bits), indices.reshape(-1), out.view(bits))
    return finish(out.reshape(*indices.shape, table.shape[1]))
