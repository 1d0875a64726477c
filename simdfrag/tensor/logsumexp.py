"""`logsumexp` and `log_softmax`, which share log(sum(exp(x - peak))).

The peak's own term is 1, and adding the others to it would round them away just when the logarithm
is near 0 and made of nothing else. So the terms below the peak are summed apart from its ties.
"""

from __future__ import annotations

from typing import Any

from ..jit.kernel import kernel
from ..jit.program import program
from ..lang.arrays import as_array, empty
from ..lang.math import add, exp, log, maximum, where
from .accumulators import mean_types
from .reducers import GREATEST, Lanes, Reducer
from .reducing import Reduction, reduce
from .reductions import Axes
from .softmax import along, finite_below
from .views import joined
from .walks import Walk, launch


def _below(values: Any, peak: Any) -> Any:
    return where(values == peak, 0, exp(values - peak))


def _ties(values: Any, peak: Any) -> Any:
    return (values == peak).astype(values.dtype)


def _logarithm(below: Any, ties: Any) -> Any:
    """log(below + ties). It is made from `log`, whose bits are the same everywhere."""
    rest = below + maximum(ties - 1, 0)
    total = 1 + rest
    return log(total) + (rest - (total - 1)) / total  # gives back what `total` rounded away


def _above_peak(row: Walk, x: Any, peak: Any) -> Any:
    below = row.sum(lambda j: _below(row.load(x, j), peak))
    return _logarithm(below, row.sum(lambda j: _ties(row.load(x, j), peak)))


@program
def log_softmax_rows(x: Any, out: Any, *, walk: Any) -> None:
    row = walk(x)
    peak = finite_below(row, row.peak(lambda j: row.load(x, j)))
    excess = _above_peak(row, x, peak)
    for j in row.steps():
        row.store(out, j, (row.load(x, j) - peak) - excess)  # peak + excess would round


@program
def logsumexp_rows(x: Any, out: Any, *, walk: Any) -> None:
    row = walk(x)
    peak = row.peak(lambda j: row.load(x, j))
    row.store(out, 0, peak + _above_peak(row, x, peak))


def _summing(term: Any) -> Reducer:
    def step(total: Any, lanes: Lanes) -> Any:
        return total + where(lanes.inside, term(lanes.values.astype(total.dtype), lanes.given), 0)

    return Reducer(add, step)


_BELOW, _TIES = _summing(_below), _summing(_ties)


@kernel
def _logsumexp_of_parts(peak: Any, below: Any, ties: Any) -> Any:
    return peak + _logarithm(below, ties)


def log_softmax(x: Any, axis: int = -1, *, out: Any = None) -> Any:
    """`x - logsumexp(x)` along `axis`, in float32 or wider, and accurate near 0 too."""
    return along(log_softmax_rows, as_array(x), axis, out)


def logsumexp(x: Any, axis: Axes = None, *, keepdims: bool = False, out: Any = None) -> Any:
    """`log(sum(exp(x)))` over `axis`, in float32 or wider, with no overflow on the way."""
    x = as_array(x)
    (wide, result), over = mean_types("logsumexp", x.dtype), Reduction(x, axis, keepdims)

    def work(part: Any) -> Any:
        outer, inner = part.shape[:2]
        if len(joined([part], 2, part.ndim)) > 1:  # no view makes rows of these axes
            peak = reduce(part, GREATEST, wide)
            sums = (reduce(part, reducer, wide, peak) for reducer in (_BELOW, _TIES))
            return _logsumexp_of_parts(peak, *sums)
        results = empty((outer, inner, 1), wide, like=part)
        launch(logsumexp_rows, [part.reshape(outer, inner, over.count), results], 2)
        return results[:, :, 0]

    return over.run(result, out, work)
