"""Running sums of lanes, in the two orders of `cumsum` on arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, TypeVar

import numpy as np

from ..ir.builder import lane_numbers
from ..ir.dtypes import NDArray

Rows = TypeVar("Rows", bound="_Lanes")


class _Lanes(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    def __add__(self: Rows, other: Rows, /) -> Rows: ...
    def __getitem__(self: Rows, index: int | slice, /) -> Rows: ...
    @classmethod
    def _rearrange(cls: type[Rows], sources: Sequence[Rows], places: NDArray) -> Rows: ...


def _joined(parts: Sequence[Rows], order: Sequence[int] | NDArray) -> Rows:
    """The rows of the parts, which together are in this order."""
    places = np.concatenate(lane_numbers(*(part.shape for part in parts)))
    return parts[0]._rearrange(parts, places[np.argsort(order)])


def chain(x: Rows) -> Rows:
    """Along the first axis."""
    sums = [x[:1]]
    for i in range(1, x.shape[0]):
        sums.append(sums[-1] + x[i : i + 1])
    return _joined(sums, range(len(sums)))


def tree(x: Rows) -> Rows:
    """A sum of an even count is a running sum of pairs, and the next adds one more to it."""
    count = x.shape[0]
    if count < 3:
        return chain(x)
    even = tree(x[: count - 1 : 2] + x[1::2])
    odd = even[: (count - 1) // 2] + x[2::2]
    return _joined([x[:1], even, odd], [0, *range(1, count, 2), *range(2, count, 2)])


ORDERS = {"chain": chain, "tree": tree}
