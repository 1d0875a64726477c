"""`take`, with a short way for the usual arguments.

No replay would check the indices, and for a few rows the Python of an op is most of the time. So
they are checked here, and the rest is an op that is replayed.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..backends.base import Tensor
from ..interop.arrays import library_of
from ..interop.library import Foreign
from ..interop.torch import TORCH
from ..ir.dtypes import BY_NUMPY
from ..runtime.dynamo import untraced
from ..tensor import indexing

_INTEGERS = frozenset(dtype.type for dtype in BY_NUMPY if dtype.kind in "iu")


def _on_host(value: Foreign) -> Tensor | None:
    """A NumPy array itself, or the view of a CPU tensor."""
    if type(value) is np.ndarray:
        return value
    return TORCH.view(value) if library_of(value) is TORCH and value.is_cpu else None


def is_plain_lookup(x: object, indices: object, axis: int) -> bool:
    """Whether `take` would convert and refuse nothing, so that `take_unchecked` can do it all."""
    if (table := _on_host(x)) is None or (places := _on_host(indices)) is None:
        return False
    return (
        -table.ndim <= axis < table.ndim
        and places.dtype.type in _INTEGERS
        and indexing.out_of_range(places, table.shape[axis]) is None
    )


@untraced
@functools.wraps(indexing.take, updated=())
def take(x: Tensor, indices: Any, axis: int | None = None, out: Tensor | None = None) -> Any:
    if type(indices) in _INTEGERS:  # as `argmax` gives. One plan serves every int
        indices = int(indices)
    elif type(axis) is int and type(indices) is not int:
        is_listed = type(indices) is list and {*map(type, indices)} == {int}
        places = np.array(indices) if is_listed else indices
        if (out is None or type(out) is type(x)) and is_plain_lookup(x, places, axis):
            return indexing.take_unchecked(x, places, axis % x.ndim, out)
    return indexing.take(x, indices, axis, out)
