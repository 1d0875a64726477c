"""Batches for arrays of many short axes, which views alone would cut into very many launches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

from .. import core as sf
from .schedules import GRAIN_SIZE, SLAB_SIZE
from .shapes import move
from .views import batches, joined, joined_views, starts

FEW_LAUNCHES = 16  # these cost less than a copy would, once they are replayed


def packed_batches(
    arrays: Sequence[sf.Tensor], rank: int, written: Collection[int], read: Collection[int] = ()
) -> Iterator[list[sf.Tensor]]:
    """As `batches`, but where a launch would have little to do, a slab is packed into a copy.

    `written` numbers the arrays that the caller stores to. Their copies are written back when it
    asks for the next batch, and start with any values unless they are also in `read`.
    """
    if not needs_packing(arrays, rank):
        yield from batches(arrays, rank)
        return
    views, row = joined_views(arrays, rank), _row_size(arrays, rank)
    rank += views[0].ndim - arrays[0].ndim
    for index in _cuts(views[0].shape[:rank], SLAB_SIZE // row):
        parts = [view[index] for view in views]
        packs = [_packed(part, rank) for part in parts]
        copies = [(i, part, packs[i]) for i, part in enumerate(parts) if packs[i] is not part]
        for i, part, pack in copies:
            if i in read or i not in written:
                move(pack, part)
        yield [pack.reshape(1, math.prod(pack.shape[:rank]), *pack.shape[rank:]) for pack in packs]
        for i, part, pack in copies:
            if i in written:
                move(part, pack)


def needs_packing(arrays: Sequence[sf.Tensor], rank: int) -> bool:
    """Whether `batches` would make many launches, each of few elements."""
    if rank <= 2 or not (views := joined_views(arrays, rank)):
        return False
    *others, inner = views[0].shape[: views[0].ndim - arrays[0].ndim + rank]
    each = max(others) * inner * _row_size(arrays, rank)
    return math.prod(others) // max(others) > FEW_LAUNCHES and each < GRAIN_SIZE


def _row_size(arrays: Sequence[sf.Tensor], rank: int) -> int:
    return max(1, *(math.prod(a.shape[rank:]) for a in arrays))


def _cuts(shape: Sequence[int], limit: int) -> Iterator[tuple[slice, ...]]:
    """Indices that cover `shape`, each with at most `limit` positions."""
    ranges = []
    for length in reversed(shape):
        step = max(1, min(length, limit))
        ranges.append([slice(start, start + step) for start in starts(length, step)])
        limit //= length
    return itertools.product(*reversed(ranges))


def _packed(part: sf.Tensor, rank: int) -> sf.Tensor:
    """`part`, if its first `rank` axes are one run of memory, and else room for a copy."""
    if len(joined([part], 0, rank)) <= 1:
        return part
    return sf.empty(part.shape, part.dtype, like=part)
