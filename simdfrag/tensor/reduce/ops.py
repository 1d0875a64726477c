"""Reductions of arrays, with NumPy's arguments. Each is narrowed once, at the end."""

from __future__ import annotations

import builtins
import operator
from typing import TYPE_CHECKING

import numpy as np

from ... import core as sf
from ..accumulators import is_float, mean_types, sum_types, widest
from .launch import Axes, Reduction, reduce
from .programs import DEVIATIONS, FIRST_MATCH, GREATEST, LEAST, PRODUCT, SQUARES, SUM, Reducer

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


@sf.op(arrays=("x",))
def sum(
    x: sf.Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
    keepdims: bool = False,
    *,
    accumulate: DTypeLike | None = None,
) -> sf.Tensor:
    """The sum over `axis`, accumulated in float32 or wider unless `accumulate` names a type."""
    types, over = sum_types(x.dtype, dtype, accumulate), Reduction(x, axis, keepdims)

    def work(slab: sf.Tensor) -> sf.Tensor:
        total = reduce(slab, SUM, types.accumulator)
        return total if over.count else sf.add(total, False)  # the sum of nothing is +0, not -0

    return over.run(types.result, out, work)


@sf.op(arrays=("x",))
def prod(
    x: sf.Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
    keepdims: bool = False,
    *,
    accumulate: DTypeLike | None = None,
) -> sf.Tensor:
    """The product over `axis`, accumulated in float32 or wider unless `accumulate` names a type."""
    (wide, result), over = sum_types(x.dtype, dtype, accumulate), Reduction(x, axis, keepdims)
    return over.run(result, out, lambda slab: reduce(slab, PRODUCT, wide))


def _extreme(slab: sf.Tensor, reducer: Reducer) -> sf.Tensor:
    return reduce(slab, reducer, widest(slab.dtype) if is_float(slab.dtype) else slab.dtype)


def _not_empty(name: str, x: sf.Tensor, axis: Axes, keepdims: bool) -> Reduction:
    over = Reduction(x, axis, keepdims)
    if not over.count:
        raise ValueError(f"{name} of nothing: shape {x.shape} is empty along axis={axis}")
    return over


@sf.op(arrays=("x",))
def max(
    x: sf.Tensor, axis: Axes = None, out: sf.Tensor | None = None, keepdims: bool = False
) -> sf.Tensor:
    """The greatest element over `axis`. NaN is passed on, and -0 is below +0."""
    over = _not_empty("max", x, axis, keepdims)
    return over.run(x.dtype, out, lambda slab: _extreme(slab, GREATEST))


@sf.op(arrays=("x",))
def min(
    x: sf.Tensor, axis: Axes = None, out: sf.Tensor | None = None, keepdims: bool = False
) -> sf.Tensor:
    """The least element over `axis`. NaN is passed on, and -0 is below +0."""
    over = _not_empty("min", x, axis, keepdims)
    return over.run(x.dtype, out, lambda slab: _extreme(slab, LEAST))


def _position(
    name: str, reducer: Reducer, x: sf.Tensor, axis: Axes, out: sf.Tensor | None, keepdims: bool
) -> sf.Tensor:
    def work(slab: sf.Tensor) -> sf.Tensor:
        return reduce(slab, FIRST_MATCH, np.int64, _extreme(slab, reducer))

    return _not_empty(name, x, axis, keepdims).run(np.int64, out, work)


@sf.op(arrays=("x",))
def argmax(
    x: sf.Tensor, axis: Axes = None, out: sf.Tensor | None = None, *, keepdims: bool = False
) -> sf.Tensor:
    """The place of the first greatest element, or first NaN. Several axes count in C order."""
    return _position("argmax", GREATEST, x, axis, out, keepdims)


@sf.op(arrays=("x",))
def argmin(
    x: sf.Tensor, axis: Axes = None, out: sf.Tensor | None = None, *, keepdims: bool = False
) -> sf.Tensor:
    """The place of the first least element, or first NaN. Several axes count in C order."""
    return _position("argmin", LEAST, x, axis, out, keepdims)


@sf.op(arrays=("x",))
def any(
    x: sf.Tensor, axis: Axes = None, out: sf.Tensor | None = None, keepdims: bool = False
) -> sf.Tensor:
    """Whether some element over `axis` is not zero."""
    over = Reduction(x, axis, keepdims)
    return over.run(np.bool_, out, lambda slab: reduce(slab, SUM, np.bool_))


@sf.op(arrays=("x",))
def all(
    x: sf.Tensor, axis: Axes = None, out: sf.Tensor | None = None, keepdims: bool = False
) -> sf.Tensor:
    """Whether no element over `axis` is zero."""
    over = Reduction(x, axis, keepdims)
    return over.run(np.bool_, out, lambda slab: reduce(slab, PRODUCT, np.bool_))


def _average(total: sf.Tensor, count: int) -> sf.Tensor:
    return sf.divide(total, total.dtype.type(count), out=total)


@sf.op(arrays=("x",))
def mean(
    x: sf.Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
    keepdims: bool = False,
) -> sf.Tensor:
    """The mean over `axis`, computed in float32 or wider. The mean of nothing is NaN."""
    (wide, result), over = mean_types("mean", x.dtype, dtype), Reduction(x, axis, keepdims)
    return over.run(result, out, lambda slab: _average(reduce(slab, SUM, wide), over.count))


def _spread(
    name: str,
    x: sf.Tensor,
    axis: Axes,
    dtype: DTypeLike | None,
    out: sf.Tensor | None,
    ddof: int,
    keepdims: bool,
) -> sf.Tensor:
    (wide, result), over = mean_types(name, x.dtype, dtype), Reduction(x, axis, keepdims)
    freedom = builtins.max(over.count - operator.index(ddof), 0)

    def work(slab: sf.Tensor) -> sf.Tensor:
        centre = _average(reduce(slab, SUM, wide), over.count)
        variance = _average(reduce(slab, DEVIATIONS, wide, centre), freedom)
        return sf.sqrt(variance, out=variance) if name == "std" else variance

    return over.run(result, out, work)


@sf.op(arrays=("x",))
def var(
    x: sf.Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> sf.Tensor:
    """The variance over `axis`, in two passes in float32 or wider. It divides by `n - ddof`."""
    return _spread("var", x, axis, dtype, out, ddof, keepdims)


@sf.op(arrays=("x",))
def std(
    x: sf.Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> sf.Tensor:
    """The square root of `var`, taken before the result is narrowed."""
    return _spread("std", x, axis, dtype, out, ddof, keepdims)


@sf.op(arrays=("x",))
def norm(
    x: sf.Tensor,
    *,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
    keepdims: bool = False,
) -> sf.Tensor:
    """The Euclidean norm over `axis`, computed in float32 or wider."""
    wide, result = mean_types("norm", x.dtype, dtype)

    def work(slab: sf.Tensor) -> sf.Tensor:
        return sf.sqrt(sf.add(reduce(slab, SQUARES, wide), 0))  # of nothing, +0

    return Reduction(x, axis, keepdims).run(result, out, work)
