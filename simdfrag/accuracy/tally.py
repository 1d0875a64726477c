"""Statistics that are gathered a block at a time, in memory that does not grow."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.dtypes import NDArray, as_dtype
from ..ir.rounding import cast
from .reports.results import Element, Errors
from .shadow.blame import gap

PERCENTILES = (50.0, 90.0, 99.0, 99.9)
WORST = 10
SAMPLES = 3000
BINS_PER_DOUBLING = 128  # so that a percentile is read to within 1%
LEAST, MOST = -10, 64  # the bins span these powers of two, with one for 0 and one for the rest
_EDGES = np.concatenate(
    [
        [0],
        np.exp2(
            np.arange(LEAST * BINS_PER_DOUBLING, MOST * BINS_PER_DOUBLING + 1) / BINS_PER_DOUBLING
        ),
        [np.inf],
    ]
)

Describe = Callable[[int], Element]
"""Gives the element at a place in the flattened block."""


class Tally:
    def __init__(self, expected: int) -> None:
        self._stride = max(1, expected // SAMPLES) | 1  # odd, so as not to follow one column
        self._bins = np.zeros(len(_EDGES), np.int64)
        self._count = self._right = self._nans = self._infs = 0
        self._total = self._max_abs = self._error_norm = self._norm = 0.0
        self._worst: list[Element] = []
        self._samples: list[tuple[float, float]] = []

    def add(
        self,
        actual: NDArray,
        exact: NDArray,
        ulps: NDArray,
        describe: Describe,
        distance: NDArray | None = None,
    ) -> None:
        """Takes in a flattened block. `actual` has the result's type, and the rest are float64."""
        if not len(ulps):
            return
        got, nearest = actual.astype(float), cast(exact, as_dtype(actual.dtype)).astype(float)
        wrong = gap(got, nearest) != 0
        self._right += len(got) - int(np.count_nonzero(wrong))
        self._nans += int(np.count_nonzero(wrong & np.isnan(got)))
        self._infs += int(np.count_nonzero(wrong & np.isinf(got)))
        if distance is None:
            distance = np.where(ulps == 0, 0, gap(got, exact))
        finite = np.isfinite(nearest)  # a value past the range would swamp the rest
        self._max_abs = max(self._max_abs, float(distance.max()))
        self._error_norm = math.hypot(self._error_norm, _norm(distance[finite]))
        self._norm = math.hypot(self._norm, _norm(exact[finite]))
        self._total += float(ulps.sum())
        steps = np.ceil((np.log2(ulps) - LEAST) * BINS_PER_DOUBLING)
        bins = np.where(ulps == 0, 0, np.clip(steps + 1, 1, len(_EDGES) - 1)).astype(np.intp)
        self._bins += np.bincount(bins, minlength=len(_EDGES))

        floor = self._worst[-1].ulp if len(self._worst) == WORST else -1
        rivals = np.flatnonzero(ulps > floor)
        rivals = rivals[np.argsort(-ulps[rivals], kind="stable")[:WORST]]
        self._worst = sorted([*self._worst, *map(describe, rivals.tolist())], key=lambda e: -e.ulp)[
            :WORST
        ]
        places = range(-self._count % self._stride, len(ulps), self._stride)
        self._samples += (_point(describe(place)) for place in places)
        self._count += len(ulps)

    def fields(self) -> dict[str, Any]:
        """The fields of an Errors."""
        count, largest = max(self._count, 1), self._worst[0].ulp if self._worst else 0.0
        below = np.cumsum(self._bins)
        edges = {
            p: float(_EDGES[np.searchsorted(below, p / 100 * self._count)]) for p in PERCENTILES
        }
        marks = [0, *range(1 + 7 * BINS_PER_DOUBLING, len(_EDGES) - 1, BINS_PER_DOUBLING)]
        marks = [m for m in marks if not m or _EDGES[m] < 2 * max(1, self._largest_finite())]
        marks += [len(_EDGES) - 1] * bool(below[marks[-1]] < self._count)
        counts = np.diff(below[marks], prepend=0).tolist()
        normwise = (
            self._error_norm / self._norm if self._norm else math.inf if self._error_norm else 0.0
        )
        return vars(
            Errors(
                self._count,
                largest,
                self._total / count,
                {p: min(edge, largest) for p, edge in edges.items()},
                self._right / count if self._count else 1.0,
                self._max_abs,
                normwise,
                self._nans,
                self._infs,
                tuple(self._worst),
                tuple(zip(_EDGES[marks].tolist(), counts, strict=True)),
                tuple(dict.fromkeys([*self._samples, *map(_point, self._worst)])),
            )
        )

    def _largest_finite(self) -> float:
        return float(_EDGES[np.flatnonzero(self._bins[:-1]).max(initial=0)])


def _norm(values: NDArray) -> float:
    scale = float(np.abs(values).max(initial=0))
    return scale * math.sqrt(np.square(values / scale).sum()) if 0 < scale < math.inf else scale


def _point(element: Element) -> tuple[float, float]:
    first = next((value for value in element.inputs if value is not None), element.reference)
    return float(first), element.ulp
