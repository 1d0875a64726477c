"""Finds where the inputs that passed lie."""

from __future__ import annotations

import numpy as np

from ...ir.dtypes import NDArray
from .domains import Range

ATTEMPTS = 8


def intervals(values: NDArray, passed: NDArray) -> tuple[Range, ...]:
    """The maximal runs of passing values, in ascending order. Zero passes if both signs do."""
    points = np.unique(values[~np.isnan(values)]) + 0.0
    good = ~np.isin(points, values[~passed])
    edges = np.flatnonzero(np.diff(good, prepend=False, append=False))
    return tuple(zip(points[edges[::2]].tolist(), points[edges[1::2] - 1].tolist(), strict=True))


def box(
    points: NDArray, passed: NDArray, rng: np.random.Generator, tops: NDArray | None = None
) -> tuple[Range, ...]:
    """A range for each row of `points`, which together hold many columns and none that failed.

    With `tops`, a column is itself a box, up to those. The largest box that fits is costly to
    find, so this is the best of a few greedy searches.
    """
    # With each axis there twice, once negated, every face of the box is an open upper limit.
    faces = np.vstack([points if tops is None else tops, -points])
    good, bad = faces[:, passed], faces[:, ~passed]
    kept = max((_search(good, bad, rng) for _ in range(ATTEMPTS)), key=np.size)
    highs, lows = np.split(kept.max(axis=1, initial=-np.inf), 2)
    return tuple(zip((-lows).tolist(), highs.tolist(), strict=True)) if kept.size else ()


def _search(passing: NDArray, failing: NDArray, rng: np.random.Generator) -> NDArray:
    """The passing columns of one box that has no failure."""
    limits = np.full((len(passing), 1), np.inf)
    kept, left = passing, failing
    while left.size:  # a cut at a random failure takes many others with it
        culprit = left[:, [rng.integers(left.shape[1])]]
        face = (kept < culprit).sum(axis=1).argmax()
        limits[face] = culprit[face]
        kept, left = (x[:, x[face] < limits[face]] for x in (kept, left))
    for face in range(len(limits)):  # a later cut can make an earlier one needless
        limits[face] = np.inf
        limits[face] = failing[face, (failing < limits).all(axis=0)].min(initial=np.inf)
    return passing[:, (passing < limits).all(axis=0)]
