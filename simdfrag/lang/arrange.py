"""Making fragments and tiles from the lanes of others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..backends.choice import no_replay
from ..ir.builder import lane_numbers
from ..ir.dtypes import NDArray
from . import single
from .caller import TraceError
from .fragments import from_array, unwrap
from .memory import Memory, check_gather, scratch
from .products import converted
from .promotion import common_type
from .traced import Traced
from .value import Value, check_shape, family, lanes_or_scalars, shape_of, typed


def _join(name: str, parts: Sequence[Any], arrange: Callable[[list[NDArray]], NDArray]) -> Any:
    kind = family(parts)
    if kind is None:
        raise TypeError(f"{name} takes fragments or tiles")
    parts = lanes_or_scalars(parts)
    shapes = [shape_of(part) or (1,) for part in parts]
    try:
        places = arrange(lane_numbers(*shapes))
    except ValueError as error:
        raise ValueError(f"cannot {name} the shapes {shapes}: {error}") from None
    check_shape(places.shape)
    dtype = common_type([typed(part) for part in parts])
    return kind._rearrange([converted(part, dtype) for part in parts], places)


def concat(parts: Sequence[Any], axis: int = 0) -> Any:
    """Fragments and scalars end to end, or tiles joined along `axis`."""
    return _join("concat", list(parts), lambda places: np.concatenate(places, axis))


def interleave(*parts: Any) -> Any:
    """Lanes taken in turn from fragments of one length: a[0], b[0], a[1], b[1] and so on.

    Tiles interleave their columns.
    """

    def alternate(places: list[NDArray]) -> NDArray:
        return np.stack(places, axis=-1).reshape(*places[0].shape[:-1], -1)

    return _join("interleave", parts, alternate)


def check_indices(indices: NDArray, rows: int) -> None:
    """Raises unless every index names a row. Negative ones count from the end."""
    if indices.dtype.kind not in "iu":
        raise TypeError(f"gather indices must be integers, not {indices.dtype}")
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -rows <= index < rows:
            raise IndexError(f"gather index {index} is out of range for a table of {rows} rows")


def gather(table: Any, indices: Any, lanes: int | None = None, start: Any = 0) -> Any:
    """Rows of a table, as a tile if `indices` is a fragment and as a fragment if it is a scalar."""
    if not isinstance(table, Memory):
        (indices,), table = lanes_or_scalars([indices]), single.operand(table)
        check_gather(len(shape_of(table)), indices)
        if family([table, indices, start]) is not Traced:
            no_replay()  # the table is read on the host
            return _gather_now(np.asarray(table), np.asarray(unwrap(indices)), lanes, start)
        if not isinstance(table, Value):
            raise TraceError("the table of a traced gather must be a tile or an argument")
        tile, table = table, scratch(table.dtype, table.shape, zeroed=False)
        table.store((0, 0), tile, bounds_check=False)
    return table.gather(indices, lanes, start)


def _gather_now(table: NDArray, indices: NDArray, lanes: int | None, start: int) -> Any:
    check_indices(indices, len(table))
    shape = check_shape((*indices.shape, table.shape[1] if lanes is None else lanes))
    columns = start + np.arange(shape[-1])
    inside = (columns >= 0) & (columns < table.shape[1])
    rows = np.zeros(shape, table.dtype)
    rows[..., inside] = table[indices.astype(np.int64)[..., None], columns[inside]]
    return from_array(rows)
