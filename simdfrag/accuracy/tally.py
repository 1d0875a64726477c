"""Statistics that are gathered a block at a time, in memory that does not grow."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from ..ir.builder import Builder
from ..ir.dtypes import FLOAT64, INT8, INT32, INT64, DType, NDArray, as_dtype
from ..ir.expr import Expr, where
from ..ir.nodes import EACH, Function, Node
from .reports.results import Element, Errors
from .shadow.losses import binade
from .shadow.machine import Machine
from .subjects.base import Measured, Piece
from .ulps import ulp_error

PERCENTILES = (50.0, 90.0, 99.0, 99.9)
WORST = 10
SAMPLES = 3000
_BIN_BITS = 7  # leading bits of the fraction, so that a percentile is read to within 1%
BINS_PER_DOUBLING = 1 << _BIN_BITS
LEAST, MOST = -10, 64  # the bins span these powers of two, with one for 0 and one for the rest
_DROPPED = FLOAT64.precision - 1 - _BIN_BITS
_FIRST_STEP = (1023 + LEAST) << _BIN_BITS
_STEPS = _FIRST_STEP + np.arange((MOST - LEAST) * BINS_PER_DOUBLING + 1)
_EDGES = np.concatenate([[0], (_STEPS << _DROPPED).view(float), [np.inf]])
RIGHT, WRONG, NEW_NAN, NEW_INF = range(4)


class Measures(NamedTuple):
    """Of each element of a block."""

    ulps: NDArray
    distance: NDArray
    kept_distance: NDArray  # 0 where the type cannot hold the reference, which would swamp the rest
    kept_reference: NDArray
    bins: NDArray
    verdicts: NDArray


@functools.cache
def _measuring(given: DType, dtype: DType) -> Function:
    """`Measures` as a kernel of a result and its reference, in ulps of `dtype`."""
    builder = Builder()
    params = [Node("param", (), each, (EACH,), None, builder.loc) for each in (given, FLOAT64)]
    result, exact = (Expr(builder, param) for param in params)
    got, nearest, value = (
        result.to(FLOAT64),
        exact.to(dtype).to(FLOAT64),
        result.to(dtype).to(FLOAT64),
    )
    same = value.equals(nearest) | (value.isnan() & nearest.isnan())
    distance = abs(got - exact)
    distance = where(distance.isnan(), math.inf, distance)
    distance = where(~(abs(got) < math.inf) & same, 0, distance)
    size = abs(exact).call("at_most", dtype.highest)
    ulps = distance / (binade(size, dtype) * math.ldexp(1, 1 - dtype.precision))
    ulps, is_kept = where(ulps.isnan(), distance, ulps), abs(nearest) < math.inf
    steps = ((ulps.bits + ((1 << _DROPPED) - 1)) >> _DROPPED).to(INT32) - (_FIRST_STEP - 1)
    bins = where(ulps.equals(0), 0, steps.call("clip", 1, len(_EDGES) - 1))
    verdict = where(abs(value) < math.inf, WRONG, where(value.isnan(), NEW_NAN, bins.like(NEW_INF)))
    kept = where(is_kept, distance, 0), where(is_kept, exact, 0)
    results = ulps, distance, *kept, bins.to(INT64), where(same, RIGHT, verdict).to(INT8)
    return Function("measure", params, builder.blocks[0], [x.node for x in results])


def measure(machine: Machine, actual: NDArray, exact: NDArray, dtype: DType) -> Measures:
    """As `ulp_error` would, but compiled. `actual` has `dtype`, or is float64."""
    given = as_dtype(actual.dtype)
    if not dtype.is_float:  # whose ulp is 1, and which float64 may not hold
        ulps, wide = np.asarray(ulp_error(actual, exact)), exact.astype(float)
        bins = np.searchsorted(_EDGES, ulps)
        return Measures(ulps, ulps, ulps, wide, bins, (ulps >= 1) * WRONG)
    function = _measuring(given, dtype)
    outs = [np.empty(len(actual), node.dtype.numpy) for node in function.results]
    machine.map(function, [actual, exact.astype(float, copy=False)], outs)
    return Measures(*outs)


class Tally:
    """With `narrowing`, it measures that of each piece, and not its arithmetic."""

    def __init__(self, expected: int, narrowing: bool = False) -> None:
        self._narrowing = narrowing
        self._stride = max(1, expected // SAMPLES) | 1  # odd, so as not to follow one column
        self._bins, self._verdicts = np.zeros(len(_EDGES), np.int64), np.zeros(4, np.int64)
        self.count = 0
        self._total = self._max_abs = self._error_norm = self._norm = 0.0
        self._worst: list[Element] = []
        self._samples: list[tuple[float, float]] = []

    def add(self, subject: Measured, piece: Piece) -> NDArray:
        """Gives the ulps."""
        actual, exact = (self._narrowing and piece.narrowing) or (piece.actual, piece.exact)
        if not len(actual):
            return np.zeros(0)
        measures = measure(subject.machine, actual, exact, subject.dtypes[piece.output])
        ulps, worst = measures.ulps, self._worst
        self._bins += np.bincount(measures.bins, minlength=len(_EDGES))
        self._verdicts[RIGHT] += len(ulps) - np.count_nonzero(measures.verdicts)
        self._total += (total := float(ulps.sum()))
        if not math.isfinite(total) or self._narrowing:
            self._verdicts[NEW_NAN:] += np.bincount(measures.verdicts, minlength=4)[NEW_NAN:]
        self._max_abs = max(self._max_abs, float(measures.distance.max()))
        self._error_norm = math.hypot(self._error_norm, _norm(measures.kept_distance))
        self._norm = math.hypot(self._norm, _norm(measures.kept_reference))

        rivals = np.flatnonzero(ulps > (worst[-1].ulp if len(worst) == WORST else -1))
        if len(rivals) > WORST:
            rivals = rivals[ulps[rivals] >= np.partition(ulps[rivals], -WORST)[-WORST]]
        for place in rivals[np.argsort(-ulps[rivals], kind="stable")[:WORST]].tolist():
            values = actual[place].item(), exact[place].item(), float(ulps[place])
            worst.append(
                subject.element(piece.output, piece.start + place, values, self._narrowing)
            )
        self._worst = sorted(worst, key=lambda element: -element.ulp)[:WORST]

        places = np.arange(-self.count % self._stride, len(ulps), self._stride)
        inputs = subject.inputs_at(piece.output, piece.start + places, self._narrowing)
        first = next((x for x in inputs if x is not None), exact[places])
        self._samples += zip(first.astype(float).tolist(), ulps[places].tolist(), strict=True)
        self.count += len(ulps)
        return ulps

    def errors(self) -> Errors:
        count, largest = max(self.count, 1), self._worst[0].ulp if self._worst else 0.0
        below = np.cumsum(self._bins)
        edges = {
            p: float(_EDGES[np.searchsorted(below, p / 100 * self.count)]) for p in PERCENTILES
        }
        marks = [0, *range(1 + 7 * BINS_PER_DOUBLING, len(_EDGES) - 1, BINS_PER_DOUBLING)]
        most = 2 * max(1, self._largest_finite())
        marks = [m for m in marks if not m or _EDGES[m] < most]
        marks += [len(_EDGES) - 1] * bool(below[marks[-1]] < self.count)
        counts = np.diff(below[marks], prepend=0).tolist()
        normwise = (
            self._error_norm / self._norm if self._norm else math.inf if self._error_norm else 0.0
        )
        right, _, nans, infs = self._verdicts.tolist()
        return Errors(
            self.count,
            largest,
            self._total / count,
            {p: min(edge, largest) for p, edge in edges.items()},
            right / count if self.count else 1.0,
            self._max_abs,
            normwise,
            nans,
            infs,
            tuple(self._worst),
            tuple(zip(_EDGES[marks].tolist(), counts, strict=True)),
            tuple(dict.fromkeys([*self._samples, *map(_point, self._worst)])),
        )

    def _largest_finite(self) -> float:
        return float(_EDGES[np.flatnonzero(self._bins[:-1]).max(initial=0)])


def _norm(values: NDArray) -> float:
    squares = float(np.einsum("i,i", values, values))
    if 1e-200 < squares < math.inf:
        return math.sqrt(squares)
    scale = float(np.abs(values).max(initial=0))
    return scale * math.sqrt(np.square(values / scale).sum()) if 0 < scale < math.inf else scale


def _point(element: Element) -> tuple[float, float]:
    first = next((value for value in element.inputs if value is not None), element.reference)
    return float(first), element.ulp
