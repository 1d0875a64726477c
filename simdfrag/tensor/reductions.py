"""Reductions of arrays, with NumPy's arguments. Each is narrowed once, at the end."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..lang.arrays import as_array
from ..lang.math import add, divide, sqrt
from . import reducers
from .accumulators import is_float, mean_types, sum_types, widest
from .reducers import Reducer
from .reducing import Reduction, reduce

Axes: TypeAlias = int | Sequence[int] | None


def sum(
    x: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    accumulate: Any = None,
) -> Any:
    """The sum over `axis`, accumulated in float32 or wider unless `accumulate` names a type."""
    x = as_array(x)
    types, over = sum_types(x.dtype, dtype, accumulate), Reduction(x, axis, keepdims)

    def work(part: Any) -> Any:
        total = reduce(part, reducers.SUM, types.accumulator)
        return total if over.count else add(total, False)  # the sum of nothing is +0, not -0

    return over.run(types.result, out, work)


def prod(
    x: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    accumulate: Any = None,
) -> Any:
    """The product over `axis`, accumulated in float32 or wider unless `accumulate` names a type."""
    x = as_array(x)
    wide, result = sum_types(x.dtype, dtype, accumulate)
    return Reduction(x, axis, keepdims).run(
        result, out, lambda p: reduce(p, reducers.PRODUCT, wide)
    )


def _extreme(part: Any, reducer: Reducer) -> Any:
    return reduce(part, reducer, widest(part.dtype) if is_float(part.dtype) else part.dtype)


def _not_empty(name: str, x: Any, axis: Axes, keepdims: bool) -> Reduction:
    over = Reduction(x, axis, keepdims)
    if not over.count:
        raise ValueError(f"{name} of nothing: shape {x.shape} is empty along axis={axis}")
    return over


def max(x: Any, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """The greatest element over `axis`. NaN is passed on, and -0 is below +0."""
    x = as_array(x)
    over = _not_empty("max", x, axis, keepdims)
    return over.run(x.dtype, out, lambda part: _extreme(part, reducers.GREATEST))


def min(x: Any, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """The least element over `axis`. NaN is passed on, and -0 is below +0."""
    x = as_array(x)
    over = _not_empty("min", x, axis, keepdims)
    return over.run(x.dtype, out, lambda part: _extreme(part, reducers.LEAST))


def _position(name: str, reducer: Reducer, x: Any, axis: Axes, out: Any, keepdims: bool) -> Any:
    def work(part: Any) -> Any:
        return reduce(part, reducers.FIRST_MATCH, np.int64, _extreme(part, reducer))

    return _not_empty(name, as_array(x), axis, keepdims).run(np.int64, out, work)


def argmax(x: Any, axis: Axes = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """The place of the first greatest element, or first NaN. Several axes count in C order."""
    return _position("argmax", reducers.GREATEST, x, axis, out, keepdims)


def argmin(x: Any, axis: Axes = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """The place of the first least element, or first NaN. Several axes count in C order."""
    return _position("argmin", reducers.LEAST, x, axis, out, keepdims)


def any(x: Any, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """Whether some element over `axis` is not zero."""
    over = Reduction(as_array(x), axis, keepdims)
    return over.run(np.bool_, out, lambda part: reduce(part, reducers.SUM, np.bool_))


def all(x: Any, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Any:
    """Whether no element over `axis` is zero."""
    over = Reduction(as_array(x), axis, keepdims)
    return over.run(np.bool_, out, lambda part: reduce(part, reducers.PRODUCT, np.bool_))


def _average(total: Any, count: int) -> Any:
    return divide(total, total.dtype.type(count), out=total)


def mean(
    x: Any, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    """The mean over `axis`, computed in float32 or wider. The mean of nothing is NaN."""
    x = as_array(x)
    (wide, result), over = mean_types("mean", x.dtype, dtype), Reduction(x, axis, keepdims)
    return over.run(result, out, lambda p: _average(reduce(p, reducers.SUM, wide), over.count))


def _spread(name: str, x: Any, axis: Axes, dtype: Any, out: Any, ddof: int, keepdims: bool) -> Any:
    x = as_array(x)
    (wide, result), over = mean_types(name, x.dtype, dtype), Reduction(x, axis, keepdims)
    freedom = builtins.max(over.count - operator.index(ddof), 0)

    def work(part: Any) -> Any:
        centre = _average(reduce(part, reducers.SUM, wide), over.count)
        variance = _average(reduce(part, reducers.DEVIATIONS, wide, centre), freedom)
        return sqrt(variance, out=variance) if name == "std" else variance

    return over.run(result, out, work)


def var(
    x: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Any:
    """The variance over `axis`, in two passes in float32 or wider. It divides by `n - ddof`."""
    return _spread("var", x, axis, dtype, out, ddof, keepdims)


def std(
    x: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Any:
    """The square root of `var`, taken before the result is narrowed."""
    return _spread("std", x, axis, dtype, out, ddof, keepdims)


def norm(
    x: Any, *, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    """The Euclidean norm over `axis`, computed in float32 or wider."""
    x = as_array(x)
    wide, result = mean_types("norm", x.dtype, dtype)

    def work(part: Any) -> Any:
        return sqrt(add(reduce(part, reducers.SQUARES, wide), 0))  # of nothing, +0

    return Reduction(x, axis, keepdims).run(result, out, work)
