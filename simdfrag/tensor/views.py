"""Cutting arrays of any rank into the few axes that a program takes. Nothing here copies."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from .. import core as sf


def axis_last(ndim: int, axis: int) -> list[int]:
    """The order for `transpose` that moves one axis to the end."""
    return [*range(axis), *range(axis + 1, ndim), axis]


def common_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """`numpy.broadcast_shapes`, which is slower, and pins every length."""
    longest = max(shapes, key=len)
    if all(shape == longest[len(longest) - len(shape) :] for shape in shapes):
        return longest
    padded = ((1,) * (len(longest) - len(shape)) + shape for shape in shapes)
    axes = [[n for n in axis if n != 1] or [1] for axis in zip(*padded, strict=True)]
    if any(n != axis[0] for axis in axes for n in axis):
        raise ValueError(f"the shapes {shapes} do not broadcast")
    return tuple(axis[0] for axis in axes)


def spread(x: sf.Tensor, shape: tuple[int, ...]) -> sf.Tensor:
    """`x` broadcast to `shape`. If it has that shape already, it is `x` itself, which is quick."""
    return x if x.shape == shape else sf.broadcast_to(x, shape)


def joined(arrays: Sequence[sf.Tensor], start: int, stop: int) -> list[int]:
    """The lengths of axes `start` to `stop`, with neighbours joined where all arrays allow."""
    lengths: list[int] = []
    previous = start
    for axis in range(start, stop):
        length = arrays[0].shape[axis]
        if length == 0:
            return [0]
        if length > 1:
            if lengths and all(a.strides[previous] == a.strides[axis] * length for a in arrays):
                lengths[-1] *= length
            else:
                lengths.append(length)
            previous = axis
    return lengths


def joined_views(arrays: Sequence[sf.Tensor], rank: int) -> list[sf.Tensor]:
    """Views of arrays whose first `rank` axes match, with as few in their place as can be, but two.

    The last of them is the one that the first array crosses in the shortest steps. If they have no
    position at all, there are no views.
    """
    if rank > 1:
        strides = arrays[0].strides
        order = sorted(range(rank), key=lambda axis: -abs(strides[axis]) or -math.inf)
        arrays = [a.transpose(*order, *range(rank, a.ndim)) for a in arrays]
    lengths = joined(arrays, 0, rank)
    if lengths == [0]:
        return []
    lengths = [1] * (2 - len(lengths)) + lengths
    return [a.reshape(*lengths, *a.shape[rank:]) for a in arrays]


def batches(arrays: Sequence[sf.Tensor], rank: int) -> Iterator[list[sf.Tensor]]:
    """`joined_views` with exactly two such axes. Any others are looped over here."""
    views = joined_views(arrays, rank)
    if not views:
        return
    lengths = views[0].shape[: views[0].ndim - arrays[0].ndim + rank]
    if len(lengths) == 2:
        yield views
        return
    longest = max(range(len(lengths) - 1), key=lengths.__getitem__)
    choices: list[Sequence[int | slice]] = [
        [slice(None)] if i == longest else range(n) for i, n in enumerate(lengths[:-1])
    ]
    for index in itertools.product(*choices):
        yield [view[index] for view in views]


def starts(length: int, step: int) -> Iterator[int]:
    """`range(0, length, step)`, which would pin both. This pins only the number of steps."""
    start = 0
    while start < length:
        yield start
        start += step


def slabs(arrays: Sequence[sf.Tensor], limit: int) -> Iterator[Sequence[sf.Tensor]]:
    """Cuts the first two axes of the arrays into slabs of at most `limit` positions."""
    outer, inner = arrays[0].shape[:2]
    if outer * inner <= limit:
        yield arrays
        return
    across, down = min(inner, limit), max(1, limit // inner)
    for i, j in itertools.product(starts(outer, down), starts(inner, across)):
        yield [a[i : i + down, j : j + across] for a in arrays]


def boxes(shape: Sequence[int], start: int, stop: int) -> Iterator[tuple[int | slice, ...]]:
    """Indices that cover the elements `start` to `stop` of an array, in C order."""
    row = math.prod(shape[1:])
    while start < stop:
        first, offset = divmod(start, row)
        if offset or stop - start < row:
            end = min(stop - first * row, row)
            yield from ((first, *inner) for inner in boxes(shape[1:], offset, end))
            start = first * row + end
        else:
            yield (slice(first, stop // row),)
            start = stop // row * row
