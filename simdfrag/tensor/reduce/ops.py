"""Reductions of arrays, with NumPy's arguments. Each is narrowed once, at the end."""

from __future__ import annotations

import builtins
import math
import numbers
from fractions import Fraction
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from ... import core as sf
from ..accumulators import DType, Types, is_float, mean_types, promoted, sum_types, widest
from ..devices import to_host
from ..order import Combine, identity
from . import moments
from .launch import Axes, Reduction, lenient_axis, reduce
from .programs import FIRST_MATCH, GREATEST, LEAST, PRODUCT, SUM, Reducer

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Initial: TypeAlias = sf.Tensor | np.generic | float | None


def _is_one_number(value: object) -> bool:
    if isinstance(value, int | float):
        return True
    return getattr(value, "shape", None) == () and cast(sf.Tensor, value).dtype.kind in "biufV"


def initial_value(name: str, op: Combine, initial: Initial, dtype: DType) -> sf.Tensor | np.generic:
    """`initial` as one value of `dtype`, rounded once."""
    if not _is_one_number(initial):
        raise TypeError(f"the initial of {name} must be one real number, not {initial!r}")
    if not isinstance(initial, int | float):
        array = sf.asarray(initial)
        if not isinstance(initial, np.generic) and promoted(array.dtype, dtype) == dtype:
            return sf.asarray(array, dtype)
        # It may not fit, which a cast would not tell. A Python number is checked.
        initial = (float if is_float(array.dtype) else int)(to_host(array)[()])
    if is_float(dtype):
        if (op, initial) in ((sf.maximum, -math.inf), (sf.minimum, math.inf)):
            return identity(op, dtype)  # which float8_e4m3fn has too, though no infinity
    elif isinstance(initial, float) and initial.is_integer():
        initial = int(initial)
    return sf.asarray(initial, dtype)[()]


def _over(x: sf.Tensor, axis: Axes, keepdims: bool) -> Reduction:
    return Reduction(x, lenient_axis(x.ndim, axis), keepdims)


def _accumulate(
    name: str,
    reducer: Reducer,
    types: Types,
    over: Reduction,
    out: sf.Tensor | None,
    initial: Initial,
) -> sf.Tensor:
    if initial is None and reducer is SUM and not over.count:
        initial = False  # the sum of nothing is +0, not -0
    last = None if initial is None else initial_value(name, reducer.op, initial, types.accumulator)

    def work(slab: sf.Tensor) -> sf.Tensor:
        total = reduce(slab, reducer, types.accumulator)
        return total if last is None else reducer.op(total, last, out=total)

    return over.run(types.result, out, work)


@sf.op(arrays=("x",))
def sum(
    x: sf.Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
    keepdims: bool = False,
    initial: Initial = None,
    *,
    accumulate: DTypeLike | None = None,
) -> sf.Tensor:
    """The sum over `axis`, accumulated in float32 or wider unless `accumulate` names a type.

    `initial` is added last, in that type.
    """
    types = sum_types(x.dtype, dtype, accumulate)
    return _accumulate("sum", SUM, types, _over(x, axis, keepdims), out, initial)


@sf.op(arrays=("x",))
def prod(
    x: sf.Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
    keepdims: bool = False,
    initial: Initial = None,
    *,
    accumulate: DTypeLike | None = None,
) -> sf.Tensor:
    """The product over `axis`, accumulated in float32 or wider unless `accumulate` names a type.

    `initial` is the last factor, in that type.
    """
    types = sum_types(x.dtype, dtype, accumulate)
    return _accumulate("prod", PRODUCT, types, _over(x, axis, keepdims), out, initial)


def _peak(slab: sf.Tensor, reducer: Reducer) -> sf.Tensor:
    return reduce(slab, reducer, widest(slab.dtype) if is_float(slab.dtype) else slab.dtype)


def _not_empty(name: str, x: sf.Tensor, axis: Axes, keepdims: bool, advice: str = "") -> Reduction:
    over = _over(x, axis, keepdims)
    if not over.count:
        raise ValueError(f"{name} of nothing: shape {x.shape} is empty along axis={axis}{advice}")
    return over


