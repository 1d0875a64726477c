"""`logsumexp` and `log_softmax`, which share log(sum(exp(x - peak))).

The peak's own term is 1, and adding the others to it would round them away just when the logarithm
is near 0 and made of nothing else. So the terms below the peak are summed apart from its ties.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .. import core as sf
from .accumulators import mean_types
from .reduce.launch import Axes, Reduction, lenient_axis, reduce
from .reduce.programs import GREATEST, Elements, Reducer
from .rows import Row, launch_rows
from .views import joined

_FOLDS = 3  # the peak, and two sums


def _below(values: sf.Value, peak: sf.Value) -> sf.Value:
    return sf.where(values == peak, 0, sf.exp(values - peak))


def _ties(values: sf.Value, peak: sf.Value) -> sf.Value:
    return (values == peak).astype(values.dtype)


def _logarithm(below: sf.Value, ties: sf.Value) -> sf.Value:
    """log(below + ties). It is made from `log`, whose bits are the same everywhere."""
    rest = below + sf.maximum(ties - 1, 0)
    total = 1 + rest
    return sf.log(total) + (rest - (total - 1)) / total  # gives back what `total` rounded away


def _above_peak(row: Row, x: sf.Memory, peak: sf.Value) -> sf.Value:
    below = row.sum(lambda j: _below(row.load(x, j), peak))
    ties = row.sum(lambda j: _ties(row.load(x, j), peak))
    if len(below.shape) < 2:
        return _logarithm(below, ties)
    # A column of a tile takes an instruction for each row, and a fragment one for all.
    return _logarithm(below.reshape(-1), ties.reshape(-1)).reshape(below.shape)


@sf.program
def log_softmax_rows(
    x: sf.Memory, out: sf.Memory, partials: sf.Memory | None, *, walk: Callable[..., Row]
) -> None:
    row = walk(x, partials)
    # The peak is kept finite for a row of nothing but -inf, as -inf - -inf is NaN.
    peak = sf.maximum(row.peak(lambda j: row.load(x, j)), np.finfo(row.dtype).min)
    excess = _above_peak(row, x, peak)
    for j in row.steps():
        row.store(out, j, (row.load(x, j) - peak) - excess)  # peak + excess would round


@sf.program
def logsumexp_rows(
    x: sf.Memory, out: sf.Memory, partials: sf.Memory | None, *, walk: Callable[..., Row]
) -> None:
    row = walk(x, partials)
    peak = row.peak(lambda j: row.load(x, j))
    row.store(out, 0, peak + _above_peak(row, x, peak))


def _summing(term: Callable[[sf.Value, sf.Value], sf.Value]) -> Reducer:
    def step(total: sf.Value, elements: Elements) -> sf.Value:
        terms = term(elements.values.astype(total.dtype), elements.given)
        return total + sf.where(elements.inside, terms, 0)

    return Reducer(sf.add, step)


_BELOW, _TIES = _summing(_below), _summing(_ties)


@sf.kernel
def _logsumexp_of_parts(peak: sf.Value, below: sf.Value, ties: sf.Value) -> sf.Value:
    return peak + _logarithm(below, ties)


@sf.op(arrays=("x",))
def log_softmax(x: sf.Tensor, axis: int = -1, *, out: sf.Tensor | None = None) -> sf.Tensor:
    """`x - logsumexp(x)` along `axis`, in float32 or wider, and accurate near 0 too."""
    y = sf.empty(x.shape, mean_types("log_softmax", x.dtype).result, like=x, out=out)
    launch_rows(log_softmax_rows, x, y, axis=axis, folds=_FOLDS)
    return y


@sf.op(arrays=("x",))
def logsumexp(
    x: sf.Tensor, axis: Axes = None, *, keepdims: bool = False, out: sf.Tensor | None = None
) -> sf.Tensor:
    """`log(sum(exp(x)))` over `axis`, in float32 or wider, with no overflow on the way."""
    wide, result = mean_types("logsumexp", x.dtype)
    over = Reduction(x, lenient_axis(x.ndim, axis), keepdims)

    def work(slab: sf.Tensor) -> sf.Tensor:
        outer, inner = slab.shape[:2]
        if len(joined([slab], 2, slab.ndim)) > 1:  # no view makes rows of these axes
            peak = reduce(slab, GREATEST, wide)
            sums = (reduce(slab, reducer, wide, peak) for reducer in (_BELOW, _TIES))
            return _logsumexp_of_parts(peak, *sums)
        results = sf.empty((outer, inner, 1), wide, like=slab)
        launch_rows(logsumexp_rows, slab.reshape(outer, inner, over.count), results, folds=_FOLDS)
        return results[:, :, 0]

    return over.run(result, out, work)
