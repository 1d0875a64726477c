"""The inputs of a sweep: every value of a type, or seeded samples of ranges."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ...ir.dtypes import DType, NDArray
from ...ir.nodes import Shape
from ...ir.rounding import round_to

Range: TypeAlias = tuple[float, float]


def every_value(dtype: DType, within: Range | None = None) -> NDArray:
    """Each bit pattern of a narrow float in ascending order, NaNs last, or those in a range."""
    values = np.arange(256**dtype.size, dtype=dtype.bits.numpy).view(dtype.numpy)
    values = values[np.argsort(values.astype(float), kind="stable")]
    if within is None:
        return values
    wide = values.astype(float)
    return values[(within[0] <= wide) & (wide <= within[1])]


def fitted(given: Any, dtype: DType) -> Range:
    """The least and greatest finite values of the type in a (low, high) range."""
    try:
        low, high = map(float, given)
    except (TypeError, ValueError):
        raise TypeError(f"a range is a pair of numbers (low, high), not {given!r}") from None
    if not low <= high:
        raise ValueError(f"a range needs low <= high, not {given!r}")
    ends = round_to(np.array([low, high]), dtype, saturate=True)
    first, last = map(int, _ranks(ends, dtype))
    first, last = first + (float(ends[0]) < low), last - (float(ends[1]) > high)
    if first > last:
        raise ValueError(f"the range {given!r} holds no finite {dtype} value")
    low, high = _from_ranks(np.array([first, last]), dtype).astype(float).tolist()
    return low, high


def sampled(
    ranges: Sequence[Range], dtype: DType, count: int, rng: np.random.Generator
) -> list[NDArray]:
    """One array for each fitted range. The first samples are the corners of the box."""
    corners = np.array([*itertools.islice(itertools.product(*ranges), math.ceil(count / 2))])
    columns = []
    for (low, high), corner in zip(ranges, corners.T, strict=True):
        # Draws by size all but miss the small values, where underflow is, and draws by rank are
        # sparse among the large ones. So each element is either, by the toss of a coin.
        by_size = between(low, high, (count,), dtype, rng).astype(float)
        first, last = _ranks(round_to(np.array([low, high]), dtype), dtype)
        by_rank = _from_ranks(rng.integers(first, last, count, endpoint=True), dtype)
        column = np.where(rng.random(count) < 0.5, by_size, by_rank.astype(float))
        column[: len(corner)] = corner
        columns.append(round_to(column, dtype))
    return columns


def between(
    low: float, high: float, shape: Shape, dtype: DType, rng: np.random.Generator
) -> NDArray:
    """Uniform draws from a range of the type's values."""
    share = rng.random(shape)
    return round_to(np.clip(low * (1 - share) + high * share, low, high), dtype)


def _ranks(values: NDArray, dtype: DType) -> NDArray:
    """How many steps each value is from zero, with its sign."""
    steps = np.abs(values).view(dtype.bits.numpy).astype(np.int64)
    return np.where(values.astype(float) < 0, -steps, steps)


def _from_ranks(ranks: NDArray, dtype: DType) -> NDArray:
    sizes = np.abs(ranks).astype(dtype.bits.numpy).view(dtype.numpy)
    return np.where(ranks < 0, -sizes, sizes)