def _extreme(
    name: str,
    reducer: Reducer,
    x: sf.Tensor,
    axis: Axes,
    out: sf.Tensor | None,
    keepdims: bool,
    initial: Initial,
) -> sf.Tensor:
    if initial is None:
        over = _not_empty(name, x, axis, keepdims, "; give initial= for a value to start from")
        return over.run(x.dtype, out, lambda slab: _peak(slab, reducer))
    last = initial_value(name, reducer.op, initial, x.dtype)

    def work(slab: sf.Tensor) -> sf.Tensor:
        peak = _peak(slab, reducer)
        if is_float(x.dtype) and isinstance(last, np.generic):
            return reducer.op(peak, float(last), out=peak)
        return reducer.op(peak, sf.asarray(last, peak.dtype), out=peak)

    return _over(x, axis, keepdims).run(x.dtype, out, work)


@sf.op(arrays=("x",))
def max(
    x: sf.Tensor,
    axis: Axes = None,
    out: sf.Tensor | None = None,
    keepdims: bool = False,
    initial: Initial = None,
) -> sf.Tensor:
    """The greatest element over `axis`, or `initial` if that is greater or there is none.

    NaN is passed on, and -0 is below +0.
    """
    return _extreme("max", GREATEST, x, axis, out, keepdims, initial)


@sf.op(arrays=("x",))
def min(
    x: sf.Tensor,
    axis: Axes = None,
    out: sf.Tensor | None = None,
    keepdims: bool = False,
    initial: Initial = None,
) -> sf.Tensor:
    """The least element over `axis`, or `initial` if that is less or there is none.

    NaN is passed on, and -0 is below +0.
    """
    return _extreme("min", LEAST, x, axis, out, keepdims, initial)


def _position(
    name: str, reducer: Reducer, x: sf.Tensor, axis: Axes, out: sf.Tensor | None, keepdims: bool
) -> sf.Tensor:
    def work(slab: sf.Tensor) -> sf.Tensor:
        return reduce(slab, FIRST_MATCH, np.int64, _peak(slab, reducer))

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
    over = _over(x, axis, keepdims)
    return over.run(np.bool_, out, lambda slab: reduce(slab, SUM, np.bool_))


@sf.op(arrays=("x",))
def all(
    x: sf.Tensor, axis: Axes = None, out: sf.Tensor | None = None, keepdims: bool = False
) -> sf.Tensor:
    """Whether no element over `axis` is zero."""
    over = _over(x, axis, keepdims)
    return over.run(np.bool_, out, lambda slab: reduce(slab, PRODUCT, np.bool_))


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
    return over.run(result, out, lambda slab: moments.mean(slab, wide))


def _freedom(name: str, count: int, ddof: float, correction: float | None) -> float:
    """`count - ddof`, rounded once, and 0 if that is negative."""
    if correction is not None:
        if ddof != 0:
            raise ValueError(f"correction is another name for the ddof of {name}; give only one")
        ddof = correction
    if type(ddof) is int:
        return builtins.max(count - ddof, 0)
    if not (isinstance(ddof, numbers.Real) or _is_one_number(ddof)):
        raise TypeError(f"the ddof of {name} must be one real number, not {ddof!r}")
    if not math.isfinite(ddof):
        raise ValueError(f"the ddof of {name} must be finite, not {ddof}")
    return builtins.max(float(count - Fraction(float(ddof))), 0.0)


def _spread(
    name: str,
    x: sf.Tensor,
    axis: Axes,
    dtype: DTypeLike | None,
    out: sf.Tensor | None,
    ddof: float,
    keepdims: bool,
    correction: float | None,
) -> sf.Tensor:
    (wide, result), over = mean_types(name, x.dtype, dtype), Reduction(x, axis, keepdims)
    freedom, root = _freedom(name, over.count, ddof, correction), name == "std"
    return over.run(result, out, lambda slab: moments.spread(slab, wide, freedom, root=root))


@sf.op(arrays=("x",))
def var(
    x: sf.Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> sf.Tensor:
    """The variance over `axis`, in two passes in float32 or wider. It divides by `n - ddof`.

    `ddof` may be a fraction, and `correction` is another name for it.
    """
    return _spread("var", x, axis, dtype, out, ddof, keepdims, correction)


@sf.op(arrays=("x",))
def std(
    x: sf.Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> sf.Tensor:
    """The square root of `var`, taken before the result is narrowed."""
    return _spread("std", x, axis, dtype, out, ddof, keepdims, correction)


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
    (wide, result), over = mean_types("norm", x.dtype, dtype), Reduction(x, axis, keepdims)
    return over.run(result, out, lambda slab: moments.norm(slab, wide))
