"""The batch axes of `attention`, and the views by which query heads share keys. Nothing copies."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ... import core as sf
from ..views import common_shape, spread

Views = Sequence[sf.Tensor]
"""k and v, and then the arrays that have a row for each query: the result, q and any mask."""


def batch_shape(q: sf.Tensor, k: sf.Tensor, v: sf.Tensor, grouped: bool) -> tuple[int, ...]:
    """The leading axes of the result, if the arguments fit together."""

    def shapes() -> str:
        return f"q {q.shape}, k {k.shape} and v {v.shape}"

    least = min(q.ndim, k.ndim, v.ndim)
    if least < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            f"attention takes the shapes (..., L, E), (..., S, E) and (..., S, Ev), not {shapes()}"
        )
    if grouped and least < 3:
        raise ValueError(f"grouped=True needs an axis of heads, third from last, in {shapes()}")
    if grouped and not _heads_divide(q, k, v):
        raise ValueError(
            f"with grouped=True the heads of k and v ({k.shape[-3]} and {v.shape[-3]}) must "
            f"divide those of q ({q.shape[-3]}); the shapes are {shapes()}"
        )
    end = -3 if grouped else -2
    try:
        return (*common_shape(q.shape[:end], k.shape[:end], v.shape[:end]), *q.shape[end:-2])
    except ValueError:
        fewer = not grouped and least > 2 and k.shape[-3] < q.shape[-3] and _heads_divide(q, k, v)
        hint = "; for fewer heads of keys than of queries, pass grouped=True" if fewer else ""
        raise ValueError(f"the batch axes of {shapes()} do not broadcast{hint}") from None


def _heads_divide(q: sf.Tensor, k: sf.Tensor, v: sf.Tensor) -> bool:
    return all(math.gcd(q.shape[-3], x.shape[-3]) == x.shape[-3] for x in (k, v))


def broadcast(views: Views) -> Views:
    """Gives k and v the batch axes of the result."""
    k, v, *rows = views
    return [*(spread(x, (*rows[0].shape[:-2], *x.shape[-2:])) for x in (k, v)), *rows]


def in_groups(views: Views) -> Iterator[Views]:
    """Views in which the heads of k and v broadcast against those of the queries."""
    k, v, *rows = views
    heads, groups = rows[0].shape[-3], max(k.shape[-3], v.shape[-3])
    if min(k.shape[-3], v.shape[-3]) in (1, groups):
        yield [_split_heads(x, min(groups, x.shape[-3])) for x in views]
        return
    # No one split suits both, so take each run of heads that shares a head of k and one of v.
    run = math.gcd(heads // k.shape[-3], heads // v.shape[-3])
    for head in range(0, heads, run):
        shared = [_some_heads(x, head * x.shape[-3] // heads, 1) for x in (k, v)]
        yield [*shared, *(_some_heads(x, head, run) for x in rows)]


def _split_heads(x: sf.Tensor, groups: int) -> sf.Tensor:
    return x.reshape(*x.shape[:-3], groups, x.shape[-3] // groups, *x.shape[-2:])


def _some_heads(x: sf.Tensor, first: int, count: int) -> sf.Tensor:
    return x[..., first : first + count, :, :]


def heads_as_queries(views: Views) -> Views:
    """For one query to a head: makes the heads that share k and v the queries of one head.

    A step of decoding then reads and packs each key once for its whole group.
    """
    k, v, *rows = views
    rank = k.ndim - 2
    shared = [axis for axis in range(rank) if k.strides[axis] == v.strides[axis] == 0]
    axis = max(shared, key=k.shape.__getitem__, default=None)
    if axis is None or k.shape[axis] == 1:
        return views
    first, order = (*[slice(None)] * axis, slice(1)), [*range(k.ndim)]
    order[axis], order[rank] = rank, axis
    return [k[first], v[first], *(x.transpose(*order) for x in rows)]
