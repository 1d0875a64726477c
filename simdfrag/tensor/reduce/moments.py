"""The mean, the variance and the norm of a slab, in the accumulator's type.

Where the elements have as much range as the accumulator, the sums are those of rescaled.py.
"""

from __future__ import annotations

import math

import numpy as np

from ... import core as sf
from ..accumulators import DType, rounded_option
from ..ranges import can_leave_range, magnitude
from .launch import reduce
from .programs import DEVIATIONS, SQUARES, SUM
from .rescaled import reduce_rescaled

_NOISE_ULPS = 8  # of a sum of equal squares, which rounds only where a count grows too long


def _at_most(x: sf.Value, ceiling: sf.Scalar | np.generic) -> sf.Value:
    """One instruction, where `sf.minimum` takes several. NaN in `x` is passed on."""
    return sf.where(x > ceiling, ceiling, x)


@sf.kernel
def _mean(unit: sf.Value, total: sf.Value, count: sf.Scalar) -> sf.Value:
    # Rounding can carry a mean past its greatest element, and so past the greatest float.
    mean, greatest = total / count, np.finfo(total.dtype).max
    result = _at_most(mean * unit, greatest)
    return sf.where(sf.isinf(mean), mean, sf.where(result < -greatest, -greatest, result))


@sf.kernel
def _spread(
    unit: sf.Value,
    total: sf.Value,
    drift: sf.Value,
    count: sf.Scalar,
    freedom: sf.Scalar,
    ceiling: sf.Scalar,
    *,
    root: bool,
) -> sf.Value:
    # A centre that is one ulp off would give a constant row a variance, and here a vast one.
    excess = drift * (drift / count)
    rest, noise = total - excess, total * (_NOISE_ULPS * np.finfo(total.dtype).eps)
    rest = sf.where(magnitude(sf.where(rest < 0, 0, rest)) > magnitude(noise), rest, 0)
    variance = sf.where(sf.isnan(excess), total, rest) / freedom
    return _at_most(sf.sqrt(variance) * unit, ceiling) if root else variance * unit * unit


@sf.kernel
def _norm(unit: sf.Value, total: sf.Value) -> sf.Value:
    return sf.sqrt(total + 0) * unit  # of nothing, +0


def _count(slab: sf.Tensor, wide: DType) -> np.generic:
    return rounded_option(math.prod(slab.shape[2:]), wide)


def mean(slab: sf.Tensor, wide: DType) -> sf.Tensor:
    if can_leave_range(slab.dtype, wide):
        return _mean(*reduce_rescaled(slab, SUM, wide), _count(slab, wide))
    total = reduce(slab, SUM, wide)
    return sf.divide(total, _count(slab, wide), out=total)


def spread(slab: sf.Tensor, wide: DType, freedom: float, *, root: bool) -> sf.Tensor:
    """The sum of the squared deviations over `freedom`, or with `root` its square root."""
    centre, divisor = mean(slab, wide), rounded_option(freedom, wide)
    if can_leave_range(slab.dtype, wide):
        count, headroom = _count(slab, wide), max(0, 1 - math.frexp(freedom)[1])
        # Divided by n or more, a deviation is no greater than the greatest element.
        ceiling = np.finfo(wide).max if divisor.item() >= count.item() else wide.type(np.inf)
        planes = reduce_rescaled(slab, DEVIATIONS, wide, centre, headroom)
        return _spread(*planes, count, divisor, ceiling, root=root)
    total = reduce(slab, DEVIATIONS, wide, centre)
    variance = sf.divide(total, divisor, out=total)
    return sf.sqrt(variance, out=variance) if root else variance


def norm(slab: sf.Tensor, wide: DType) -> sf.Tensor:
    if can_leave_range(slab.dtype, wide):
        return _norm(*reduce_rescaled(slab, SQUARES, wide))
    return sf.sqrt(sf.add(reduce(slab, SQUARES, wide), 0))  # of nothing, +0
