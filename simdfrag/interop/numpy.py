"""What NumPy itself can view or convert: its subclasses, buffers and `__array__`."""

from __future__ import annotations

import sys

import numpy as np

from ..ir.dtypes import NDArray


def refuse_masked(value: object) -> None:
    # NumPy loads this module on first use, and until then there is no masked array.
    if isinstance(value, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise TypeError("a masked array would lose its mask; pass x.filled(value) instead")


def plain_array(value: object) -> NDArray:
    """`numpy.asarray`, unless that would drop a mask."""
    array = np.asanyarray(value)
    refuse_masked(array)
    return np.asarray(array)


def buffer_view(value: object) -> NDArray | None:
    try:
        buffer = memoryview(value)  # type: ignore[arg-type]
    except (TypeError, BufferError, ValueError):  # it has none, or none for its element type
        return None
    return np.asarray(buffer)
